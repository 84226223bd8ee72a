//! The grammar of `FROM`: tables, joins and table functions.

use thawline_core::{Result, error};

use super::Parser;
use super::ast::{Alias, ChangelogCall, Condition, From, Join, JoinSide, Name, Source};

const WINDOWS: [&str; 4] = ["TUMBLE", "HOP", "CUMULATE", "SESSION"];

impl Parser {
    /// A comma binds less tightly than `JOIN` in SQL, but Flink reads both from left to right.
    pub(super) fn joins(&mut self) -> Result<From> {
        self.nested(|parser| {
            let mut left = parser.table_reference()?;
            loop {
                let at = parser.location();
                let is_natural = parser.eat("NATURAL");
                let Some(word) =
                    parser.eat_any(&[",", "CROSS", "INNER", "LEFT", "RIGHT", "FULL", "JOIN"])
                else {
                    return if is_natural { Err(parser.expected("`JOIN`")) } else { Ok(left) };
                };
                let side = match word {
                    "LEFT" => JoinSide::Left,
                    "RIGHT" => JoinSide::Right,
                    "FULL" => JoinSide::Full,
                    _ => JoinSide::Inner,
                };
                parser.refuse_any(&["SEMI JOIN", "ANTI JOIN", "APPLY"])?;
                if !matches!(word, "," | "JOIN") {
                    parser.eat("OUTER");
                    parser.expect("JOIN")?;
                }
                parser.deepen()?;
                let right = parser.table_reference()?;
                let condition = match word {
                    _ if is_natural => Condition::Natural,
                    "," | "CROSS" => Condition::None,
                    _ if parser.eat("USING") => Condition::Using(parser.names()?),
                    _ => Condition::On(parser.expect("ON").and_then(|()| parser.expression())?),
                };
                left = From {
                    source: Source::Join(Box::new(Join { side, left, right, condition })),
                    alias: None,
                    at,
                };
            }
        })
    }

    fn table_reference(&mut self) -> Result<From> {
        let at = self.location();
        let mut from = From { source: self.source()?, alias: None, at };
        let as_of = self.after("FOR SYSTEM_TIME AS OF", Self::expression)?;
        from.alias = self.table_alias()?;
        if let Some(time) = as_of {
            from = From { source: Source::AsOf(from.into(), time), alias: None, at };
        }
        if self.eat("MATCH_RECOGNIZE") {
            let source =
                Source::Recognize(self.parenthesized(|parser| parser.recognize(from))?.into());
            from = From { source, alias: self.table_alias()?, at };
        }
        self.refuse_any(&["TABLESAMPLE"]).map(|()| from)
    }

    fn table_alias(&mut self) -> Result<Option<Alias>> {
        (self.eat("AS") || self.sees_name()).then(|| self.alias_with_columns()).transpose()
    }

    /// `TABLE name`, or a query in parentheses.
    pub(super) fn table_argument(&mut self) -> Result<From> {
        let at = self.location();
        let source = if !self.sees("TABLE (") && self.eat("TABLE") {
            self.table_name()?
        } else {
            self.source()?
        };
        Ok(From { source, alias: None, at })
    }

    fn source(&mut self) -> Result<Source> {
        let is_lateral = self.eat("LATERAL");
        if self.sees("(") {
            // `((SELECT ...) a JOIN b ON ...)` opens like a query and is none.
            let start = self.next;
            if self.sees_query(1) {
                match self.parenthesized(Self::query) {
                    Ok(query) => return Ok(Source::Query { query: query.into(), is_lateral }),
                    Err(error) => self.retry_as_non_query(start, error)?,
                }
            }
            let inner = self.parenthesized(Self::joins)?;
            return if inner.alias.is_none() {
                Ok(inner.source)
            } else {
                Err(self.unsupported("a table and its alias in parentheses"))
            };
        }
        if self.sees("TABLE (") {
            self.advance();
            return self.parenthesized(Self::table_function);
        }
        if self.is_at(1, "(") {
            return self.table_function();
        }
        self.table_name()
    }

