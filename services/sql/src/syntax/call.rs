//! The grammar of function calls. Those with keywords among their arguments become plain calls.

use thawline_core::{Kind, Location, Result};
use thawline_expr::Expr as Typed;

use super::Parser;
use super::ast::{Expr, Form, Modifiers};

fn word(text: &str, at: Location) -> Expr {
    Expr::constant(Typed::text(text), at)
}

impl Parser {
    pub(super) fn call(&mut self) -> Result<Expr> {
        let (at, name) = (self.location(), self.any_name()?.text.to_uppercase());
        let mut call = self.parenthesized(|parser| parser.arguments(&name, at))?;
        if let Form::Call(_, modifiers) = &mut call.form {
            self.refuse_any(&["WITHIN GROUP"])?;
            if self.is_at(1, "(") && self.eat("FILTER") {
                modifiers.filter = Some(self.parenthesized(|parser| {
                    parser.expect("WHERE").and_then(|()| parser.expression())
                })?);
            }
            modifiers.ignore_nulls |= self.null_treatment(&name)?;
            modifiers.over = self.after("OVER", Self::window)?;
        }
        Ok(call)
    }

    fn null_treatment(&mut self, function: &str) -> Result<bool> {
        if function != "ARRAY_AGG" {
            self.refuse_any(&["RESPECT NULLS"])?;
        }
        Ok(self.eat_any(&["IGNORE NULLS", "RESPECT NULLS"]) == Some("IGNORE NULLS"))
    }

    /// Arguments separated by commas, or by these keywords in turn.
    fn separated_by(&mut self, keywords: &[&str]) -> Result<Vec<Expr>> {
        let mut args = vec![self.sum()?];
        for keyword in keywords {
            if self.eat(keyword) || self.eat(",") {
                args.push(self.sum()?);
            }
        }
        Ok(args)
    }

