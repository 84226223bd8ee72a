//! The arithmetic of TUMBLE, HOP and CUMULATE, in milliseconds.

use serde::{Deserialize, Serialize};

/// Windows end every `step`. A tumbling one has a `step` of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grid {
    pub step: i64,
    pub size: i64,
    pub offset: i64,
    pub is_cumulative: bool,
}

impl Grid {
    fn floor(&self, time: i64, unit: i64) -> i64 {
        time - (time - self.offset).rem_euclid(unit)
    }

    /// The first end of any window that lies after `time`.
    #[inline]
    pub fn end_after(&self, time: i64) -> i64 {
        let shift = if self.is_cumulative { 0 } else { self.size };
        self.floor(time - shift, self.step) + shift + self.step
    }

    /// The end of the last window that holds `time`. It is not after `time` if none does.
    #[inline]
    pub fn last_end(&self, time: i64) -> i64 {
        self.floor(time, if self.is_cumulative { self.size } else { self.step }) + self.size
    }

    #[inline]
    pub fn start(&self, end: i64) -> i64 {
        if self.is_cumulative { self.floor(end - 1, self.size) } else { end - self.size }
    }
}
