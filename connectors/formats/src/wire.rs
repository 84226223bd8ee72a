//! The numbers and byte strings that Avro and Protobuf are made of.

use thawline_core::{Error, Result, error};

#[cold]
pub fn cut_short() -> Error {
    error!(BadRecord, "the record ends early, or does not follow its schema")
}

#[inline]
pub fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(cut_short)
}

#[inline]
pub fn fixed<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(*bytes)
}

#[inline]
pub fn varint(input: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7F) << (7 * index);
        if *byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(cut_short())
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline]
pub fn signed(input: &mut &[u8]) -> Result<i64> {
    varint(input).map(unzigzag)
}

pub fn write_signed(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
