//! The grammar of operators and literals.

use thawline_core::{Kind, Location, Result, Value, decimal, error};
use thawline_expr::Expr as Typed;

use super::Parser;
use super::ast::{Expr, Form, Name};
use super::lexer::Token;

fn negated_if(negate: bool, expr: Expr) -> Expr {
    let at = expr.at;
    if negate { Expr::call("NOT", vec![expr], at) } else { expr }
}

impl Parser {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.connected("OR", |parser| parser.connected("AND", Self::negation))
    }

    /// A long chain of `AND` or `OR` is one call, not a deep tree.
    fn connected(&mut self, word: &str, operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let (at, mut operands) = (self.location(), vec![operand(self)?]);
        while self.eat(word) {
            operands.push(operand(self)?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Expr::call(word, operands, at) })
    }

    fn negation(&mut self) -> Result<Expr> {
        let at = self.location();
        if self.eat("NOT") {
            return Ok(Expr::call("NOT", vec![self.nested(Self::negation)?], at));
        }
        let depth = self.depth;
        let mut left = self.sum()?;
        loop {
            let (at, negate) = (self.location(), self.eat("NOT"));
            let word = match negate {
                false => self.eat_any(&["IS", "=", "<>", "!=", "<=", ">=", "<", ">", "OVERLAPS"]),
                true => None,
            };
            let Some(word) =
                word.or_else(|| self.eat_any(&["IN", "BETWEEN", "LIKE", "ILIKE", "SIMILAR TO"]))
            else {
                self.depth = depth;
                // `NOT NULL` and `NOT ENFORCED` may follow an expression in a table's definition.
                self.next -= usize::from(negate);
                return Ok(left);
            };
            self.deepen()?;
            left = negated_if(negate, self.predicate(word, left, at)?);
        }
    }

    fn predicate(&mut self, word: &'static str, left: Expr, at: Location) -> Result<Expr> {
        let fields = |expr: Expr| if expr.name() == Some("ROW") { expr.args } else { vec![expr] };
        Ok(match word {
            "IS" => self.is_predicate(left, at)?,
            "IN" if self.is_at(0, "(") && self.sees_query(1) && !self.is_at(1, "(") => Expr {
                form: Form::Some("=", self.parenthesized(Self::query)?.into()),
                args: fields(left),
                at,
            },
            "IN" => Expr::call(
                "$IN_LIST",
                [vec![left], self.parenthesized(|parser| parser.list(Self::expression))?].concat(),
                at,
            ),
            "BETWEEN" => {
                let is_symmetric = self.eat_any(&["SYMMETRIC", "ASYMMETRIC"]) == Some("SYMMETRIC");
                let low = self.sum()?;
                self.expect("AND")?;
                Expr::call(
                    if is_symmetric { "BETWEEN SYMMETRIC" } else { "BETWEEN" },
                    vec![left, low, self.sum()?],
                    at,
                )
            }
            "LIKE" | "ILIKE" | "SIMILAR TO" => {
                let fold =
                    |expr| if word == "ILIKE" { Expr::call("LOWER", vec![expr], at) } else { expr };
                let mut args = vec![fold(left), fold(self.sum()?)];
                args.extend(self.after("ESCAPE", Self::sum)?);
                Expr::call(word.trim_start_matches('I'), args, at)
            }
            "OVERLAPS" => Expr::call("$OVERLAPS", [fields(left), fields(self.sum()?)].concat(), at),
            _ => {
                let operator = if word == "!=" { "<>" } else { word };
                let Some(quantifier) =
                    self.is_at(1, "(").then(|| self.eat_any(&["ALL", "SOME", "ANY"])).flatten()
                else {
                    return Ok(Expr::call(operator, vec![left, self.sum()?], at));
                };
                // It holds for all rows when its opposite holds for none.
                const OPPOSITES: [&str; 6] = ["=", "<", ">", "<=", ">=", "<>"];
                let opposite = OPPOSITES[5 - OPPOSITES
                    .iter()
                    .position(|known| *known == operator)
                    .expect("a comparison")];
                let form = Form::Some(
                    if quantifier == "ALL" { opposite } else { operator },
                    self.parenthesized(Self::query)?.into(),
                );
                negated_if(quantifier == "ALL", Expr { form, args: fields(left), at })
            }
        })
    }

    fn is_predicate(&mut self, left: Expr, at: Location) -> Result<Expr> {
        let negate = self.eat("NOT");
        let (name, args, negate) =
            match self.eat_any(&["NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT FROM", "JSON"]) {
                Some("NULL" | "UNKNOWN") => {
                    (if negate { "IS NOT NULL" } else { "IS NULL" }, vec![left], false)
                }
                Some("TRUE") => ("IS TRUE", vec![left], negate),
                Some("FALSE") => ("IS FALSE", vec![left], negate),
                Some("DISTINCT FROM") => ("IS NOT DISTINCT FROM", vec![left, self.sum()?], !negate),
                Some(_) => {
                    let shape =
                        self.eat_any(&["VALUE", "OBJECT", "ARRAY", "SCALAR"]).unwrap_or("VALUE");
                    ("IS JSON", vec![left, Expr::constant(Typed::text(shape), at)], negate)
                }
                None => return Err(self.expected("NULL, TRUE, FALSE, DISTINCT FROM or JSON")),
            };
        Ok(negated_if(negate, Expr::call(name, args, at)))
    }

    pub(super) fn sum(&mut self) -> Result<Expr> {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "/", "%", "||"], Self::signed))
    }

    fn chain(
        &mut self,
        operators: &[&'static str],
        operand: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let depth = self.depth;
        let mut left = operand(self)?;
        while let (at, Some(operator)) = (self.location(), self.eat_any(operators)) {
            self.deepen()?;
            let name = match operator {
                "+" => "$PLUS",
                "-" => "$MINUS",
                other => other,
            };
            left = Expr::call(name, vec![left, operand(self)?], at);
        }
        self.depth = depth;
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr> {
        let at = self.location();
        match (self.eat_any(&["+", "-"]), self.peek(0).clone()) {
            (Some("-"), Token::Number(digits)) => self.number(&format!("-{digits}"), at),
            (Some("-"), _) => Ok(Expr::call("$NEGATE", vec![self.nested(Self::signed)?], at)),
            (Some(_), _) => self.nested(Self::signed),
            (None, _) => self.accessed(),
        }
    }

    fn accessed(&mut self) -> Result<Expr> {
        let depth = self.depth;
        let mut expr = self.primary()?;
        while let (at, Some(symbol)) = (self.location(), self.eat_any(&["[", "."])) {
            self.deepen()?;
            if symbol == "[" {
                expr = Expr::call("$ITEM", vec![expr, self.expression()?], at);
                self.expect("]")?;
            } else if let Form::Name(parts) = &mut expr.form {
                parts.push(self.any_name()?);
            } else {
                expr = Expr { form: Form::Field(self.any_name()?), args: vec![expr], at };
            }
        }
        self.depth = depth;
        Ok(expr)
    }

    fn primary(&mut self) -> Result<Expr> {
        let at = self.location();
        let leaf = |form| Ok(Expr { form, args: Vec::new(), at });
        let word = self.keyword().unwrap_or_default();
        let text_follows = matches!(self.peek(1), Token::Text(_));
        match self.peek(0).clone() {
            Token::Number(digits) => self.number(&digits, at),
            Token::Text(_) => leaf(Form::Constant(Typed::text(&self.text()?.text))),
            Token::Parameter(index) => {
                self.advance();
                leaf(Form::Parameter(index))
            }
            Token::Symbol("(") => self.in_parentheses(),
            Token::Symbol("?" | ":") => Err(self
                .expected("an expression")
                .with_hint("Parameters are written $1, $2 and so on.")),
            _ if self.eat("NULL") => leaf(Form::Constant(Typed::null(Kind::Null))),
            _ if self.eat("UNKNOWN") => leaf(Form::Constant(Typed::null(Kind::Boolean))),
            _ if self.eat("TRUE") || self.eat("FALSE") => {
                leaf(Form::Constant(Typed::boolean(word == "TRUE")))
            }
            _ if self.eat("CASE") => self.nested(|parser| parser.case(at)),
            _ if self.is_at(1, "(") && self.eat("EXISTS") => {
                leaf(Form::Exists(self.parenthesized(Self::query)?.into()))
            }
            _ if word == "INTERVAL" && !self.is_at(1, ",") => self.interval(),
            _ if self.eat("ARRAY [") || self.eat("MAP [") => {
                let args = self.nested(|parser| parser.list(Self::expression))?;
                self.expect("]").map(|()| Expr::call(&word, args, at))
            }
            _ if self.eat("U &") => {
                leaf(Form::Constant(Typed::text(&unescape_unicode(&self.text()?)?)))
            }
            _ if text_follows && self.eat("X") => {
                let digits = self.text()?.text;
                let bytes = Expr::call("UNHEX", vec![Expr::constant(Typed::text(&digits), at)], at);
                Ok(Expr {
                    form: Form::Cast {
                        to: Kind::Binary((digits.len() as u32).div_ceil(2)),
                        null_on_failure: false,
                    },
                    args: vec![bytes],
                    at,
                })
            }
            _ if text_follows && self.eat_any(&["DATE", "TIME", "TIMESTAMP"]).is_some() => {
                let text = self.text()?.text;
                let digits =
                    text.rsplit_once('.').map_or(0, |(_, fraction)| fraction.len().min(9) as u8);
                let kind = match word.as_str() {
                    "DATE" => Kind::Date,
                    "TIME" => Kind::Time(digits),
                    _ => Kind::Timestamp(digits),
                };
                leaf(Form::TypedText(kind, text))
            }
            Token::Word(_) | Token::QuotedName(_)
                if self.is_at(1, "(")
                    && (self.sees_name() || matches!(&*word, "LEFT" | "RIGHT")) =>
            {
                self.call()
            }
            _ if self
                .eat_any(&[
                    "CURRENT_TIMESTAMP",
                    "CURRENT_DATE",
                    "CURRENT_TIME",
                    "LOCALTIMESTAMP",
                    "LOCALTIME",
                ])
                .is_some() =>
            {
                Ok(Expr::call(&word, Vec::new(), at))
            }
            _ if self.sees_name() => leaf(Form::Name(vec![self.name()?])),
            _ => Err(self.expected("an expression")),
        }
    }

    fn in_parentheses(&mut self) -> Result<Expr> {
        let (at, start) = (self.location(), self.next);
        // `((SELECT ...) + 1)` opens like a query and is none.
        if self.sees_query(1) {
            match self.parenthesized(Self::query) {
                Ok(query) => {
                    return Ok(Expr { form: Form::Scalar(query.into()), args: Vec::new(), at });
                }
                Err(error) => self.retry_as_non_query(start, error)?,
            }
        }
        let mut items = self.parenthesized(|parser| parser.list(Self::expression))?;
        Ok(if items.len() == 1 { items.remove(0) } else { Expr::call("ROW", items, at) })
    }

    fn number(&mut self, text: &str, at: Location) -> Result<Expr> {
        self.advance();
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let whole = text.trim_start_matches(['-', '0']).split('.').next().map_or(0, str::len);
        let precision = whole.max(1) + scale;
        let value = match text.parse::<i64>() {
            Ok(integer) => Some(Typed::integer(integer)),
            _ if text.contains(['e', 'E']) => text
                .parse::<f64>()
                .ok()
                .filter(|n| n.is_finite())
                .map(|n| Typed::literal(n, Kind::Double)),
            _ if whole + scale > 38 => None,
            _ => decimal::parse(text.as_bytes(), scale as u8).map(|parsed| {
                Typed::literal(
                    Value::Decimal(parsed.value),
                    Kind::Decimal(precision.min(38) as u8, scale as u8),
                )
            }),
        };
        Ok(Expr::constant(
            value.ok_or_else(|| {
                error!(InvalidSql, "this number is malformed or out of range").at(at)
            })?,
            at,
        ))
    }

    fn case(&mut self, at: Location) -> Result<Expr> {
        let operand = (!self.sees("WHEN")).then(|| self.expression()).transpose()?;
        let mut args = Vec::new();
        self.expect("WHEN")?;
        loop {
            let tests = if operand.is_some() {
                Expr::call("ROW", self.list(Self::expression)?, at)
            } else {
                self.expression()?
            };
            self.expect("THEN")?;
            args.extend([tests, self.expression()?]);
            if !self.eat("WHEN") {
                break;
            }
        }
        args.push(
            self.after("ELSE", Self::expression)?
                .unwrap_or(Expr::constant(Typed::null(Kind::Null), at)),
        );
        self.expect("END")?;
        Ok(match operand {
            Some(operand) => {
                Expr { form: Form::SimpleCase, args: [vec![operand], args].concat(), at }
            }
            None => Expr::call("CASE", args, at),
        })
    }

    pub(super) fn unit(&mut self) -> Result<String> {
        let unit = self.keyword().ok_or_else(|| self.expected("a unit of time"))?;
        self.advance();
        Ok(unit)
    }

    fn interval(&mut self) -> Result<Expr> {
        let at = self.location();
        self.advance();
        let sign = self.eat_any(&["-", "+"]).unwrap_or("");
        let (Token::Text(text) | Token::Number(text)) = self.peek(0).clone() else {
            return Err(self.expected("a string, such as '5'"));
        };
        self.advance();
        let sized_unit = |parser: &mut Self| {
            parser.unit().and_then(|unit| parser.optional_size(0..=9, 0).map(|_| unit))
        };
        let first = sized_unit(self)?;
        let last = self.after("TO", sized_unit)?;
        let value = thawline_expr::interval(&format!("{sign}{text}"), &first, last.as_deref());
        Ok(Expr::constant(value.map_err(|error| error.at(at))?, at))
    }
}

fn unescape_unicode(literal: &Name) -> Result<String> {
    let mut units = Vec::new();
    let mut rest = literal.text.as_str();
    while let Some((before, after)) = rest.split_once('\\') {
        let unit = after.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        units.extend(before.encode_utf16());
        units.push(unit.ok_or_else(|| {
            error!(InvalidSql, "a backslash here takes four hexadecimal digits").at(literal.at)
        })?);
        rest = &after[4..];
    }
    units.extend(rest.encode_utf16());
    Ok(String::from_utf16_lossy(&units))
}
