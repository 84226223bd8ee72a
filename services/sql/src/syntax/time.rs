//! The grammar of window functions, frames and `MATCH_RECOGNIZE`.

use thawline_core::{Result, error};

use super::Parser;
use super::ast::{Element, Frame, From, Name, Recognize, SkipTo, WindowCall};
use super::lexer::Token;

impl Parser {
    pub(super) fn window_call(&mut self, function: &'static str) -> Result<WindowCall> {
        let parameters: &[&str] = match function {
            "TUMBLE" => &["DATA", "TIMECOL", "SIZE", "OFFSET"],
            "HOP" => &["DATA", "TIMECOL", "SLIDE", "SIZE", "OFFSET"],
            "CUMULATE" => &["DATA", "TIMECOL", "STEP", "SIZE", "OFFSET"],
            _ => &["DATA", "TIMECOL", "GAP"],
        };
        let (mut input, mut time, mut partition_by, at) = (None, None, Vec::new(), self.location());
        let (mut intervals, mut positions) =
            (vec![None; parameters.len() - 2], 0..parameters.len());
        self.list(|parser| {
            let position = if parser.is_at(1, "=>") {
                let name = parser.any_name().and_then(|name| parser.expect("=>").map(|()| name))?;
                parameters
                    .iter()
                    .position(|known| known.eq_ignore_ascii_case(&name.text))
                    .ok_or_else(|| {
                        error!(InvalidSql, "{function} has no argument `{}`", name.text)
                            .at(name.at)
                            .suggest(&name.text, parameters.iter().copied())
                    })?
            } else {
                positions.next().ok_or_else(|| parser.expected("`)`"))?
            };
            match position {
                0 => {
                    input = Some(parser.table_argument()?);
                    let is_session = function == "SESSION" && parser.eat("PARTITION BY");
                    partition_by = is_session
                        .then(|| parser.partition_names())
                        .transpose()?
                        .unwrap_or_default();
                }
                1 => {
                    time = Some(
                        parser
                            .expect("DESCRIPTOR")
                            .and_then(|()| parser.parenthesized(Self::any_name))?,
                    )
                }
                _ => intervals[position - 2] = Some(parser.expression()?),
            }
            Ok(())
        })?;
        let required = intervals.len() - usize::from(function != "SESSION");
        let (input, time) = input
            .zip(time)
            .filter(|_| intervals[..required].iter().all(Option::is_some))
            .ok_or_else(|| {
                error!(InvalidSql, "{function} needs {}", parameters[..required + 2].join(", "))
                    .at(at)
            })?;
        Ok(WindowCall {
            function,
            input,
            partition_by,
            time,
            intervals: intervals.into_iter().flatten().collect(),
        })
    }

    /// Without parentheses, they run up to the next argument.
    fn partition_names(&mut self) -> Result<Vec<Name>> {
        let mut names = self.column_names()?;
        while self.sees(",") && !self.is_at(2, "(") && !self.is_at(2, "=>") {
            self.advance();
            names.push(self.name()?);
        }
        Ok(names)
    }

    pub(super) fn frame(&mut self) -> Result<Option<Frame>> {
        let Some(unit) = self.eat_any(&["ROWS", "RANGE"]) else { return Ok(None) };
        let has_end = self.eat("BETWEEN");
        let is_current = self.eat("CURRENT ROW");
        let preceding = match is_current {
            true => {
                Some(super::ast::Expr::constant(thawline_expr::Expr::integer(0), self.location()))
            }
            false => (!self.eat("UNBOUNDED")).then(|| self.sum()).transpose()?,
        };
        if !(is_current || self.eat("PRECEDING")) || has_end && !self.eat("AND CURRENT ROW") {
            return Err(self
                .unsupported("a frame that does not end at the CURRENT ROW")
                .with_hint("A stream's later rows are not known yet."));
        }
        self.refuse_any(&["EXCLUDE"]).map(|()| Some(Frame { is_rows: unit == "ROWS", preceding }))
    }

    pub(super) fn recognize(&mut self, input: From) -> Result<Recognize> {
        let partition_by =
            self.after("PARTITION BY", |parser| parser.list(Self::expression))?.unwrap_or_default();
        let order_by = self.order_by()?;
        let measure = |parser: &mut Self| {
            Ok((parser.expression()?, parser.expect("AS").and_then(|()| parser.any_name())?))
        };
        let measures = self.after("MEASURES", |parser| parser.list(measure))?.unwrap_or_default();
        self.refuse_any(&["ALL ROWS PER MATCH"])?;
        self.eat("ONE ROW PER MATCH");
        let skip = match self
            .eat("AFTER MATCH SKIP")
            .then(|| self.eat_any(&["PAST LAST ROW", "TO NEXT ROW", "TO FIRST", "TO LAST", "TO"]))
        {
            None | Some(Some("TO NEXT ROW")) => SkipTo::NextRow,
            Some(Some("PAST LAST ROW")) => SkipTo::PastLastRow,
            Some(Some(which)) => {
                SkipTo::Variable { name: self.any_name()?, is_first: which == "TO FIRST" }
            }
            Some(None) => return Err(self.expected("`TO` or `PAST LAST ROW`")),
        };
        self.expect("PATTERN (")?;
        let mut pattern = vec![self.element()?];
        while !self.eat(")") {
            pattern.push(self.element()?);
        }
        let within = self.after("WITHIN", Self::expression)?;
        self.refuse_any(&["SUBSET"])?;
        let definition = |parser: &mut Self| {
            Ok((parser.any_name()?, parser.expect("AS").and_then(|()| parser.expression())?))
        };
        let definitions =
            self.after("DEFINE", |parser| parser.list(definition))?.unwrap_or_default();
        Ok(Recognize {
            input,
            partition_by,
            order_by,
            measures,
            skip,
            pattern,
            within,
            definitions,
        })
    }

    fn element(&mut self) -> Result<Element> {
        if ["(", "|", "^", "{", "PERMUTE"].iter().any(|symbol| self.sees(symbol)) {
            return Err(self.unsupported(
                "a group, an alternative, an anchor, an exclusion or PERMUTE in a pattern",
            ));
        }
        let (name, symbol) = (self.any_name()?, self.eat_any(&["*", "+", "?", "{"]));
        let (least, most) = match symbol {
            None => (1, Some(1)),
            Some("*") => (0, None),
            Some("+") => (1, None),
            Some("?") => (0, Some(1)),
            _ => {
                let least = self.count();
                let most = if self.eat(",") { self.count() } else { least };
                if least.or(most).is_none()
                    || most.is_some_and(|most| most < least.unwrap_or(0).max(1))
                {
                    return Err(error!(InvalidSql, "the bounds of `{}` allow no row", name.text)
                        .at(name.at));
                }
                self.expect("}").map(|()| (least.unwrap_or(0), most))?
            }
        };
        let is_reluctant = symbol.is_some() && self.eat("?");
        // As in Flink, `?` tries both ways.
        Ok(Element {
            name,
            least,
            most,
            is_greedy: !is_reluctant && symbol != Some("?") && most != Some(least),
        })
    }

    fn count(&mut self) -> Option<u64> {
        let Token::Number(digits) = self.peek(0) else { return None };
        digits.parse().ok().inspect(|_| self.next += 1)
    }
}
