use thawline_core::json::Shown;
use thawline_core::options::{Options, Setting};
use thawline_core::table::TableDefinition;
use thawline_core::{Field, Kind, Location, Value};

use super::*;

/// Decodes `{"v": value}` into a column of `kind`, and shows it or the error.
fn decode(kind: Kind, record: &str) -> String {
    let columns = vec![Field::new("v", kind.clone().or_null())];
    let location = Location { line: 1, column: 1 };
    let mut options = Options::new(
        vec![Setting { key: "format".into(), value: "json".into(), location }],
        location,
    );
    let (name, primary_key, metadata_names) = Default::default();
    let table = TableDefinition {
        name,
        location,
        columns,
        primary_key,
        metadata_names,
        options: options.clone(),
    };
    let format = Format::new(&table, &mut options, &mut Vec::new()).unwrap();
    let mut decoder = Decoder::new(&format, &[0]);
    match decoder.decode(None, Some(record.as_bytes()), &|_| None) {
        Ok(_) => serde_json::to_string(&Shown(&Value::at(&decoder.finish().unwrap()[0], 0), &kind))
            .unwrap(),
        Err(error) => error.message.clone(),
    }
}

#[test]
fn records_as_people_write_them_give_the_clean_value() {
    for record in [
        "{\"v\":7}",
        "\u{FEFF}{\r\n  \"v\" : 7\r\n}\r\n",
        "{\"V\":7}",
        "{\"v\":7,\"V\":8}",
        "{\"v\":1,\"v\":\" 7\"}",
        "{\"x\":[{}],\"v\":7.0}",
    ] {
        assert_eq!(decode(Kind::Int, record), "7", "{record}");
    }
    for time in [
        "2025-03-01 10:00:00.5",
        "2025-03-01T10:00:00.500123Z",
        "2025-03-01T12:00:00.5+02:00",
        "2025-3-1 05:00:00.50 -0500",
    ] {
        assert_eq!(
            decode(Kind::Timestamp(3), &format!("{{\"v\":\"{time}\"}}")),
            "\"2025-03-01T10:00:00.500\""
        );
    }
}

#[test]
fn a_value_that_would_change_is_refused_by_name() {
    let cases = [
        (Kind::Int, "2147483648"),
        (Kind::BigInt, "9223372036854775808"),
        (Kind::Int, "1.5"),
        (Kind::Decimal(4, 2), "1.005"),
        (Kind::Double, "1e999"),
        (Kind::Timestamp(3), "1740823200"),
        (Kind::Date, "\"01/02/2024\""),
        (Kind::Boolean, "[]"),
    ];
    for (kind, value) in cases {
        let message = decode(kind.clone(), &format!("{{\"v\":{value}}}"));
        assert!(
            message.starts_with("field `v`")
                && message.ends_with(&format!("is not a valid {kind}")),
            "{message}"
        );
    }
    assert_eq!(decode(Kind::BigInt, "{\"v\":-9223372036854775808}"), "-9223372036854775808");
}
