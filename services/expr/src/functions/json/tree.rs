//! A parsed JSON document that keeps every digit of its numbers.

use jiter::{Jiter, JiterError, Peek};

const MAX_DEPTH: usize = 200;

#[derive(Clone, PartialEq)]
pub enum Node {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl Node {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Jiter::new(text.as_bytes());
        let first = parser.peek().ok()?;
        let node = Self::read(&mut parser, first, 0).ok()??;
        parser.finish().ok().map(|()| node)
    }

    /// `None` when nested too deeply.
    fn read(parser: &mut Jiter, next: Peek, depth: usize) -> Result<Option<Self>, JiterError> {
        Ok(Some(match next {
            _ if depth > MAX_DEPTH => return Ok(None),
            Peek::Null => parser.known_null().map(|()| Self::Null)?,
            Peek::True | Peek::False => Self::Bool(parser.known_bool(next)?),
            Peek::String => Self::Text(parser.known_str()?.to_owned()),
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), parser.known_array()?);
                while let Some(peek) = next {
                    let Some(item) = Self::read(parser, peek, depth + 1)? else { return Ok(None) };
                    items.push(item);
                    next = parser.array_step()?;
                }
                Self::Array(items)
            }
            Peek::Object => {
                let (mut members, mut next) =
                    (Vec::new(), parser.known_object()?.map(str::to_owned));
                while let Some(name) = next {
                    let peek = parser.peek()?;
                    let Some(value) = Self::read(parser, peek, depth + 1)? else { return Ok(None) };
                    members.push((name, value));
                    next = parser.next_key()?.map(str::to_owned);
                }
                Self::Object(members)
            }
            _ => Self::number(&String::from_utf8_lossy(parser.known_number_bytes(next)?)),
        }))
    }

    /// Spells a number as Java's `BigDecimal` does.
    pub fn number(text: &str) -> Self {
        let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let Ok(exponent) = exponent.parse::<i32>() else { return Self::Number(text.to_owned()) };
        let digits = format!("{:0>1}", format!("{whole}{fraction}").trim_start_matches('0'));
        let scale = fraction.len() as i64 - i64::from(exponent);
        let magnitude = digits.len() as i64 - 1 - scale;
        let (digits, places, suffix) = match scale {
            0.. if magnitude >= -6 => {
                (format!("{digits:0>0$}", scale as usize + 1), scale as usize, String::new())
            }
            _ => (digits.clone(), digits.len() - 1, format!("E{magnitude:+}")),
        };
        let (whole, fraction) = digits.split_at(digits.len() - places);
        Self::Number(format!(
            "{sign}{whole}{}{fraction}{suffix}",
            if places > 0 { "." } else { "" }
        ))
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().rev().find(|member| member.0 == name).map(|member| &member.1)
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Array(items) => items.iter().collect(),
            Self::Object(members) => members.iter().map(|member| &member.1).collect(),
            _ => Vec::new(),
        }
    }

    /// A string without its quotes, or else the JSON.
    pub fn plain(&self) -> String {
        if let Self::Text(text) = self { text.clone() } else { self.to_string() }
    }

    /// Flink writes the members of objects in the order of their names.
    pub fn sorted(self) -> Self {
        match self {
            Self::Array(items) => Self::Array(items.into_iter().map(Self::sorted).collect()),
            Self::Object(members) => {
                let by_name: std::collections::BTreeMap<_, _> =
                    members.into_iter().map(|(name, value)| (name, value.sorted())).collect();
                Self::Object(by_name.into_iter().collect())
            }
            scalar => scalar,
        }
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => f.write_str(digits),
            Self::Text(text) => write!(f, "{}", quoted(text)),
            Self::Array(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Object(members) => {
                let members: Vec<_> = members
                    .iter()
                    .map(|(name, value)| format!("{}:{value}", quoted(name)))
                    .collect();
                write!(f, "{{{}}}", members.join(","))
            }
        }
    }
}
