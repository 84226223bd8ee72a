use rand::prelude::*;

use super::*;
use crate::Value;

#[test]
fn ranges_of_spilled_runs_give_every_record_in_order() {
    for (seed, count, per_sorter) in [(1, 0, 1), (2, 50, 9), (3, 40_000, 15_000), (4, 3_000, 10)] {
        let mut random = StdRng::seed_from_u64(seed);
        let mut bytes = |longest| -> Vec<u8> {
            let length = random.random_range(0..longest);
            (0..length).map(|_| u8::from(random.random_bool(0.02))).collect()
        };
        let mut records: Vec<_> = (0..count)
            .map(|i| (Value::from(bytes(12)).encoded(), bytes(if i % 9 == 0 { 400 } else { 9 })))
            .collect();
        let directory = tempfile::tempdir().unwrap();
        let spill = Spill::new(directory.path(), Budget::new(0)).saving_in(directory.path());
        let mut sorted = Sorted::default();
        for records in records.chunks(per_sorter) {
            let mut sorter = Sorter::new(&spill);
            for (key, order) in records {
                sorter.push(Record { key, order, value: order }).unwrap();
            }
            sorted.absorb(sorter.finish().unwrap());
        }
        // Every round is as short as can be, and a new process takes over after it.
        loop {
            let is_done = sorted.limit_fan_in(&spill, Round::of(Default::default())).unwrap();
            let saved = sorted.save(&spill).unwrap();
            SavedSort::remove_others([&saved], &spill).unwrap();
            sorted = saved.open(&spill).unwrap();
            if is_done {
                break;
            }
        }
        // Then it moves to another machine, whose blocks arrive in any order.
        let (mut blocks, mut import) = (Vec::new(), Import::default());
        for range in KeyRange::between(sorted.cuts(5)) {
            let send = |block| {
                blocks.push(block);
                Ok(())
            };
            sorted.export(&range, send).unwrap();
        }
        blocks.shuffle(&mut random);
        blocks.iter().for_each(|block| import.add(block, &spill).unwrap());
        let sorted = import.finish().unwrap();
        let mut merged: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
        for range in KeyRange::between(sorted.cuts(7)) {
            let mut merge = sorted.merge(&range).unwrap();
            if let (Some(first), Some(last)) = (merge.peek(), merged.last()) {
                assert_ne!(first.key, last.0, "a key was split between ranges");
            }
            while let Some(record) = merge.peek() {
                assert_eq!(record.order, record.value);
                merged.push((record.key.to_vec(), record.order.to_vec()));
                merge.advance().unwrap();
            }
        }
        records.sort();
        assert!(merged == records, "seed {seed}");
    }
}
