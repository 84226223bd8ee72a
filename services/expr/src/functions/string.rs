//! Functions on text. Positions count characters, from 1.

use datafusion_functions::{string, unicode};
use thawline_core::types::UNBOUNDED;

use super::prelude::*;
use crate::unify;

pub fn register(registry: &mut Registry) {
    registry.library("UPPER", &[Text], First, string::upper);
    registry.library("LOWER", &[Text], First, string::lower);
    registry.library("REVERSE", &[Text], Strict(STRING), unicode::reverse);
    registry.library("CHAR_LENGTH", &[Text], Strict(Kind::Int), unicode::character_length);
    registry
        .rows("STARTSWITH", &[Bytes, Bytes], Strict(Kind::Boolean), |_, args| {
            Ok(args[0].bytes().starts_with(args[1].bytes()).into())
        })
        .total();
    registry
        .rows("ENDSWITH", &[Bytes, Bytes], Strict(Kind::Boolean), |_, args| {
            Ok(args[0].bytes().ends_with(args[1].bytes()).into())
        })
        .total();
    registry
        .rows("INITCAP", &[Text], First, |_, args| Ok(capitalise(args[0].text()).into()))
        .total();
    registry.rows("ASCII", &[Text], Strict(Kind::Int), |_, args| {
        Ok(args[0].bytes().first().map_or(0, |byte| i64::from(*byte as i8)).into())
    });
    registry.rows("CHR", &[Integer], Strict(STRING), |_, args| {
        Ok(if args[0].int() < 0 {
            String::new()
        } else {
            char::from(args[0].int() as u8).to_string()
        }
        .into())
    });
    registry.with_nulls("IS_DECIMAL", &[Text], NotNull(Kind::Boolean), |_, args| {
        Ok(is_text_and(&args[0], |text| text.trim().parse::<f64>().is_ok()))
    });
    registry.with_nulls("IS_DIGIT", &[Text], NotNull(Kind::Boolean), |_, args| {
        Ok(is_text_and(&args[0], |text| text.chars().all(char::is_numeric)))
    });
    registry.with_nulls("IS_ALPHA", &[Text], NotNull(Kind::Boolean), |_, args| {
        Ok(is_text_and(&args[0], |text| text.chars().all(char::is_alphabetic)))
    });
    register_combining(registry);
    register_cutting(registry);
    register_searching(registry);
}

fn is_text_and(value: &Value, test: impl Fn(&str) -> bool) -> Value<'static> {
    (!value.is_null() && !value.text().is_empty() && test(value.text())).into()
}

fn capitalise(text: &str) -> String {
    let mut in_word = false;
    let recase = |c: char| {
        let recased = if in_word { c.to_ascii_lowercase() } else { c.to_ascii_uppercase() };
        in_word = c.is_ascii_alphanumeric();
        recased
    };
    text.chars().map(recase).collect()
}

