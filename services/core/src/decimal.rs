//! Decimal arithmetic on unscaled integers, rounding half away from zero as Flink does.

use arrow::datatypes::i256;

pub const MAX_PRECISION: u8 = 38;

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub fn power(exponent: u8) -> i128 {
    POWERS[usize::from(exponent)]
}

#[inline]
pub fn fits(value: i128, precision: u8) -> bool {
    value.unsigned_abs() < power(precision) as u128
}

#[inline]
fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let away = (dividend % divisor).unsigned_abs() >= divisor.unsigned_abs().div_ceil(2);
    dividend / divisor + if away { dividend.signum() * divisor.signum() } else { 0 }
}

/// `dividend * 10^shift / divisor`, rounded; `None` if it overflows or the divisor is zero.
pub fn scaled_quotient(dividend: i256, divisor: i256, shift: i32) -> Option<i128> {
    let factor = i256::from_i128(10).checked_pow(shift.unsigned_abs())?;
    let (dividend, divisor) = match shift {
        0.. => (dividend.checked_mul(factor)?, divisor),
        _ => (dividend, divisor.checked_mul(factor)?),
    };
    let quotient = dividend.checked_div(divisor)?;
    let remainder = dividend.wrapping_rem(divisor).wrapping_abs();
    let away = remainder >= divisor.wrapping_abs().wrapping_sub(remainder);
    let step = if away { dividend.signum().wrapping_mul(divisor.signum()) } else { i256::ZERO };
    quotient.wrapping_add(step).to_i128()
}

#[inline]
pub fn divide(dividend: i128, divisor: i128, shift: i32) -> Option<i128> {
    if (0..=38).contains(&shift)
        && divisor != 0
        && let Some(scaled) = dividend.checked_mul(power(shift as u8))
    {
        return Some(divide_rounding(scaled, divisor));
    }
    scaled_quotient(i256::from_i128(dividend), i256::from_i128(divisor), shift)
}

/// Moves the point `shift` places to the right, rounding when that drops digits.
#[inline]
pub fn shift(value: i128, shift: i32) -> Option<i128> {
    match shift {
        0 => Some(value),
        1..=38 => value.checked_mul(power(shift as u8)),
        39.. => (value == 0).then_some(0),
        -38..0 => Some(divide_rounding(value, power(-shift as u8))),
        _ => Some(0),
    }
}

#[inline]
pub fn rescale(value: i128, from_scale: u8, precision: u8, scale: u8) -> Option<i128> {
    shift(value, i32::from(scale) - i32::from(from_scale)).filter(|value| fits(*value, precision))
}

/// A number read from text, at the scale asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parsed {
    pub value: i128,
    /// False when digits beyond the scale were rounded away.
    pub exact: bool,
}

/// Reads `[sign] digits [. digits] [e exponent]`; `None` if it is not that, or too large.
pub fn parse(text: &[u8], scale: u8) -> Option<Parsed> {
    let negative = text.first() == Some(&b'-');
    let text = text.strip_prefix(if negative { b"-" } else { b"+" }).unwrap_or(text);
    let (mantissa, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = match mantissa.iter().position(|&byte| byte == b'.') {
        Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
        None => (mantissa, &[][..]),
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut digits_to_keep = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let (mut value, mut round_up, mut exact) = (0_i128, false, true);
    for byte in whole.iter().chain(fraction) {
        let digit = byte.checked_sub(b'0').filter(|digit| *digit < 10)?;
        if digits_to_keep > 0 {
            value = (value < POWERS[37]).then(|| value * 10 + i128::from(digit))?;
        } else {
            round_up |= digits_to_keep == 0 && digit >= 5;
            exact &= digit == 0;
        }
        digits_to_keep -= 1;
    }
    let value = shift(value, digits_to_keep.clamp(0, 39) as i32)? + i128::from(round_up);
    Some(Parsed { value: if negative { -value } else { value }, exact })
}

/// Reads a big-endian integer in two's complement; `None` if it is too large.
pub fn from_bytes(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    bytes.iter().try_fold(sign, |value, byte| value.checked_mul(256)?.checked_add((*byte).into()))
}

pub fn format(value: i128, scale: u8) -> String {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    let mut text = String::with_capacity(digits.len() + usize::from(scale) + 3);
    text.push_str(if value < 0 { "-" } else { "" });
    text.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        text.push('.');
        text.extend(std::iter::repeat_n('0', usize::from(scale) - fraction.len()));
        text.push_str(fraction);
    }
    text
}

pub fn to_f64(value: i128, scale: u8) -> f64 {
    // Both operands are exact within these bounds, so the one division rounds correctly.
    if value.unsigned_abs() < 1 << 53 && scale <= 22 {
        return value as f64 / power(scale) as f64;
    }
    format(value, scale).parse().expect("a decimal is a valid double")
}

/// Goes by the double's shortest text, as Java's `BigDecimal.valueOf` does: 1.005 is not 1.00499...
pub fn from_f64(value: f64, scale: u8) -> Option<Parsed> {
    parse(format!("{value:e}").as_bytes(), scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_at_the_scale_asked_for() {
        let read = |text: &str| parse(text.as_bytes(), 2).map(|p| (format(p.value, 2), p.exact));
        assert_eq!(read("17.5"), Some(("17.50".into(), true)));
        assert_eq!(read("-.005"), Some(("-0.01".into(), false)));
        assert_eq!(read("+12E-1"), Some(("1.20".into(), true)));
        assert_eq!(read("5e-9"), Some(("0.00".into(), false)));
        assert_eq!(read("0e99"), Some(("0.00".into(), true)));
        for malformed in ["", ".", "1,000", "1e", "--1", "1e40", "NaN"] {
            assert_eq!(read(malformed), None, "{malformed}");
        }
    }
}
