//! Gives each row its partition's watermark as of the record before it.
//!
//! Batches are decoded side by side, so each waits here for the one before it.

use arrow::array::{Array, Int64Array};
use parking_lot::{Condvar, Mutex, MutexGuard};
use thawline_core::table::NO_WATERMARK;

use crate::assemble::Placed;
use crate::{Outlier, Standing};

/// Further than any time zone or skewed clock.
const ABSURD_MS: i64 = 2 * thawline_core::time::MILLIS_PER_DAY;

#[derive(Default)]
struct State {
    turn: usize,
    watermarks_ms: Vec<Option<i64>>,
    outlier: Option<Outlier>,
}

pub struct Clock {
    state: Mutex<State>,
    turned: Condvar,
}

/// A place in the queue. Dropping it lets the next one through.
pub struct Turn<'a> {
    clock: &'a Clock,
    number: usize,
}

impl Clock {
    pub fn new(standing: &Standing) -> Self {
        let watermarks_ms = standing.partitions.iter().map(|each| each.watermark_ms).collect();
        let state = State { turn: 0, watermarks_ms, outlier: standing.outlier };
        Self { state: state.into(), turned: Condvar::new() }
    }

    /// Turns are numbered from 0, with none left out.
    pub fn turn(&self, number: usize) -> Turn<'_> {
        Turn { clock: self, number }
    }

    /// `raised` is the watermark that each row gives rise to. Rows come in their partition's order.
    pub fn stamp(&self, turn: Option<&Turn>, placed: &Placed, raised: &Int64Array) -> Int64Array {
        let mut state = turn.map_or_else(|| self.state.lock(), Turn::wait);
        let State { watermarks_ms, outlier, .. } = &mut *state;
        let stamp = |row: usize| {
            let partition = placed.partitions.value(row) as usize;
            if watermarks_ms.len() <= partition {
                watermarks_ms.resize(partition + 1, None);
            }
            let before = watermarks_ms[partition];
            let own = raised.is_valid(row).then(|| raised.value(row));
            if let Some(own) = own.filter(|_| own > before) {
                watermarks_ms[partition] = Some(own);
                let timestamp_ms = placed.timestamps_ms.values().get(row).copied().unwrap_or(0);
                let ahead_ms = own - timestamp_ms;
                if timestamp_ms > 0 && ahead_ms > outlier.map_or(ABSURD_MS, |known| known.ahead_ms)
                {
                    let (partition, offset) = (partition as i64, placed.offsets.value(row));
                    *outlier = Some(Outlier { partition, offset, ahead_ms });
                }
            }
            before.unwrap_or(NO_WATERMARK)
        };
        Int64Array::from_iter_values((0..raised.len()).map(stamp))
    }

    pub fn finish(self, standing: &mut Standing) {
        let State { watermarks_ms, outlier, .. } = self.state.into_inner();
        for (partition, watermark_ms) in watermarks_ms.into_iter().enumerate() {
            standing.partition(partition).watermark_ms = watermark_ms;
        }
        standing.outlier = outlier;
    }
}

impl<'a> Turn<'a> {
    fn wait(&self) -> MutexGuard<'a, State> {
        let mut state = self.clock.state.lock();
        self.clock.turned.wait_while(&mut state, |state| state.turn != self.number);
        state
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.wait().turn += 1;
        self.clock.turned.notify_all();
    }
}
