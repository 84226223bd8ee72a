//! The grammar of queries, less their `FROM` clause.

use thawline_core::options::Setting;
use thawline_core::{Result, error};

use super::Parser;
use super::ast::{Alias, Body, Expr, Item, Query, Select, SetOperator, Sort, Window};
use super::lexer::Token;

pub const MAX_GROUPING_SETS: usize = 256;

impl Parser {
    pub(super) fn sees_query(&self, ahead: usize) -> bool {
        let opening =
            (ahead..).take_while(|ahead| self.is_at(*ahead, "(")).take(super::MAX_DEPTH).count();
        !self.non_queries.contains(&self.next)
            && ["SELECT", "WITH", "VALUES"].iter().any(|word| self.is_at(ahead + opening, word))
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let at = self.location();
        self.refuse_any(&["WITH RECURSIVE"])?;
        let with = self.after("WITH", |parser| {
            parser.list(|parser| {
                let alias = parser.alias_with_columns()?;
                parser.expect("AS")?;
                Ok((alias, parser.parenthesized(Self::query)?))
            })
        })?;
        let body = self.nested(|parser| parser.set_operation(false))?;
        let order_by = self.order_by()?;
        let (mut limit, mut offset) = (None, None);
        while let Some(clause) = self.eat_any(&["LIMIT", "OFFSET", "FETCH FIRST", "FETCH NEXT"]) {
            let slot = if clause == "OFFSET" { &mut offset } else { &mut limit };
            if slot.replace(self.expression()?).is_some() {
                return Err(error!(InvalidSql, "{clause} is given twice").at(self.location()));
            }
            self.eat_any(&["ROWS", "ROW"]);
            if clause.starts_with("FETCH") {
                self.refuse_any(&["WITH TIES"])?;
                self.expect("ONLY")?;
            }
        }
        Ok(Query { at, with: with.unwrap_or_default(), body, order_by, limit, offset })
    }

    pub(super) fn alias_with_columns(&mut self) -> Result<Alias> {
        Ok(Alias {
            name: self.name()?,
            columns: if self.sees("(") { self.names()? } else { Vec::new() },
        })
    }

    /// `INTERSECT` binds tighter than `UNION` and `EXCEPT`.
    fn set_operation(&mut self, is_tight: bool) -> Result<Body> {
        let operand =
            |parser: &mut Self| if is_tight { parser.body() } else { parser.set_operation(true) };
        let mut left = operand(self)?;
        loop {
            let at = self.location();
            let operator = match self.eat_any(if is_tight {
                &["INTERSECT"]
            } else {
                &["UNION", "EXCEPT", "MINUS"]
            }) {
                Some("INTERSECT") => SetOperator::Intersect,
                Some("UNION") => SetOperator::Union,
                Some(_) => SetOperator::Except,
                None => return Ok(left),
            };
            let all = self.eat_any(&["ALL", "DISTINCT"]) == Some("ALL");
            let right = operand(self)?;
            match &mut left {
                Body::Set { operator: SetOperator::Union, all: same, operands, .. }
                    if operator == SetOperator::Union && all == *same =>
                {
                    operands.push(right);
                }
                _ => {
                    self.deepen()?;
                    left = Body::Set { operator, all, operands: vec![left, right], at };
                }
            }
        }
    }

    fn body(&mut self) -> Result<Body> {
        if self.sees("(") {
            return Ok(Body::Nested(self.parenthesized(Self::query)?.into()));
        }
        if self.eat("VALUES") {
            let row = |expr: Expr| if expr.name() == Some("ROW") { expr.args } else { vec![expr] };
            return Ok(Body::Values(self.list(Self::expression)?.into_iter().map(row).collect()));
        }
        self.expect("SELECT")?;
        Ok(Body::Select(Box::new(Select {
            state_ttls: self.hints()?,
            distinct: self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT"),
            items: self.list(Self::item)?,
            from: self.after("FROM", Self::joins)?,
            filter: self.after("WHERE", Self::expression)?,
            group_by: self
                .after("GROUP BY", |parser| parser.list(Self::grouping_sets))?
                .unwrap_or_default(),
            having: self.after("HAVING", Self::expression)?,
            windows: self
                .after("WINDOW", |parser| {
                    parser.list(|parser| {
                        Ok((parser.name()?, parser.expect("AS").and_then(|()| parser.window())?))
                    })
                })?
                .unwrap_or_default(),
            qualify: self.after("QUALIFY", Self::expression)?,
        })))
    }

