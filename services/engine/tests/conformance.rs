//! Runs the conformance cases through both drivers, with no Kafka and no lake: every split of the
//! input into a bulk load and live epochs must give Flink's rows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Decimal128Array, Int64Array};
use serde_json::Value as Json;
use thawline_core::memory::Budget;
use thawline_core::parallel::Round;
use thawline_core::sort::Spill;
use thawline_core::table::{Sink, SourceColumn, record_order};
use thawline_core::types::DECIMAL_CARRIER;
use thawline_core::{Code, Kind, Result, codec, column, json};
use thawline_engine::read::{Access, Constraints, Limits, lookup};
use thawline_engine::{Engine, Loading};
use thawline_formats::{Decoder, Format};
use thawline_sql::{Script, plan_script};
use thawline_state::{BulkLoad, Epoch, Storage};

fn list(json: &Json) -> &[Json] {
    json.as_array().expect("a list")
}

fn script(case: &Json) -> String {
    let text = |json: &Json| json.as_str().expect("text").to_owned();
    let table = |table: &Json| {
        let [name, columns, format] = ["name", "columns", "format"].map(|key| text(&table[key]));
        format!("CREATE TABLE `{name}` ({columns}) WITH ('format' = '{format}');\n")
    };
    list(&case["tables"]).iter().map(table).collect::<String>()
        + &format!("CREATE MATERIALIZED VIEW answer AS {}", text(&case["query"]))
}

/// Feeds the rows of each table whose numbers are `wanted`, given the table's length.
fn feed(
    engine: &mut Engine,
    script: &Script,
    case: &Json,
    wanted: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    for (source, scan) in script.plan.scans() {
        let number =
            script.tables.iter().position(|table| table.name == scan.table).expect("a table");
        let (table, records) = (&script.tables[number], list(&case["tables"][number]["rows"]));
        let declared = scan.columns.iter().filter_map(|column| {
            if let SourceColumn::Declared(index) = column { Some(*index) } else { None }
        });
        let format = Format::new(table, &mut table.options.clone(), &mut Vec::new())?;
        let (mut decoder, mut rows) =
            (Decoder::new(&format, &declared.collect::<Vec<_>>()), Vec::new());
        // Backwards, since a lake's rows come in no order.
        for offset in (0..records.len()).rev().filter(|offset| wanted(*offset, records.len())) {
            let changes =
                decoder.decode(None, Some(records[offset].to_string().as_bytes()), &|_| None)?;
            rows.extend(changes.iter().map(|change| (offset as i64, *change as i64)));
        }
        let mut data = decoder.finish()?.into_iter();
        let orders = rows.iter().map(|(offset, change)| record_order(0, 0, *offset, *change));
        let columns = scan.columns.iter().map(|column| match column {
            SourceColumn::Change => {
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))) as ArrayRef
            }
            SourceColumn::Order => Arc::new(
                Decimal128Array::from_iter_values(orders.clone()).with_data_type(DECIMAL_CARRIER),
            ),
            _ => data.next().expect("cases use no metadata"),
        });
        let batch = column::batch(columns.collect(), rows.len())?;
        engine.feed(source, |sinks| {
            sinks[0].accept(batch, &|row| format!("offset {}", rows[row].0))
        })?;
    }
    Ok(())
}

/// The view's rows when `halves` halves of each table are history, and the rest arrives one by one.
fn answer(storage: &Storage, script: &Script, case: &Json, halves: usize) -> Result<Vec<Json>> {
    let directory = tempfile::tempdir()?;
    let spill = Spill::new(directory.path(), storage.budget.clone()).saving_in(directory.path());
    let mut engine = Engine::new(&script.plan, spill.clone())?;
    let load =
        BulkLoad::new(storage.open(&directory.path().join("state"))?, directory.path(), Vec::new());
    feed(&mut engine, script, case, |row, rows| row < rows * halves / 2)?;
    let mut loading = Loading::default();
    while !engine.load(&load, &mut loading, Round::of(Duration::ZERO), 0, &|_| Ok(()))? {
        let saved = engine.save()?;
        engine = Engine::new(&script.plan, spill.clone())?;
        engine.restore(&saved)?;
    }
    let mut statistics = loading.statistics;
    let store = load.finish()?;
    for live in
        0..list(&case["tables"]).iter().map(|table| list(&table["rows"]).len()).max().unwrap_or(0)
    {
        feed(&mut engine, script, case, |row, rows| row == live && row >= rows * halves / 2)?;
        let epoch = Epoch::new(&store, usize::MAX);
        engine.step(&epoch, 0, &mut statistics)?;
        if !epoch.is_empty() {
            epoch.commit()?;
        }
    }
    let (view, anything, most) = (&script.plan.views[0], Constraints::default(), usize::MAX);
    let deadline = Instant::now() + Duration::from_secs(600);
    let limits = Limits {
        rows: most,
        answer_bytes: most,
        scanned_bytes: most,
        memory_bytes: most,
        deadline,
        is_quick: false,
    };
    let columns: Vec<_> = (0..view.fields.len()).collect();
    let rows = lookup(
        &store.snapshot(),
        &Access::choose(view, &anything, &[]),
        &anything,
        &columns,
        None,
        &limits,
    )?;
    let show = |mut row: &[u8]| {
        view.fields.iter().map(|field| shown(codec::take(&mut row), &field.ty.kind)).collect()
    };
    let rows: Vec<_> = rows.expect("the read is not quick").iter().map(show).collect();
    assert_eq!(statistics[&view.stores[0].node].result_rows, rows.len() as i64);
    Ok(rows)
}

