//! `PRINTF`, with Java's conversions `s`, `b`, `d`, `x`, `o`, `f`, `e`, `n` and `%`. A format that
//! does not fit its arguments gives NULL.

use thawline_core::decimal;
use thawline_core::time::Scanner;

use super::prelude::*;
use crate::cast;

pub fn register(registry: &mut Registry) {
    registry
        .with_nulls("PRINTF", &[Text, Any], Nullable(STRING), |site, args| {
            Ok((!args[0].is_null()).then(|| format(site, args)).flatten().into())
        })
        .optional(1)
        .variadic();
}

fn format(site: &Site, args: &[Value]) -> Option<String> {
    let (mut out, mut rest, mut next_arg) = (String::new(), args[0].text(), 1..);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let (spec, after) =
            after.split_at(after.find(|c: char| c.is_ascii_alphabetic() || c == '%')?);
        let conversion = after.chars().next()?;
        rest = &after[1..];
        if matches!(conversion, '%' | 'n') {
            out.push(if conversion == 'n' { '\n' } else { '%' });
            continue;
        }
        let (arg, spec) = match spec.split_once('$') {
            Some((index, spec)) => (index.parse().ok().filter(|index| *index > 0)?, spec),
            None => (next_arg.next()?, spec),
        };
        let (flags, sizes) =
            spec.split_at(spec.find(|c| !"-+ 0,(#".contains(c)).unwrap_or(spec.len()));
        let mut sizes = Scanner(sizes.as_bytes());
        let width = sizes.number(0, 5)? as usize;
        let precision = if sizes.eat(b".") { Some(sizes.number(1, 3)? as usize) } else { None };
        let body = convert(
            conversion.to_ascii_lowercase(),
            precision,
            args.get(arg)?,
            site.kind(arg),
            site,
        )?;
        let is_number = !args[arg].is_null() && "dfe".contains(conversion.to_ascii_lowercase());
        let text = lay_out(&body, flags, width, is_number);
        out.push_str(&if conversion.is_ascii_uppercase() { text.to_uppercase() } else { text });
    }
    Some(out + rest)
}

fn convert(
    conversion: char,
    precision: Option<usize>,
    value: &Value,
    kind: &Kind,
    site: &Site,
) -> Option<String> {
    let cut = |text: &str| text.chars().take(precision.unwrap_or(usize::MAX)).collect();
    let places = precision.unwrap_or(6).min(36) as u8;
    Some(match (conversion, value) {
        ('b' | 's', Value::Bool(value)) => cut(&value.to_string()),
        ('b', _) => cut(&(!value.is_null()).to_string()),
        (_, Value::Null) => cut("null"),
        ('s', _) => cut(&cast::to_text(value, kind, &site.zone)),
        ('d', Value::Int(value)) => value.to_string(),
        ('x' | 'o', Value::Int(value)) => {
            let bits = *value as u64 & (*kind.integer_range().end() as u64 * 2 + 1);
            if conversion == 'x' { format!("{bits:x}") } else { format!("{bits:o}") }
        }
        ('f' | 'e', Value::Float(value)) if !value.is_finite() => cast::java_number(*value, kind),
        ('f', Value::Float(value)) => match decimal::from_f64(value.abs(), places) {
            Some(rounded) => format!(
                "{}{}",
                if value.is_sign_negative() { "-" } else { "" },
                decimal::format(rounded.value, places)
            ),
            None => format!("{value:.0$}", places.into()),
        },
        ('e', Value::Float(value)) => {
            let text = format!("{value:.0$e}", places.into());
            let (mantissa, exponent) = text.split_once('e')?;
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?)
        }
        _ => return None,
    })
}

fn lay_out(body: &str, flags: &str, width: usize, is_number: bool) -> String {
    let (sign, digits, close) = match body.strip_prefix('-') {
        _ if !is_number => ("", body, ""),
        Some(digits) if flags.contains('(') => ("(", digits, ")"),
        Some(digits) => ("-", digits, ""),
        None => (["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or(""), body, ""),
    };
    let mut digits = digits.to_owned();
    if is_number && flags.contains(',') {
        let whole = digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len());
        (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| digits.insert(at, ','));
    }
    let fill = |with: &str| {
        with.repeat(width.saturating_sub(sign.len() + digits.chars().count() + close.len()))
    };
    match flags {
        _ if flags.contains('-') => format!("{sign}{digits}{close}{}", fill(" ")),
        _ if flags.contains('0') && body != "null" => format!("{sign}{}{digits}{close}", fill("0")),
        _ => format!("{}{sign}{digits}{close}", fill(" ")),
    }
}
