//! Decides whether a live epoch reads a key's whole state at once.
//!
//! One short scan is cheaper than several lookups, above all for a key that has no state yet. It is
//! wasted on a key that is large or that is read only once, so the keys before are the guide.

use std::cell::Cell;

/// A key with more is read piece by piece.
pub const MOST_ENTRIES: usize = 48;
pub const MOST_BYTES: usize = 32 << 10;
/// What a scan costs, in lookups.
pub const SCAN_COST: u32 = 2;

#[derive(Default)]
pub struct Preload {
    credit: i32,
    /// What the current key's reads cost, or would have.
    cost: Cell<u32>,
}

impl Preload {
    #[inline]
    pub fn count(&self, cost: u32) {
        self.cost.set(self.cost.get().saturating_add(cost));
    }

    /// Call it once for each key.
    pub fn is_likely_to_pay(&mut self) -> bool {
        self.credit =
            (self.credit + if self.cost.take() > SCAN_COST { 1 } else { -1 }).clamp(-8, 16);
        self.credit > 0
    }

    pub fn note_waste(&mut self) {
        self.credit -= 4;
    }
}