    fn arguments(&mut self, name: &str, at: Location) -> Result<Expr> {
        let call = |name: &str, args| Ok(Expr::call(name, args, at));
        match name {
            "CAST" | "TRY_CAST" => {
                let args = vec![self.expression()?];
                self.expect("AS")?;
                Ok(Expr {
                    form: Form::Cast {
                        to: self.data_type()?.kind,
                        null_on_failure: name == "TRY_CAST",
                    },
                    args,
                    at,
                })
            }
            "EXTRACT" | "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
                let unit = word(&self.unit()?, at);
                self.expect(if name == "EXTRACT" { "FROM" } else { "," })?;
                call(name, [vec![unit], self.list(Self::expression)?].concat())
            }
            "FLOOR" | "CEIL" | "CEILING" => {
                let value = self.expression()?;
                match self.after("TO", Self::unit)? {
                    Some(unit) => call(
                        if name == "FLOOR" { "$FLOOR_TIME" } else { "$CEIL_TIME" },
                        vec![word(&unit, at), value],
                    ),
                    None => call(name, vec![value]),
                }
            }
            "SUBSTRING" => call(name, self.separated_by(&["FROM", "FOR"])?),
            "POSITION" => call(name, self.separated_by(&["IN", "FROM"])?),
            "OVERLAY" => call(name, self.separated_by(&["PLACING", "FROM", "FOR"])?),
            "TRIM" => {
                let name = match self.eat_any(&["BOTH", "LEADING", "TRAILING"]) {
                    Some("LEADING") => "LTRIM",
                    Some("TRAILING") => "RTRIM",
                    _ => "BTRIM",
                };
                self.eat("FROM");
                let first = self.expression()?;
                call(
                    name,
                    self.after("FROM", Self::expression)?.into_iter().chain([first]).collect(),
                )
            }
            "JSON_VALUE" | "JSON_QUERY" | "JSON_EXISTS" => call(name, self.json_reader(name, at)?),
            "JSON_OBJECT" | "JSON_ARRAY" | "JSON_OBJECTAGG" | "JSON_ARRAYAGG" => {
                call(name, self.json_builder(name, at)?)
            }
            _ => {
                let distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
                let args = if self.sees(")") || name == "COUNT" && self.eat("*") {
                    Vec::new()
                } else {
                    self.list(Self::expression)?
                };
                self.refuse_any(&["ORDER BY"])?;
                let modifiers = Modifiers {
                    distinct,
                    ignore_nulls: self.null_treatment(name)?,
                    ..Modifiers::default()
                };
                Ok(Expr { form: Form::Call(name.to_owned(), modifiers.into()), args, at })
            }
        }
    }

    fn json_reader(&mut self, name: &str, at: Location) -> Result<Vec<Expr>> {
        let mut args = vec![self.expression()?, self.expect(",").and_then(|()| self.expression())?];
        if name == "JSON_EXISTS" {
            let on_error = self.eat_any(&["TRUE", "FALSE", "UNKNOWN", "ERROR"]);
            on_error.map_or(Ok(()), |_| self.expect("ON ERROR"))?;
            args.push(word(on_error.unwrap_or("FALSE"), at));
            return Ok(args);
        }
        let result = self.after("RETURNING", Self::data_type)?.map_or(Kind::STRING, |ty| ty.kind);
        let is_text_array = matches!(&result, Kind::Array(element) if element.kind.is_text());
        if if name == "JSON_VALUE" {
            result.is_nested()
        } else {
            !result.is_text() && !is_text_array
        } {
            return Err(self.unsupported(&format!("{name} returning {result}")));
        }
        args.push(Expr::constant(Typed::null(result), at));
        if name == "JSON_QUERY" {
            let wrapper =
                self.eat_any(&["WITHOUT", "WITH CONDITIONAL", "WITH UNCONDITIONAL", "WITH"]);
            if wrapper.is_some() {
                self.eat("ARRAY");
                self.expect("WRAPPER")?;
            }
            let wrapper = wrapper.map_or("WITHOUT", |words| {
                if words == "WITH" { "UNCONDITIONAL" } else { words.trim_start_matches("WITH ") }
            });
            args.push(word(wrapper, at));
        }
        let null = Expr::constant(Typed::null(Kind::Null), at);
        let mut behaviours = [("NULL", null.clone()), ("NULL", null.clone())];
        let choices: &[_] = if name == "JSON_VALUE" {
            &["NULL", "ERROR", "DEFAULT"]
        } else {
            &["NULL", "ERROR", "EMPTY ARRAY", "EMPTY OBJECT"]
        };
        while let Some(behaviour) = self.eat_any(choices) {
            let default = if behaviour == "DEFAULT" { self.sum()? } else { null.clone() };
            let event = self
                .eat_any(&["ON EMPTY", "ON ERROR"])
                .ok_or_else(|| self.expected("ON EMPTY or ON ERROR"))?;
            behaviours[usize::from(event == "ON ERROR")] = (behaviour, default);
        }
        for (behaviour, default) in behaviours {
            args.push(word(behaviour, at));
            args.extend((name == "JSON_VALUE").then_some(default));
        }
        Ok(args)
    }

    fn json_builder(&mut self, name: &str, at: Location) -> Result<Vec<Expr>> {
        let is_object = name.starts_with("JSON_OBJECT");
        let member = |parser: &mut Self| {
            if !is_object {
                return Ok(vec![parser.expression()?]);
            }
            if !parser.is_at(1, "VALUE") {
                parser.eat("KEY");
            }
            let key = parser.expression()?;
            parser.eat_any(&["VALUE", ":", ","]).ok_or_else(|| parser.expected("`VALUE`"))?;
            Ok(vec![key, parser.expression()?])
        };
        let is_empty = self.sees(")") || self.is_at(1, "ON");
        let members = if is_empty { Vec::new() } else { self.list(member)?.concat() };
        let null_is_absent = self
            .eat_any(&["NULL ON NULL", "ABSENT ON NULL"])
            .map_or(!is_object, |clause| clause.starts_with("ABSENT"));
        Ok([vec![Expr::constant(Typed::boolean(null_is_absent), at)], members].concat())
    }
}
