use rand::prelude::*;

use super::*;
use crate::Field;
use crate::column::Builder;

#[test]
fn stored_bytes_never_change() {
    let golden: [(Value, &[u8]); 11] = [
        (Value::Null, &[0x01]),
        (true.into(), &[0x03]),
        (Value::Int(0), &[0x20]),
        (Value::Int(191), &[0xDF]),
        (Value::Int(192), &[0xE0, 0xC0]),
        (Value::Int(-1), &[0x1F, 0xFF]),
        (Value::Int(-257), &[0x1E, 0xFE, 0xFF]),
        (Value::Decimal(1 << 64), &[0xE8, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        (1.0.into(), &[0x04, 0xBF, 0xF0, 0, 0, 0, 0, 0, 0]),
        ("a\0\u{1}".into(), &[0x05, b'a', 1, 1, 1, 2, 0]),
        (Value::List(vec![Value::Null, Value::Int(1)]), &[0x06, 0x01, 0x21, 0x00]),
    ];
    for (value, bytes) in golden {
        assert_eq!(value.encoded(), bytes, "{value:?}");
    }
}

#[test]
fn rows_round_trip_and_sort_like_their_values() {
    let mut random = StdRng::seed_from_u64(1);
    let kinds = [Kind::Decimal(38, 0), Kind::BYTES, Kind::BigInt];
    let kind = Kind::Row(kinds.into_iter().map(|kind| Field::new("", kind.or_null())).collect());
    let mut rows: Vec<(Option<i128>, Vec<u8>, i64)> = (0..20_000)
        .map(|_| {
            let wide = random.random::<i128>() >> random.random_range(0..128);
            let bytes = (0..random.random_range(0..4)).map(|_| random.random_range(0..4)).collect();
            let narrow = random.random::<i64>() >> random.random_range(0..64);
            (random.random_bool(0.5).then_some(wide), bytes, narrow)
        })
        .collect();
    rows.sort();
    let mut builder = Builder::new(&kind);
    let mut all: Vec<Vec<u8>> = Vec::new();
    for (wide, bytes, narrow) in rows {
        let value = Value::Row(vec![wide.map(Value::Decimal).into(), bytes.into(), narrow.into()]);
        let encoded = value.encoded();
        assert_eq!(read(&mut &encoded[..], &kind), value);
        assert_eq!(take(&mut &encoded[..]), encoded);
        builder.push_encoded(&mut &encoded[..]);
        all.push(encoded);
    }
    assert!(all.is_sorted());
    let columns = [builder.finish().unwrap()];
    let encoder = RowEncoder::new(&columns);
    for (row, encoded) in all.iter().enumerate() {
        assert_eq!(encoder.encode(row, &mut Vec::new()), encoded);
    }
}