fn register_combining(registry: &mut Registry) {
    let concat: crate::registry::RowFunction =
        |_, args| Ok(args.iter().map(Value::text).collect::<String>().into());
    registry.rows("||", &[Text, Text], By(concatenated_type), concat).total();
    registry.rows("CONCAT", &[Text], Strict(STRING), concat).variadic().total();
    registry
        .with_nulls("CONCAT_WS", &[Text], Strict(STRING), |_, args| {
            let parts: Vec<_> =
                args[1..].iter().filter(|arg| !arg.is_null()).map(Value::text).collect();
            Ok((!args[0].is_null()).then(|| parts.join(args[0].text())).into())
        })
        .variadic()
        .total();
    registry
        .with_nulls(
            "ELT",
            &[Integer, Bytes],
            By(|args| Ok(unify(&mut args[1..])?.or_null())),
            |_, args| {
                let index =
                    (!args[0].is_null() && args[0].int() > 0).then(|| args[0].int() as usize);
                Ok(index.and_then(|index| args.get(index)).cloned().unwrap_or_default())
            },
        )
        .variadic();
    registry.rows("REPEAT", &[Text, Integer], Strict(STRING), |_, args| {
        let times = args[1].int().max(0) as usize;
        check_length(args[0].text().len().saturating_mul(times))?;
        Ok(args[0].text().repeat(times).into())
    });
    registry.rows("REPLACE", &[Text, Text, Text], Strict(STRING), |_, args| {
        let [text, from, to] = [0, 1, 2].map(|arg| args[arg].text());
        if to.len() > from.len() {
            check_length(text.matches(from).count() * to.len())?;
        }
        Ok(text.replace(from, to).into())
    });
    registry.with_nulls(
        "TRANSLATE",
        &[Text, Text, Text],
        By(|args| Ok(STRING.nullable_if(args[0].ty.nullable))),
        |_, args| {
            let [from, to] =
                [1, 2].map(|arg| if args[arg].is_null() { "" } else { args[arg].text() });
            let translate =
                |c| from.chars().position(|f| f == c).map_or(Some(c), |at| to.chars().nth(at));
            Ok((!args[0].is_null())
                .then(|| args[0].text().chars().filter_map(translate).collect::<String>())
                .into())
        },
    );
    registry.rows("LPAD", &[Text, Integer, Text], Nullable(STRING), |_, args| pad(args, true));
    registry.rows("RPAD", &[Text, Integer, Text], Nullable(STRING), |_, args| pad(args, false));
    registry
        .rows("OVERLAY", &[Text, Text, Integer, Integer], Strict(STRING), |_, args| {
            let ([text, new], start) = ([0, 1].map(|arg| utf16(&args[arg])), args[2].int());
            let (length, replaced) = (text.len() as i64, int_or(args, 3, new.len() as i64));
            if start <= 0 || start > length {
                return Ok(args[0].clone());
            }
            let end = start.saturating_add(replaced);
            let rest = if replaced > 0 && end <= length { &text[end as usize - 1..] } else { &[] };
            Ok(from_utf16(&[&text[..start as usize - 1], &new, rest].concat()))
        })
        .optional(1);
}

fn concatenated_type(args: &mut [Expr]) -> Result<Type> {
    let kind = match (&args[0].ty.kind, &args[1].ty.kind) {
        (Kind::Char(a), Kind::Char(b)) => Kind::Char((a + b).min(UNBOUNDED)),
        (Kind::Char(a) | Kind::Varchar(a), Kind::Char(b) | Kind::Varchar(b)) => {
            Kind::Varchar((a + b).min(UNBOUNDED))
        }
        _ => STRING,
    };
    Ok(kind.nullable_if(any_nullable(args)))
}

/// A few of Flink's functions count as Java does, with two units for a character such as an emoji.
fn utf16(text: &Value) -> Vec<u16> {
    text.text().encode_utf16().collect()
}

fn from_utf16(units: &[u16]) -> Value<'static> {
    char::decode_utf16(units.iter().copied()).map(|c| c.unwrap_or('?')).collect::<String>().into()
}

fn pad<'a>(args: &'a [Value], on_left: bool) -> Result<Value<'a>> {
    let (mut text, length, filler) = (utf16(&args[0]), args[1].int(), utf16(&args[2]));
    if length < 0 || filler.is_empty() {
        return Ok(Value::Null);
    }
    check_length(length as usize)?;
    text.truncate(length as usize);
    let padding = filler.into_iter().cycle().take(length as usize - text.len()).collect();
    Ok(from_utf16(&if on_left { [padding, text] } else { [text, padding] }.concat()))
}

