use std::collections::BTreeMap;

use rand::prelude::*;
use thawline_core::memory::Budget;
use thawline_core::sort::Spill;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Makes random changes to one key, and checks every read against a plain map.
fn exercise(state: &mut KeyState, key: u8, model: &mut Model, steps: usize, random: &mut StdRng) {
    let mut hashed = Vec::new();
    layout::write_hashed(&mut hashed, |out| out.push(key));
    state.begin(&hashed);
    for step in 0..steps {
        let [sub, other] =
            [(); 2].map(|()| random.random_range(0..4000_u16).to_be_bytes().to_vec());
        assert_eq!(state.get(&other).unwrap(), model.get(&other).map(Vec::as_slice));
        let value = random.random_bool(0.7).then(|| vec![step as u8; random.random_range(0..300)]);
        state.set(&sub, value.as_deref()).unwrap();
        model.remove(&sub);
        model.extend(value.map(|value| (sub.clone(), value)));
        if step % 50 == 0 && sub < other {
            let (reverse, mut page) = (random.random(), Page::default());
            state.read_range([&sub, &other], reverse, 20, &mut page).unwrap();
            let mut expected: Vec<_> =
                model.range(sub..other).map(|(sub, value)| (&sub[..], &value[..])).collect();
            if reverse {
                expected.reverse();
            }
            assert!(page.iter().eq(expected.into_iter().take(20)));
        }
    }
    let (mut scan, mut all) = (Scan::default(), Model::new());
    scan.under(&[]);
    while state.next_page(&mut scan, 7).unwrap() {
        all.extend(scan.page.iter().map(|(sub, value)| (sub.to_vec(), value.to_vec())));
    }
    assert!(all == *model);
    state.end().unwrap();
}

#[test]
fn a_key_reads_like_a_map_through_spills_bulk_load_and_epochs() {
    let directory = tempfile::tempdir().unwrap();
    let spill = Spill::new(directory.path(), Budget::new(1 << 20));
    let storage = Storage::new(Budget::new(64 << 20)).unwrap();
    let (mut random, mut model) = (StdRng::seed_from_u64(7), Model::new());

    let load = BulkLoad::new(&storage, directory.path(), Vec::new());
    let mut state = KeyState::new(Destination::Bulk(&load), &spill, 0, true);
    exercise(&mut state, 1, &mut model, 12_000, &mut random);
    state.wake_at(5).unwrap();
    let mut usage = state.finish().unwrap();
    let store = load.finish(&directory.path().join("store")).unwrap();

    for round in 0..4 {
        let epoch = Epoch::new(&store, usize::MAX);
        let mut woken = 0;
        let count = |_: &[u8]| {
            woken += 1;
            Ok(())
        };
        epoch.fire_timers(0, 0..round * 3, 10, count).unwrap();
        assert_eq!(woken, i32::from(round == 2));
        let mut state = KeyState::new(Destination::Epoch(&epoch), &spill, 0, true);
        exercise(&mut state, 1, &mut model, 1_000, &mut random);
        let change = state.finish().unwrap();
        usage = Usage { rows: usage.rows + change.rows, bytes: usage.bytes + change.bytes };
        epoch.commit().unwrap();
    }
    let bytes = model.iter().map(|(sub, value)| 7 + sub.len() + value.len()).sum::<usize>();
    assert_eq!(usage, Usage { rows: model.len() as i64, bytes: bytes as i64 });
}

#[test]
fn an_epoch_sees_the_same_state_however_close_together_its_keys_are() {
    let directory = tempfile::tempdir().unwrap();
    let spill = Spill::new(directory.path(), Budget::new(1 << 20));
    let store = Storage::new(Budget::new(64 << 20)).unwrap().open(directory.path()).unwrap();
    let (mut random, mut models) = (StdRng::seed_from_u64(3), vec![Model::new(); 5_000]);
    for share in [0.5, 1.0, 0.02, 0.9, 0.2, 1.0] {
        let epoch = Epoch::new(&store, usize::MAX);
        // A sweep must end with its node.
        for node in [0, 1] {
            let mut state = KeyState::new(Destination::Epoch(&epoch), &spill, node, true);
            for (key, model) in models.iter_mut().enumerate().filter(|(key, _)| key % 2 == node) {
                if !random.random_bool(share) {
                    continue;
                }
                state.begin(&(key as u32).to_be_bytes());
                let mut page = Page::default();
                assert!(state.read_range([&[], &[u8::MAX]], false, 999, &mut page).unwrap());
                assert!(page.iter().eq(model.iter().map(|(sub, value)| (&sub[..], &value[..]))));
                // Now and then a key grows large, or leaves many deleted entries behind.
                let (subs, keeps) = (if key % 401 == 0 { 200 } else { 2 }, random.random_bool(0.6));
                for sub in (0..subs).map(|sub| vec![sub]) {
                    let value = keeps.then(|| vec![random.random()]);
                    state.set(&sub, value.as_deref()).unwrap();
                    match value {
                        Some(value) => model.insert(sub, value),
                        None => model.remove(&sub),
                    };
                }
                state.end().unwrap();
            }
            state.finish().unwrap();
        }
        epoch.commit().unwrap();
    }
}
