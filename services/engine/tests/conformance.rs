//! Runs the conformance cases through both drivers, with no Kafka and no lake: every split of the
//! input into a bulk load and live epochs must give Flink's rows. `CASES=text` picks the cases whose
//! path holds the text.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::take_arrays;
use serde_json::Value as Json;
use thawline_core::memory::Budget;
use thawline_core::parallel::Round;
use thawline_core::sort::Spill;
use thawline_core::table::{END_OF_TIME, NO_WATERMARK, Sink, SourceColumn, record_order};
use thawline_core::types::DECIMAL_CARRIER;
use thawline_core::{Kind, Result, codec, column, json};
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
    let settings = case["settings"].as_object().into_iter().flatten();
    settings.map(|(key, value)| format!("SET '{key}' = '{}';\n", text(value))).collect::<String>()
        + &list(&case["tables"]).iter().map(table).collect::<String>()
        + &format!("CREATE MATERIALIZED VIEW answer AS {}", text(&case["query"]))
}

/// All that one scan reads, in Kafka's order.
struct Input {
    source: usize,
    batch: RecordBatch,
    offsets: Vec<usize>,
    records: usize,
    /// The watermark before each row, and after the last.
    watermarks_ms: Vec<i64>,
}

fn inputs(engine: &mut Engine, script: &Script, case: &Json) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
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
        for (offset, record) in records.iter().enumerate() {
            let changes = decoder.decode(None, Some(record.to_string().as_bytes()), &|_| None)?;
            rows.extend(changes.iter().map(|change| (offset, *change as i64)));
        }
        let mut data = decoder.finish()?.into_iter();
        let orders =
            rows.iter().map(|(offset, change)| record_order(0, 0, *offset as i64, *change));
        let columns = scan.columns.iter().map(|column| match column {
            SourceColumn::Change | SourceColumn::Watermark => {
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1))) as ArrayRef
            }
            SourceColumn::Order => Arc::new(
                Decimal128Array::from_iter_values(orders.clone()).with_data_type(DECIMAL_CARRIER),
            ),
            _ => data.next().expect("cases use no metadata"),
        });
        let mut columns: Vec<_> = columns.collect();
        let mut watermarks_ms = vec![END_OF_TIME; rows.len() + 1];
        if let Some(place) =
            scan.columns.iter().position(|column| *column == SourceColumn::Watermark)
        {
            let batch = column::batch(columns.clone(), rows.len())?;
            let raised = engine
                .feed(source, |sinks| sinks[0].watermarks(&batch, &|row| format!("row {row}")))?;
            watermarks_ms[0] = NO_WATERMARK;
            for (row, own) in raised.iter().enumerate() {
                watermarks_ms[row + 1] = watermarks_ms[row].max(own.unwrap_or(NO_WATERMARK));
            }
            columns[place] = Arc::new(Int64Array::from(watermarks_ms[..rows.len()].to_vec()));
        }
        let (batch, offsets) =
            (column::batch(columns, rows.len())?, rows.iter().map(|row| row.0).collect());
        inputs.push(Input { source, batch, offsets, records: records.len(), watermarks_ms });
    }
    Ok(inputs)
}

/// Feeds each input's `wanted` offsets, and gives the watermarks after them.
fn feed(
    engine: &mut Engine,
    script: &Script,
    inputs: &[Input],
    wanted: impl Fn(&Input) -> Range<usize>,
) -> Result<Vec<i64>> {
    let mut scans = Vec::new();
    for input in inputs {
        let Range { start, end } = wanted(input);
        let [start, end] =
            [start, end].map(|bound| input.offsets.partition_point(|offset| *offset < bound));
        // Backwards, since a lake's rows come in no order.
        let rows = UInt64Array::from_iter_values((start as u64..end as u64).rev());
        let batch = column::batch(take_arrays(input.batch.columns(), &rows, None)?, rows.len())?;
        engine.feed(input.source, |sinks| {
            sinks[0].accept(batch, &|row| format!("offset {}", input.offsets[end - 1 - row]))
        })?;
        scans.push((input.watermarks_ms[end], false));
    }
    Ok(script.plan.watermarks_ms(&scans))
}

/// The view's rows when `quarters` quarters of each table are history, and the rest arrives one by one.
fn answer(storage: &Storage, script: &Script, case: &Json, quarters: usize) -> Result<Vec<Json>> {
    let directory = tempfile::tempdir()?;
    let spill = Spill::new(directory.path(), storage.budget.clone()).saving_in(directory.path());
    let mut engine = Engine::new(&script.plan, spill.clone())?;
    let load = BulkLoad::new(storage, directory.path(), Vec::new());
    let (inputs, seam) =
        (inputs(&mut engine, script, case)?, |input: &Input| input.records * quarters / 4);
    let mut watermarks_ms = feed(&mut engine, script, &inputs, |input| 0..seam(input))?;
    let mut loading = Loading::default();
    loop {
        engine.advance_to(&watermarks_ms);
        if engine.load(&load, &mut loading, Round::of(Duration::ZERO), 0, &|_| Ok(()))? {
            break;
        }
        let saved = engine.save(&mut loading)?;
        engine = Engine::new(&script.plan, spill.clone())?;
        engine.restore(&saved)?;
    }
    let mut statistics = loading.statistics;
    let store = load.finish(&directory.path().join("state"))?;
    for live in 0..inputs.iter().map(|input| input.records - seam(input)).max().unwrap_or(0) {
        engine.rest_at(&watermarks_ms);
        watermarks_ms =
            feed(&mut engine, script, &inputs, |input| seam(input) + live..seam(input) + live + 1)?;
        engine.advance_to(&watermarks_ms);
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
    for quarters in 0..=4 {
        let actual = spell(&answer(storage, &script, case, quarters)?);
        if actual.len() != expected.len() {
            problems.push(format!(
                "with {quarters} quarters of history: {actual:?} should be {expected:?}"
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
    let wanted = std::env::var("CASES").unwrap_or_default();
    let paths = paths.filter(|path| path.to_string_lossy().contains(&wanted));
    let (mut passed, mut failures) = (0, Vec::new());
    for path in paths {
        let case: Json = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        match check(&storage, &case) {
            Ok(problems) if problems.is_empty() => passed += 1,
            Ok(problems) => {
                failures.push(format!("{}:\n  {}", case["name"], problems.join("\n  ")))
            }
            Err(error) => failures.push(format!("{}: {error}", case["name"])),
        }
    }
    assert!(
        failures.is_empty() && passed > 0,
        "{passed} passed, and these did not:\n{}",
        failures.join("\n")
    );
}