    fn table_name(&mut self) -> Result<Source> {
        let mut parts = vec![self.name()?];
        while self.eat(".") {
            parts.push(self.any_name()?);
        }
        Ok(Source::Table(parts))
    }

    fn table_function(&mut self) -> Result<Source> {
        let name = self.any_name()?;
        match name.text.to_uppercase().as_str() {
            "UNNEST" => {
                let collection = self.parenthesized(Self::expression)?;
                Ok(Source::Unnest { collection, with_ordinality: self.eat("WITH ORDINALITY") })
            }
            function @ ("FROM_CHANGELOG" | "TO_CHANGELOG") => Ok(Source::Changelog(
                self.parenthesized(|parser| parser.changelog_call(function == "TO_CHANGELOG"))?
                    .into(),
            )),
            name if let Some(function) = WINDOWS.into_iter().find(|known| *known == name) => Ok(
                Source::Window(self.parenthesized(|parser| parser.window_call(function))?.into()),
            ),
            other => {
                Err(error!(Unsupported, "there is no table function {other}").at(name.at).suggest(
                    other,
                    ["UNNEST", "FROM_CHANGELOG", "TO_CHANGELOG"].into_iter().chain(WINDOWS),
                ))
            }
        }
    }

    pub(super) fn column_names(&mut self) -> Result<Vec<Name>> {
        if self.sees("(") { self.names() } else { Ok(vec![self.name()?]) }
    }

    fn changelog_call(&mut self, is_to_changelog: bool) -> Result<ChangelogCall> {
        self.eat("input =>");
        let mut call = ChangelogCall {
            is_to_changelog,
            input: self.table_argument()?,
            partition_by: self.after("PARTITION BY", Self::column_names)?.unwrap_or_default(),
            order_by: self.after("ORDER BY", Self::column_names)?.unwrap_or_default(),
            op: None,
            mapping: None,
            skip_errors: false,
            full_deletes: true,
        };
        self.eat("ASC");
        let parameters = [
            "op",
            "op_mapping",
            if is_to_changelog { "produces_full_deletes" } else { "error_handling" },
        ];
        let mut by_position = parameters.into_iter();
        while self.eat(",") {
            let name = match self.is_at(1, "=>") {
                true => self.any_name().and_then(|name| self.expect("=>").map(|()| name))?,
                false => Name {
                    text: by_position.next().ok_or_else(|| self.expected("`)`"))?.to_owned(),
                    at: self.location(),
                },
            };
            match parameters
                .into_iter()
                .find(|parameter| parameter.eq_ignore_ascii_case(&name.text))
            {
                Some("op") => {
                    call.op = Some(
                        self.expect("DESCRIPTOR")
                            .and_then(|()| self.parenthesized(Self::any_name))?,
                    )
                }
                Some("op_mapping") => {
                    self.expect("MAP [")?;
                    call.mapping = Some(self.list(|parser| {
                        Ok((parser.text()?, parser.expect(",").and_then(|()| parser.text())?))
                    })?);
                    self.expect("]")?;
                }
                Some("error_handling") => {
                    let Name { text, at } = self.text()?;
                    let setting = thawline_core::options::Setting {
                        key: name.text,
                        value: text,
                        location: at,
                    };
                    call.skip_errors = setting
                        .choice(&["fail", "skip"])
                        .map_err(|_| setting.invalid("must be 'FAIL' or 'SKIP'"))?
                        == "skip";
                }
                Some(_) => {
                    call.full_deletes = self
                        .eat_any(&["TRUE", "FALSE"])
                        .ok_or_else(|| self.expected("TRUE or FALSE"))?
                        == "TRUE"
                }
                None => {
                    return Err(error!(InvalidSql, "there is no argument `{}`", name.text)
                        .at(name.at)
                        .suggest(&name.text, parameters));
                }
            }
        }
        Ok(call)
    }
}
