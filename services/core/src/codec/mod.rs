//! The stored encoding of values. A row is its values one after another.
//!
//! Byte order is SQL order with NULL first, and no value's encoding is a prefix of another's, so
//! encoded values serve as keys, as sort keys and as payload alike. Stored data depends on these
//! bytes: the golden test pins them.
//!
//! | First byte | Value |
//! | --- | --- |
//! | `01` | NULL |
//! | `02`, `03` | false, true |
//! | `04` | a double, in 8 bytes that sort |
//! | `05` | text or bytes, ended by `00`; `00` and `01` inside become `01 01` and `01 02` |
//! | `06` | a list or row: its values, ended by `00` |
//! | `10`..`1F` | a negative integer in 16 to 1 bytes |
//! | `20`..`DF` | the integers 0 to 191 |
//! | `E0`..`EF` | a larger integer in 1 to 16 bytes |

mod columns;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use columns::{ColumnEncoder, RowEncoder, Values};

use crate::{Kind, Value};

const END: u8 = 0x00;
pub const NULL: u8 = 0x01;
const FALSE: u8 = 0x02;
const TRUE: u8 = 0x03;
const FLOAT: u8 = 0x04;
const BYTES: u8 = 0x05;
const NESTED: u8 = 0x06;
const ZERO: u8 = 0x20;
const LAST_INLINE: u8 = 0xDF;
const INLINE_MAX: u64 = (LAST_INLINE - ZERO) as u64;
const ESCAPE: u8 = 0x01;
/// NULL in a sort key that puts it last.
pub const NULL_LAST: u8 = 0xFE;
/// Sorts after the first byte of every value, so it ends the range of keys with a given prefix.
pub const AFTER_ALL: u8 = 0xFF;

#[inline]
pub fn write_int(value: i64, out: &mut Vec<u8>) {
    if value as u64 <= INLINE_MAX {
        return out.push(ZERO + value as u8);
    }
    let magnitude = if value < 0 { !value } else { value };
    let length = 8 - (magnitude | 1).leading_zeros() as usize / 8;
    let mut bytes = [if value < 0 { ZERO - length as u8 } else { LAST_INLINE + length as u8 }; 9];
    bytes[1..].copy_from_slice(&(value << (64 - 8 * length)).to_be_bytes());
    // A copy of fixed size and a truncation beat a copy of variable size.
    let end = out.len() + 1 + length;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

#[inline]
pub fn write_wide(value: i128, out: &mut Vec<u8>) {
    if let Ok(narrow) = i64::try_from(value) {
        return write_int(narrow, out);
    }
    let magnitude = if value < 0 { !value } else { value };
    let length = 16 - magnitude.leading_zeros() as usize / 8;
    out.push(if value < 0 { ZERO - length as u8 } else { LAST_INLINE + length as u8 });
    let end = out.len() + length;
    out.extend_from_slice(&(value << (128 - 8 * length)).to_be_bytes());
    out.truncate(end);
}

#[inline]
pub fn write_float(value: f64, out: &mut Vec<u8>) {
    let bits = if value.is_nan() { 0x7FF8 << 48 } else { value.to_bits() };
    let sortable = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
    out.push(FLOAT);
    out.extend_from_slice(&sortable.to_be_bytes());
}

#[inline]
pub fn write_bool(value: bool, out: &mut Vec<u8>) {
    out.push(if value { TRUE } else { FALSE });
}

/// Two copies of a fixed size, which overlap, are done sooner than a call to copy a few bytes.
#[inline(always)]
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8], out: &mut Vec<u8>) {
        let end = out.len() + bytes.len();
        out.extend_from_slice(&bytes[..N]);
        out.truncate(end - N);
        out.extend_from_slice(&bytes[bytes.len() - N..]);
    }
    match bytes.len() {
        0 => {}
        4..=8 => ends::<4>(bytes, out),
        9..=16 => ends::<8>(bytes, out),
        17..=32 => ends::<16>(bytes, out),
        _ => out.extend_from_slice(bytes),
    }
}

#[inline]
pub fn write_bytes(mut bytes: &[u8], out: &mut Vec<u8>) {
    out.push(BYTES);
    while let Some(at) = find_special(bytes) {
        out.extend_from_slice(&bytes[..at]);
        out.extend_from_slice(&[ESCAPE, bytes[at] + 1]);
        bytes = &bytes[at + 1..];
    }
    append(bytes, out);
    out.push(END);
}

#[inline]
fn find_special(bytes: &[u8]) -> Option<usize> {
    const _: () = assert!(END == 0 && ESCAPE == 1);
    const ONES: u64 = u64::MAX / 255;
    // Most text is short, and a word at a time is done sooner than a vector search starts.
    let (words, tail) = bytes[..bytes.len().min(32)].as_chunks::<8>();
    for (number, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let below_two = word.wrapping_sub(2 * ONES) & !word & ONES << 7;
        if below_two != 0 {
            return Some(8 * number + below_two.trailing_zeros() as usize / 8);
        }
    }
    let rest = match bytes.len() {
        ..=32 => tail.iter().position(|byte| *byte <= ESCAPE),
        _ => memchr::memchr2(END, ESCAPE, &bytes[32..]),
    };
    rest.map(|at| 8 * words.len() + at)
}

#[inline]
pub fn write_nested(out: &mut Vec<u8>, write_items: impl FnOnce(&mut Vec<u8>)) {
    out.push(NESTED);
    write_items(out);
    out.push(END);
}

pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(value) => write_bool(*value, out),
        Value::Int(value) => write_int(*value, out),
        Value::Float(value) => write_float(*value, out),
        Value::Decimal(value) => write_wide(*value, out),
        Value::Text(_) | Value::Bytes(_) => write_bytes(value.bytes(), out),
        Value::List(items) | Value::Row(items) => {
            write_nested(out, |out| items.iter().for_each(|item| write(item, out)));
        }
    }
}

#[inline]
fn read_tag(input: &mut &[u8]) -> u8 {
    let tag = input[0];
    *input = &input[1..];
    tag
}

/// Moves past a NULL if that is what comes next.
#[inline]
pub fn skip_null(input: &mut &[u8]) -> bool {
    input[0] == NULL && read_tag(input) == NULL
}

#[inline]
fn integer_length(tag: u8) -> usize {
    usize::from(if tag < ZERO { ZERO - tag } else { tag.saturating_sub(LAST_INLINE) })
}

#[inline]
pub fn read_int(input: &mut &[u8]) -> i64 {
    let tag = read_tag(input);
    let length = integer_length(tag);
    if length == 0 {
        return (tag - ZERO).into();
    }
    let sign = if tag < ZERO { -1 } else { 0 };
    let value = match input.first_chunk::<8>() {
        Some(word) if length < 8 => {
            sign << (8 * length) | (u64::from_be_bytes(*word) >> (64 - 8 * length)) as i64
        }
        _ => input[..length].iter().fold(sign, |value, &byte| value << 8 | i64::from(byte)),
    };
    *input = &input[length..];
    value
}

#[inline(always)]
pub fn read_wide(input: &mut &[u8]) -> i128 {
    match integer_length(input[0]) {
        ..8 => read_int(input).into(),
        length => read_long(input, length),
    }
}

fn read_long(input: &mut &[u8], length: usize) -> i128 {
    let mut bytes = [if read_tag(input) < ZERO { 0xFF } else { 0 }; 16];
    bytes[16 - length..].copy_from_slice(&input[..length]);
    *input = &input[length..];
    i128::from_be_bytes(bytes)
}

#[inline]
pub fn read_float(input: &mut &[u8]) -> f64 {
    let (bytes, rest) = input[1..].split_first_chunk().expect("a double has 8 bytes");
    *input = rest;
    let sortable = u64::from_be_bytes(*bytes);
    f64::from_bits(if sortable >> 63 == 1 { sortable ^ 1 << 63 } else { !sortable })
}

#[inline]
pub fn read_bool(input: &mut &[u8]) -> bool {
    read_tag(input) == TRUE
}

#[inline]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Cow<'a, [u8]> {
    let mut rest = &input[1..];
    let mut unescaped = Vec::new();
    loop {
        let at = find_special(rest).expect("bytes have an end");
        if rest[at] == END {
            *input = &rest[at + 1..];
            if unescaped.is_empty() {
                return Cow::Borrowed(&rest[..at]);
            }
            unescaped.extend_from_slice(&rest[..at]);
            return Cow::Owned(unescaped);
        }
        unescaped.extend_from_slice(&rest[..at]);
        unescaped.push(rest[at + 1] - 1);
        rest = &rest[at + 2..];
    }
}

/// Calls `read_item` until it has consumed each value of the list or row that comes next.
#[inline]
pub fn read_nested<'a>(input: &mut &'a [u8], mut read_item: impl FnMut(&mut &'a [u8])) {
    read_tag(input);
    while input[0] != END {
        read_item(input);
    }
    read_tag(input);
}

pub fn read<'a>(input: &mut &'a [u8], kind: &Kind) -> Value<'a> {
    if skip_null(input) {
        return Value::Null;
    }
    let mut items = Vec::new();
    match kind {
        Kind::Null | Kind::Boolean => read_bool(input).into(),
        Kind::Float | Kind::Double => read_float(input).into(),
        Kind::Decimal(..) => Value::Decimal(read_wide(input)),
        Kind::Char(_) | Kind::Varchar(_) => Value::Text(match read_bytes(input) {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }),
        Kind::Binary(_) | Kind::Varbinary(_) => Value::Bytes(read_bytes(input)),
        Kind::Row(fields) => {
            read_nested(input, |input| items.push(read(input, &fields[items.len()].ty.kind)));
            Value::Row(items)
        }
        _ => match kind.item() {
            Some(item) => {
                read_nested(input, |input| items.push(read(input, &item.kind)));
                Value::List(items)
            }
            None => read_int(input).into(),
        },
    }
}

/// Splits off the encoding of the next value, whatever its type.
#[inline]
pub fn take<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let length = match input[0] {
        NULL | FALSE | TRUE => 1,
        FLOAT => 9,
        BYTES => memchr::memchr(END, input).expect("bytes have an end") + 1,
        NESTED => nested_length(input),
        tag => 1 + integer_length(tag),
    };
    let (value, rest) = input.split_at(length);
    *input = rest;
    value
}

fn nested_length(input: &[u8]) -> usize {
    let mut rest = input;
    read_nested(&mut rest, |rest| _ = take(rest));
    input.len() - rest.len()
}

/// The encodings of a row's values.
pub fn values(mut row: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || (!row.is_empty()).then(|| take(&mut row)))
}
