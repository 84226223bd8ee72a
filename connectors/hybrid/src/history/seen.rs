//! The positions that the lake has shown so far, at one bit each while a stretch is incomplete and
//! next to nothing once it is whole.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

const WORDS: usize = 32;
const STRETCH: i64 = 64 * WORDS as i64;
/// The slot of a stretch in which every offset has been seen.
const WHOLE: u32 = u32::MAX;
/// Interleaved partitions each keep their place in this many recent stretches.
const RECENT: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bits {
    words: [u64; WORDS],
    count: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct Seen {
    slots: HashMap<(i64, i64), u32>,
    bits: Vec<Bits>,
    free: Vec<u32>,
    recent: [((i64, i64), u32); RECENT],
}

#[derive(Serialize, Deserialize)]
struct Saved(Vec<((i64, i64), u32)>, Vec<Bits>, Vec<u32>);

impl From<Seen> for Saved {
    fn from(seen: Seen) -> Self {
        Self(seen.slots.into_iter().collect(), seen.bits, seen.free)
    }
}

impl From<Saved> for Seen {
    fn from(Saved(slots, bits, free): Saved) -> Self {
        Self { slots: slots.into_iter().collect(), bits, free, ..Self::default() }
    }
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            bits: Vec::new(),
            free: Vec::new(),
            recent: [((-1, -1), WHOLE); RECENT],
        }
    }
}

impl Seen {
    /// False if the position was there already. Neither number may be negative.
    #[inline]
    pub fn insert(&mut self, partition: i64, offset: i64) -> bool {
        let (stretch, recent) = ((partition, offset / STRETCH), partition as usize % RECENT);
        if self.recent[recent].0 != stretch {
            self.recent[recent] = (stretch, self.slot(stretch));
        }
        let slot = self.recent[recent].1;
        let Some(bits) = self.bits.get_mut(slot as usize) else { return false };
        let (word, bit) = (&mut bits.words[offset as usize / 64 % WORDS], 1 << (offset % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        bits.count += i64::from(is_new);
        if bits.count == STRETCH {
            self.free.push(slot);
            self.slots.insert(stretch, WHOLE);
            self.recent[recent].1 = WHOLE;
        }
        is_new
    }

    fn slot(&mut self, stretch: (i64, i64)) -> u32 {
        *self.slots.entry(stretch).or_insert_with(|| {
            let (slot, empty) = (
                self.free.pop().unwrap_or(self.bits.len() as u32),
                Bits { words: [0; WORDS], count: 0 },
            );
            match self.bits.get_mut(slot as usize) {
                Some(bits) => *bits = empty,
                None => self.bits.push(empty),
            }
            slot
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_new_exactly_once() {
        let (mut seen, mut model) = (Seen::default(), std::collections::HashSet::new());
        // The stride visits every offset several times, out of order, so that stretches fill.
        for step in 0..200_000_i64 {
            let position = (
                [0, 1, 256][step as usize % 3],
                step / 3 * 7 % (5 * STRETCH) + step / 120_000 * 4 * STRETCH,
            );
            assert_eq!(seen.insert(position.0, position.1), model.insert(position));
        }
        assert!(seen.bits.len() < seen.slots.len(), "whole stretches give their bits back");
    }
}