fn shown(value: &[u8], kind: &Kind) -> Json {
    let mut text = Vec::new();
    json::write_encoded(value, kind, &mut text);
    serde_json::from_slice(&text).expect("the API writes JSON")
}

/// Spells a value as the cases do, with doubles to twelve digits.
fn canonical(value: &Json) -> String {
    let sorted = |mut parts: Vec<String>| {
        parts.sort();
        parts.join(",")
    };
    match value {
        Json::Number(number) if number.is_f64() => {
            format!("{:.11e}", number.as_f64().expect("a double"))
        }
        Json::String(text)
            if text.len() >= 19
                && text.len() <= 27
                && matches!(
                    &text.as_bytes()[..17],
                    [_, _, _, _, b'-', .., b'T' | b' ', _, _, b':', _, _, b':']
                ) =>
        {
            let text = text.replace('T', " ");
            let (seconds, fraction) = text
                .trim_end_matches('Z')
                .split_once('.')
                .unwrap_or((text.trim_end_matches('Z'), ""));
            format!("{seconds}.{}", fraction.trim_end_matches('0'))
        }
        Json::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Json::Object(members) => format!(
            "{{{}}}",
            sorted(
                members
                    .iter()
                    .map(|(name, value)| format!("{name}:{}", canonical(value)))
                    .collect()
            )
        ),
        other => other.to_string(),
    }
}

/// What is wrong with a case, if anything.
fn check(storage: &Storage, case: &Json) -> Result<Vec<String>> {
    let script = plan_script(&script(case))?;
    let (fields, mut problems) = (&script.plan.views[0].fields, Vec::new());
    let widens_sums = case["query"].to_string().contains("SUM");
    for (field, column) in fields.iter().zip(list(&case["columns"])) {
        let is_widened = widens_sums
            && field.ty.to_string().starts_with("BIGINT")
            && column["type"].to_string().contains("INT");
        if column["name"] != field.name || column["type"] != field.ty.to_string() && !is_widened {
            problems.push(format!("`{}` {} should be {column}", field.name, field.ty));
        }
    }
    let spell = |rows: &[Json]| {
        let mut rows: Vec<Vec<_>> =
            rows.iter().map(|row| list(row).iter().map(canonical).collect()).collect();
        rows.sort();
        rows
    };
    let expected = spell(list(&case["expected"]));
    for halves in 0..=2 {
        let actual = spell(&answer(storage, &script, case, halves)?);
        if actual.len() != expected.len() {
            problems.push(format!(
                "with {halves} halves of history: {actual:?} should be {expected:?}"
            ));
            continue;
        }
        for (actual, expected) in actual.iter().zip(&expected) {
            let differing = (0..fields.len()).filter(|column| actual[*column] != expected[*column]);
            problems.extend(differing.map(|column| {
                format!(
                    "row {}: `{}` {} should be {}",
                    expected[0], fields[column].name, actual[column], expected[column]
                )
            }));
        }
    }
    problems.sort();
    problems.dedup();
    Ok(problems)
}

#[test]
fn every_case_gives_flinks_answer_wherever_history_ends() {
    let storage = Storage::new(Budget::new(256 << 20)).unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../integration-tests/conformance");
    let families =
        root.read_dir().unwrap().filter_map(|entry| entry.unwrap().path().read_dir().ok());
    let paths = families
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "json"));
    let (mut passed, mut failures) = (0, Vec::new());
    for path in paths {
        let case: Json = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let may_be_refused = case["tables"].to_string().contains("WATERMARK");
        match check(&storage, &case) {
            Ok(problems) if problems.is_empty() => passed += 1,
            Ok(problems) => {
                failures.push(format!("{}:\n  {}", case["name"], problems.join("\n  ")))
            }
            Err(error) if error.code == Code::Unsupported && may_be_refused => {}
            Err(error) => failures.push(format!("{}: {error}", case["name"])),
        }
    }
    assert!(
        failures.is_empty() && passed > 0,
        "{passed} passed, and these did not:\n{}",
        failures.join("\n")
    );
}
