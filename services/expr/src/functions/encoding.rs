//! Hashes, character sets and other encodings of bytes and numbers.

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use sha2::Digest;

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.library("MD5", &[Bytes], Strict(Kind::Char(32)), datafusion_functions::crypto::md5);
    for (name, bits) in
        [("SHA1", 160), ("SHA224", 224), ("SHA256", 256), ("SHA384", 384), ("SHA512", 512)]
    {
        registry.rows(name, &[Bytes], Strict(Kind::Char(bits / 4)), |site, args| {
            sha(args[0].bytes(), site.name[3..].parse().expect("the name ends in a number"))
        });
    }
    registry.rows("SHA2", &[Bytes, Integer], Strict(Kind::Varchar(128)), |_, args| {
        sha(args[0].bytes(), args[1].int())
    });

    registry.rows("TO_BASE64", &[Bytes], Strict(STRING), |_, args| {
        Ok(BASE64_STANDARD.encode(args[0].bytes()).into())
    });
    registry.rows("FROM_BASE64", &[Bytes], Strict(STRING), |_, args| {
        const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::Indifferent)
            .with_decode_allow_trailing_bits(true);
        let bytes =
            GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT).decode(args[0].bytes());
        let bytes = bytes
            .map_err(|cause| error!(BadRecord, "FROM_BASE64 was not given base64: {cause}"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned().into())
    });
    registry.rows("BIN", &[Integer], Strict(STRING), |_, args| {
        Ok(format!("{:b}", args[0].int()).into())
    });
    registry.rewrite("HEX", &[Any], |args| {
        call(if args[0].ty.kind.is_integer() { "$HEX_NUMBER" } else { "$HEX_BYTES" }, args)
    });
    registry.rows("$HEX_NUMBER", &[Integer], Strict(STRING), |_, args| {
        Ok(format!("{:X}", args[0].int()).into())
    });
    registry.rows("$HEX_BYTES", &[Bytes], Strict(STRING), |_, args| {
        Ok(hex::encode_upper(args[0].bytes()).into())
    });
    registry.rows("UNHEX", &[Text], Nullable(Kind::BYTES), |_, args| {
        // Flink reads an odd first digit as zero.
        let (odd, pairs) = args[0].bytes().split_at(args[0].bytes().len() % 2);
        let bytes = hex::decode(pairs).ok().filter(|_| odd.iter().all(u8::is_ascii_hexdigit));
        Ok(bytes.map(|bytes| [vec![0; odd.len()], bytes].concat()).into())
    });
    registry.rows("ENCODE", &[Text, Text], Strict(Kind::BYTES), |_, args| {
        let text = args[0].text();
        let single = |end: u32| {
            text.chars().map(|c| if u32::from(c) < end { c as u8 } else { b'?' }).collect()
        };
        let mark = (!text.is_empty()).then_some(0xFEFF);
        Ok(Value::from(match charset(args[1].text())? {
            "UTF-8" => text.as_bytes().to_vec(),
            "US-ASCII" => single(0x80),
            "ISO-8859-1" => single(0x100),
            "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-16BE" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => mark
                .into_iter()
                .chain(text.encode_utf16())
                .flat_map(u16::to_be_bytes)
                .collect::<Vec<_>>(),
        }))
    });
    registry.rows("DECODE", &[Bytes, Text], Strict(STRING), |_, args| {
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(
                &bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>(),
            )
        };
        Ok(Value::from(match (charset(args[1].text())?, args[0].bytes()) {
            ("UTF-8", bytes) => String::from_utf8_lossy(bytes).into_owned(),
            ("US-ASCII", bytes) => {
                bytes.iter().map(|&b| if b.is_ascii() { b.into() } else { '\u{FFFD}' }).collect()
            }
            ("ISO-8859-1", bytes) => bytes.iter().copied().map(char::from).collect(),
            ("UTF-16LE", bytes) | ("UTF-16", [0xFF, 0xFE, bytes @ ..]) => {
                utf16(bytes, u16::from_le_bytes)
            }
            ("UTF-16", [0xFE, 0xFF, bytes @ ..]) | (_, bytes) => utf16(bytes, u16::from_be_bytes),
        }))
    });
    registry.rows("HASH_CODE", &[Any], By(hash_code_type), |site, args| {
        let fold = |bits: u64| (bits ^ bits >> 32) as i32;
        let code = match (&args[0], site.kind(0)) {
            (Value::Text(text), _) => text
                .encode_utf16()
                .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
                .wrapping_abs(),
            (Value::Bool(value), _) => {
                if *value {
                    1231
                } else {
                    1237
                }
            }
            (Value::Float(value), Kind::Float) => (*value as f32).to_bits() as i32,
            (Value::Float(value), _) => fold(value.to_bits()),
            (value, Kind::BigInt) => fold(value.int() as u64),
            (value, _) => value.int() as i32,
        };
        Ok(i64::from(code).into())
    });
}

fn hash_code_type(args: &mut [Expr]) -> Result<Type> {
    let kind = &args[0].ty.kind;
    if !(kind.is_text() || kind.is_integer() || kind.is_approximate() || *kind == Kind::Boolean) {
        bail!(Unsupported, "{kind} has no hash code here");
    }
    Ok(Kind::Int.nullable_if(any_nullable(args)))
}

fn sha(bytes: &[u8], bits: i64) -> Result<Value<'static>> {
    Ok(Value::from(match bits {
        1 => hex::encode(sha1::Sha1::digest(bytes)),
        224 => hex::encode(sha2::Sha224::digest(bytes)),
        256 => hex::encode(sha2::Sha256::digest(bytes)),
        384 => hex::encode(sha2::Sha384::digest(bytes)),
        512 => hex::encode(sha2::Sha512::digest(bytes)),
        _ => bail!(BadRecord, "SHA2 takes 224, 256, 384 or 512 bits, not {bits}"),
    }))
}

fn charset(name: &str) -> Result<&'static str> {
    const KNOWN: [&str; 6] = ["UTF-8", "US-ASCII", "ISO-8859-1", "UTF-16", "UTF-16BE", "UTF-16LE"];
    let found = KNOWN
        .into_iter()
        .find(|known| known.replace('-', "").eq_ignore_ascii_case(&name.replace('-', "")));
    found.ok_or_else(|| {
        error!(BadRecord, "{name:?} is not one of the character sets {}", KNOWN.join(", "))
    })
}