fn char_count(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Up to `length` characters after the first `skipped`.
fn slice(text: &str, skipped: i64, length: i64) -> &str {
    let boundary = |text: &str, chars: i64| {
        text.char_indices().nth(chars.max(0) as usize).map_or(text.len(), |(at, _)| at)
    };
    let rest = &text[boundary(text, skipped)..];
    &rest[..boundary(rest, length)]
}

fn register_cutting(registry: &mut Registry) {
    let substring_type = By(|args| {
        let kind = if let Kind::Char(length) = args[0].ty.kind {
            Kind::Varchar(length)
        } else {
            args[0].ty.kind.clone()
        };
        Ok(kind.or_null())
    });
    registry
        .rows("SUBSTRING", &[Text, Integer, Integer], substring_type, |_, args| {
            let (text, start, length) = (args[0].text(), args[1].int(), int_or(args, 2, i64::MAX));
            let skipped = if start < 0 { char_count(text) + start } else { (start - 1).max(0) };
            Ok((length >= 0)
                .then(|| if skipped < 0 { "" } else { slice(text, skipped, length) })
                .into())
        })
        .optional(1)
        .total();
    registry
        .rows("LEFT", &[Text, Integer], Strict(STRING), |_, args| {
            Ok(slice(args[0].text(), 0, args[1].int()).into())
        })
        .total();
    registry
        .rows("RIGHT", &[Text, Integer], Strict(STRING), |_, args| {
            let (text, length) = (args[0].text(), args[1].int().max(0));
            Ok(slice(text, char_count(text) - length, length).into())
        })
        .total();
    for name in ["BTRIM", "LTRIM", "RTRIM"] {
        registry
            .rows(name, &[Text, Text], Strict(STRING), |site, args| {
                let is_trimmed = |c| text_or(args, 1, " ").contains(c);
                Ok(match site.name.as_str() {
                    "LTRIM" => args[0].text().trim_start_matches(is_trimmed),
                    "RTRIM" => args[0].text().trim_end_matches(is_trimmed),
                    _ => args[0].text().trim_start_matches(is_trimmed).trim_end_matches(is_trimmed),
                }
                .into())
            })
            .optional(1)
            .total();
    }
    registry.rows("SPLIT", &[Text, Text], Strict(array_of(STRING.or_null())), |_, args| {
        let (text, separator) = (args[0].text(), args[1].text());
        Ok(match (text, separator) {
            ("", _) => Value::List(Vec::new()),
            (_, "") => text.split_inclusive(|_| true).collect(),
            _ => text.split(separator).collect(),
        })
    });
    registry.rows("SPLIT_INDEX", &[Text, Any, Integer], By(split_index_type), |_, args| {
        let (text, index) = (args[0].text(), usize::try_from(args[2].int()).ok());
        let part = index.filter(|_| !text.is_empty()).and_then(|index| match args[1].text() {
            "" => text.split(char::is_whitespace).nth(index),
            separator => text.split(separator).nth(index),
        });
        Ok(part.into())
    });
}

/// The separator may be given as a character code.
fn split_index_type(args: &mut [Expr]) -> Result<Type> {
    let separator = args[1].clone();
    args[1] = if separator.ty.kind.is_integer() {
        call("CHR", vec![separator])?
    } else {
        crate::coerce(separator, &STRING)?
    };
    Ok(STRING.or_null())
}

fn register_searching(registry: &mut Registry) {
    registry.rewrite("POSITION", &[Text, Text, Integer], |args| call("LOCATE", args)).optional(1);
    registry
        .rows("LOCATE", &[Text, Text, Integer], Strict(Kind::Int), |_, args| {
            let (needle, text, skipped) =
                (args[0].text(), args[1].text(), int_or(args, 2, 1).max(1) - 1);
            let rest = slice(text, skipped, i64::MAX);
            Ok(if needle.is_empty() {
                1
            } else {
                rest.find(needle).map_or(0, |at| skipped + char_count(&rest[..at]) + 1)
            }
            .into())
        })
        .optional(1)
        .total();
    registry
        .rows("INSTR", &[Text, Text, Integer, Integer], Strict(Kind::Int), |_, args| {
            let (text, needle, from, nth) =
                (args[0].text(), args[1].text(), int_or(args, 2, 1), int_or(args, 3, 1));
            if nth <= 0 {
                bail!(BadRecord, "the occurrence that INSTR looks for must be positive, not {nth}");
            }
            let starts = text.char_indices().map(|(at, _)| at).chain([text.len()]).zip(1..);
            let found: Vec<i64> = starts
                .filter(|(at, _)| text[*at..].starts_with(needle))
                .map(|(_, position)| position)
                .collect();
            let last_start = char_count(text) + from + 2 - char_count(needle);
            let position = match from {
                0 => None,
                1.. if needle.is_empty() => Some(&1),
                1.. => found.iter().filter(|at| **at >= from).nth(nth as usize - 1),
                _ => found.iter().rev().filter(|at| **at <= last_start).nth(nth as usize - 1),
            };
            Ok(position.copied().unwrap_or(0).into())
        })
        .optional(2);
}
