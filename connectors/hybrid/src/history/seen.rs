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

type Words = [u64; WORDS];

fn ones(words: Words) -> u64 {
    words.into_iter().map(|word| u64::from(word.count_ones())).sum()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bits {
    words: Words,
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
            self.complete(stretch, slot);
        }
        is_new
    }

    fn complete(&mut self, stretch: (i64, i64), slot: u32) {
        self.free.push(slot);
        self.slots.insert(stretch, WHOLE);
        self.recent[stretch.0 as usize % RECENT] = (stretch, WHOLE);
    }

    fn stretches(&self) -> impl Iterator<Item = ((i64, i64), Words)> {
        self.slots.iter().map(|(stretch, slot)| {
            (*stretch, self.bits.get(*slot as usize).map_or([u64::MAX; WORDS], |bits| bits.words))
        })
    }

    /// Gives those of the offsets that were there already.
    fn insert_all(&mut self, stretch: (i64, i64), words: Words) -> Words {
        let slot = self.slot(stretch);
        let Some(bits) = self.bits.get_mut(slot as usize) else { return words };
        let known = std::array::from_fn(|at| bits.words[at] & words[at]);
        bits.words = std::array::from_fn(|at| bits.words[at] | words[at]);
        bits.count = ones(bits.words) as i64;
        if bits.count == STRETCH {
            self.complete(stretch, slot);
        }
        known
    }

    pub fn count(&self) -> u64 {
        self.stretches().map(|(_, words)| ones(words)).sum()
    }

    /// Adds the other's positions, and gives those that both had.
    pub fn absorb(&mut self, other: &Self) -> Self {
        let mut common = Self::default();
        for (stretch, words) in other.stretches() {
            let known = self.insert_all(stretch, words);
            if ones(known) > 0 {
                common.insert_all(stretch, known);
            }
        }
        common
    }

    /// Deals the partitions out among `count` sets.
    pub fn split(&self, count: usize) -> Vec<Self> {
        let mut parts = vec![Self::default(); count];
        for (stretch, words) in self.stretches() {
            parts[stretch.0 as usize % count].insert_all(stretch, words);
        }
        parts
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

    #[test]
    fn sets_that_are_split_and_joined_find_what_they_share() {
        let set = |offsets: std::ops::Range<i64>, step| {
            let mut seen = Seen::default();
            for offset in offsets.step_by(step) {
                (0..3).for_each(|partition| _ = seen.insert(partition, offset));
            }
            seen
        };
        let (mut all, thirds) = (set(0..2 * STRETCH + 4, 1), set(0..3 * STRETCH, 3).split(2));
        assert_eq!(thirds.iter().map(Seen::count).collect::<Vec<_>>(), [2 * 2048, 2048]);
        let mut shared = all.absorb(&thirds[1]);
        assert_eq!((shared.count(), all.count()), (1367, 3 * 4100 + 2048 - 1367));
        assert!(!shared.insert(1, 4098) && shared.insert(1, 4101) && shared.insert(0, 3));
    }
}
