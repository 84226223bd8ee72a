//! `LIKE`, `SIMILAR TO` and regular expressions in Java's syntax.

use std::rc::Rc;

use datafusion_physical_expr::expressions::LikeExpr;
use fancy_regex::{Captures, Regex};

use super::prelude::*;
use super::{PatternCache, cached};

pub fn register(registry: &mut Registry) {
    let like = Body::Physical(|_, mut args| {
        Ok(std::sync::Arc::new(LikeExpr::new(false, false, args.remove(0), args.remove(0))))
    });
    registry.add("$LIKE", &[Text, Text], Strict(Kind::Boolean), like).total();
    registry.rows("$LIKE_PATTERN", &[Text, Text], Strict(STRING), like_pattern).optional(1);
    registry
        .rewrite("LIKE", &[Text, Text, Text], |mut args| {
            let pattern = call("$LIKE_PATTERN", args.split_off(1))?;
            call("$LIKE", vec![args.remove(0), pattern])
        })
        .optional(1);
    registry.rows("$SIMILAR_PATTERN", &[Text, Text], Strict(STRING), similar_pattern).optional(1);
    registry
        .rewrite("SIMILAR TO", &[Text, Text, Text], |mut args| {
            let pattern = call("$SIMILAR_PATTERN", args.split_off(1))?;
            call("REGEXP", vec![args.remove(0), pattern])
        })
        .optional(1);

    registry.rows("REGEXP", &[Text, Text], Strict(Kind::Boolean), |_, args| {
        match &*regex(args[1].text()) {
            Some(regex) => Ok(regex.is_match(args[0].text()).map_err(too_slow)?.into()),
            None => Ok(false.into()),
        }
    });
    registry.rows("REGEXP_COUNT", &[Text, Text], Nullable(Kind::Int), |_, args| {
        with_matches(args, usize::MAX, |_, matches| matches.len().into())
    });
    registry.rows("REGEXP_INSTR", &[Text, Text], Nullable(Kind::Int), |_, args| {
        with_matches(args, 1, |_, matches| {
            let start = matches.first().and_then(|found| found.get(0)).map(|found| found.start());
            start.map_or(0, |start| args[0].text()[..start].encode_utf16().count() + 1).into()
        })
    });
    for name in ["REGEXP_SUBSTR", "REGEXP_EXTRACT"] {
        registry
            .rows(name, &[Text, Text, Integer], Nullable(STRING), |_, args| {
                with_matches(args, 1, |_, matches| {
                    matches.first().map(|found| group(found, int_or(args, 2, 0))).into()
                })
            })
            .optional(1);
    }
    registry
        .rows(
            "REGEXP_EXTRACT_ALL",
            &[Text, Text, Integer],
            Nullable(array_of(STRING.or_null())),
            |_, args| {
                with_matches(args, usize::MAX, |regex, matches| {
                    let index = int_or(args, 2, 1);
                    let exists = (0..regex.captures_len() as i64).contains(&index);
                    exists
                        .then(|| matches.iter().map(|found| group(found, index)).collect::<Value>())
                        .into()
                })
            },
        )
        .optional(1);
    registry.rows("REGEXP_REPLACE", &[Text, Text, Text], Nullable(STRING), |_, args| {
        let (text, replacement) = (args[0].text(), args[2].text());
        let Some(pieces) = split(text, args[1].text(), usize::MAX)? else { return Ok(Value::Null) };
        check_length(pieces.len() * replacement.len())?;
        Ok(pieces.join(replacement).into())
    });
    let map = Kind::Map(Box::new(STRING.or_null()), Box::new(STRING.or_null()));
    registry.rows("STR_TO_MAP", &[Text, Text, Text], Nullable(map), text_to_map).optional(2);
}

fn too_slow(error: fancy_regex::Error) -> thawline_core::Error {
    error!(BadRecord, "a regular expression gave up: {error}")
}

/// `None` for a pattern that does not compile, which Flink answers with NULL or false.
fn regex(pattern: &str) -> Rc<Option<Regex>> {
    thread_local!(static COMPILED: PatternCache<Option<Regex>> = PatternCache::default());
    cached(&COMPILED, pattern, || Regex::new(&from_java(pattern)).ok())
}

/// Rewrites what Java spells differently, and the classes that it limits to ASCII.
fn from_java(pattern: &str) -> String {
    const POSIX: [&str; 13] = [
        "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
        "Cntrl", "XDigit", "Space",
    ];
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, escaped)) = rest.split_once('\\') {
        out.push_str(before);
        let mut chars = escaped.chars();
        let letter = chars.next().unwrap_or('\\');
        rest = chars.as_str();
        let class = |name: &str| {
            format!("[{}[:{}:]]", if letter.is_uppercase() { "^" } else { "" }, name.to_lowercase())
        };
        let posix =
            || rest.strip_prefix('{')?.split_once('}').filter(|(name, _)| POSIX.contains(name));
        let (replacement, after) = match letter {
            'd' | 'D' => (class("digit"), rest),
            'w' | 'W' => (class("word"), rest),
            's' | 'S' => (class("space"), rest),
            'h' | 'H' => (class("blank"), rest),
            '<' | '>' => (letter.to_string(), rest),
            'p' | 'P' if let Some((name, after)) = posix() => (class(name), after),
            'Q' => {
                let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
                (fancy_regex::escape(quoted).into_owned(), after)
            }
            _ => (format!("\\{letter}"), rest),
        };
        out.push_str(&replacement);
        rest = after;
    }
    out + rest
}