    /// The settings of `STATE_TTL`. Flink's other hints choose among its own algorithms.
    fn hints(&mut self) -> Result<Vec<Setting>> {
        let (Token::Hint(text), at) = (self.peek(0).clone(), self.location()) else {
            return Ok(Vec::new());
        };
        self.advance();
        let mut ttls = Vec::new();
        let mut read = |hints: &mut Self| {
            while *hints.peek(0) != Token::End {
                let name = hints.any_name()?.text.to_uppercase();
                if name == "STATE_TTL" {
                    ttls.extend(hints.parenthesized(|hints| hints.list(Self::ttl_setting))?);
                } else if [
                    "BROADCAST",
                    "SHUFFLE_HASH",
                    "SHUFFLE_MERGE",
                    "NEST_LOOP",
                    "LOOKUP",
                    "MULTI_JOIN",
                ]
                .contains(&&*name)
                {
                    while !matches!(hints.advance(), Token::Symbol(")") | Token::End) {}
                    self.warnings.push(format!(
                        "The hint {name} has no effect: it only tunes Flink's runtime."
                    ));
                } else {
                    return Err(error!(Unsupported, "there is no hint {name}")
                        .suggest(&name, ["STATE_TTL"]));
                }
                hints.eat(",");
            }
            Ok(())
        };
        let relocate = |inner: thawline_core::Error| {
            thawline_core::Error::new(inner.code, format!("in this hint, {}", inner.message))
                .with_hint(&inner.hint)
                .at(at)
        };
        Self::new(&text).and_then(|mut hints| read(&mut hints)).map_err(relocate)?;
        Ok(ttls.into_iter().map(|ttl| Setting { location: at, ..ttl }).collect())
    }

    fn ttl_setting(&mut self) -> Result<Setting> {
        if let Token::Word(alias) = self.peek(0) {
            self.tokens[self.next].0 = Token::Text(alias.clone());
        }
        self.setting()
    }

    fn item(&mut self) -> Result<Item> {
        let at = self.location();
        if self.is_at(1, ".") && self.is_at(2, "*") {
            let table = Some(self.name()?);
            return self.expect(". *").map(|()| Item::Star { table, at });
        }
        if self.eat("*") {
            return Ok(Item::Star { table: None, at });
        }
        let expr = self.expression()?;
        let alias = (self.eat("AS") || self.sees_name()).then(|| self.any_name()).transpose()?;
        Ok(Item::Expr { expr, alias })
    }

    fn grouping_sets(&mut self) -> Result<Vec<Vec<Expr>>> {
        if self.eat("GROUPING SETS") {
            return Ok(self.parenthesized(|parser| parser.list(Self::grouping_sets))?.concat());
        }
        let at = self.location();
        let Some(shape) = self.is_at(1, "(").then(|| self.eat_any(&["ROLLUP", "CUBE"])).flatten()
        else {
            return Ok(vec![self.grouping_set()?]);
        };
        let parts = self.parenthesized(|parser| parser.list(Self::grouping_set))?;
        let count = if shape == "ROLLUP" { parts.len() + 1 } else { 1 << parts.len().min(16) };
        if count > MAX_GROUPING_SETS {
            return Err(error!(
                LimitExceeded,
                "{shape} makes more than {MAX_GROUPING_SETS} grouping sets"
            )
            .at(at));
        }
        let is_in = |set: usize, part: usize| {
            if shape == "ROLLUP" { part < set } else { set >> part & 1 == 1 }
        };
        let set = |set| {
            (0..parts.len())
                .filter(|part| is_in(set, *part))
                .flat_map(|part| parts[part].clone())
                .collect()
        };
        Ok((0..count).rev().map(set).collect())
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        if self.eat("( )") {
            return Ok(Vec::new());
        }
        let is_list = self.sees("(");
        let expr = self.expression()?;
        Ok(if is_list && expr.name() == Some("ROW") { expr.args } else { vec![expr] })
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<Sort>> {
        let sort = |parser: &mut Self| {
            let expr = parser.expression()?;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            let nulls_first = parser
                .eat_any(&["NULLS FIRST", "NULLS LAST"])
                .map_or(!descending, |nulls| nulls == "NULLS FIRST");
            Ok(Sort { expr, descending, nulls_first })
        };
        Ok(self.after("ORDER BY", |parser| parser.list(sort))?.unwrap_or_default())
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        if !self.sees("(") {
            return Ok(Window { base: Some(self.name()?), ..Window::default() });
        }
        self.parenthesized(|parser| {
            let base = (parser.sees_name()
                && !["PARTITION BY", "ROWS", "RANGE"].iter().any(|word| parser.sees(word)))
            .then(|| parser.name())
            .transpose()?;
            let partition_by = parser
                .after("PARTITION BY", |parser| parser.list(Self::expression))?
                .unwrap_or_default();
            let order_by = parser.order_by()?;
            Ok(Window { base, partition_by, order_by, frame: parser.frame()? })
        })
    }
}