fn group<'a>(found: &Captures<'a, str>, index: i64) -> Value<'a> {
    usize::try_from(index)
        .ok()
        .and_then(|index| found.get(index))
        .map(|group| group.as_str())
        .into()
}

fn with_matches<'a>(
    args: &'a [Value],
    most: usize,
    answer: impl FnOnce(&Regex, &[Captures<'a, str>]) -> Value<'a>,
) -> Result<Value<'a>> {
    let regex = regex(args[1].text());
    let Some(regex) = &*regex else { return Ok(Value::Null) };
    Ok(answer(regex, &matches(regex, args[0].text(), most)?))
}

/// Unlike Rust's iterators, Java finds an empty match straight after another match.
fn matches<'a>(regex: &Regex, text: &'a str, most: usize) -> Result<Vec<Captures<'a, str>>> {
    let (mut matches, mut from) = (Vec::new(), 0);
    while from <= text.len()
        && matches.len() < most
        && let Some(found) = regex.captures_from_pos(text, from).map_err(too_slow)?
    {
        let whole = span(&found);
        from = whole.end
            + if whole.is_empty() {
                text[whole.end..].chars().next().map_or(1, char::len_utf8)
            } else {
                0
            };
        matches.push(found);
    }
    Ok(matches)
}

fn span(found: &Captures<str>) -> std::ops::Range<usize> {
    found.get(0).expect("group 0 is the match").range()
}

/// The text around the first `most` matches.
fn split<'a>(text: &'a str, pattern: &str, most: usize) -> Result<Option<Vec<&'a str>>> {
    let regex = regex(pattern);
    let Some(regex) = &*regex else { return Ok(None) };
    let spans = matches(regex, text, most)?
        .iter()
        .map(span)
        .chain(std::iter::once(text.len()..text.len()))
        .collect::<Vec<_>>();
    Ok(Some(
        spans
            .into_iter()
            .scan(0, |start, found| Some(&text[std::mem::replace(start, found.end)..found.start]))
            .collect(),
    ))
}

fn text_to_map<'a>(_: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    let split = |text, pattern, most| {
        split(text, pattern, most)?
            .ok_or_else(|| error!(BadRecord, "{pattern:?} is not a regular expression"))
    };
    let mut pairs = split(args[0].text(), text_or(args, 1, ","), usize::MAX)?;
    while pairs.pop_if(|pair| pair.is_empty()).is_some() {}
    let entry = |pair| {
        split(pair, text_or(args, 2, "="), 1)
            .map(|parts| (parts[0].into(), parts.get(1).copied().into()))
    };
    Ok(Value::map(pairs.into_iter().map(entry).collect::<Result<Vec<_>>>()?))
}

/// Calls `emit` with each character of a pattern, and whether it was escaped.
fn unescape(args: &[Value], mut emit: impl FnMut(char, bool)) -> Result<()> {
    let escape = args.get(1).map(|escape| escape.text().parse::<char>());
    let escape = escape.transpose().map_err(|_| error!(BadRecord, "ESCAPE takes one character"))?;
    let mut chars = args[0].text().chars();
    while let Some(c) = chars.next() {
        match Some(c) == escape {
            true => emit(
                chars
                    .next()
                    .ok_or_else(|| error!(BadRecord, "a pattern ends with its escape character"))?,
                true,
            ),
            false => emit(c, false),
        }
    }
    Ok(())
}

/// Arrow always escapes with a backslash; Flink has no escape character unless one is named.
fn like_pattern<'a>(_: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    let mut pattern = String::new();
    unescape(args, |c, is_escaped| {
        pattern.extend((c == '\\' || is_escaped && matches!(c, '%' | '_')).then_some('\\'));
        pattern.push(c);
    })?;
    Ok(pattern.into())
}

fn similar_pattern<'a>(_: &Site, args: &'a [Value<'a>]) -> Result<Value<'a>> {
    let (mut pattern, mut brackets) = (String::new(), 0);
    unescape(args, |c, is_escaped| match c {
        _ if is_escaped => pattern.push_str(&fancy_regex::escape(&c.to_string())),
        '%' if brackets == 0 => pattern.push_str("(?s:.*)"),
        '_' if brackets == 0 => pattern.push('.'),
        '\\' | '$' => pattern.extend(['\\', c]),
        _ => {
            brackets += i32::from(c == '[') - i32::from(c == ']');
            pattern.push(if brackets == 2 { c.to_ascii_lowercase() } else { c });
        }
    })?;
    Ok(format!("^(?:{})$", pattern.replace("[:whitespace:]", "[:space:]")).into())
}
