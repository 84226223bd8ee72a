//! Entries of one key that leave in the order in which they came. One that leaves in the same epoch is
//! never stored.

use thawline_core::{Result, codec};
use thawline_state::{KeyState, Page};

use super::QUEUE;
use crate::operators::replace;

const MOST_RECENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    first: i64,
    end: i64,
    /// The last entries, which are not in the state yet. Some may have left.
    recent: Page,
    sub: Vec<u8>,
}

impl Queue {
    /// With what [`Self::save`] gave.
    pub fn begin(&mut self, [first, end]: [i64; 2]) {
        (self.first, self.end) = (first, end);
        self.recent.clear();
    }

    pub fn first(&self) -> i64 {
        self.first
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    fn first_recent(&self) -> i64 {
        self.end - self.recent.len() as i64
    }

    fn name(&mut self, number: i64) {
        replace(&mut self.sub, &[QUEUE]);
        codec::write_int(number, &mut self.sub);
    }

    pub fn push(&mut self, entry: &[u8], state: &mut KeyState) -> Result<()> {
        if self.recent.bytes() > MOST_RECENT_BYTES {
            self.save(state)?;
        }
        self.recent.push(&[], entry);
        self.end += 1;
        Ok(())
    }

    /// Counts an entry that nobody will read, in a queue that holds none.
    pub fn skip(&mut self) {
        self.begin([self.end + 1; 2]);
    }

    pub fn get<'a>(&'a mut self, number: i64, state: &'a mut KeyState) -> Result<Option<&'a [u8]>> {
        match usize::try_from(number - self.first_recent()) {
            _ if !(self.first..self.end).contains(&number) => Ok(None),
            Ok(index) => Ok(Some(self.recent.get(index).1)),
            Err(_) => {
                self.name(number);
                state.get(&self.sub)
            }
        }
    }

    /// Removes the entries before `number`.
    pub fn drop_before(&mut self, number: i64, state: &mut KeyState) -> Result<()> {
        for stored in self.first..number.min(self.first_recent()) {
            self.name(stored);
            state.set(&self.sub, None)?;
        }
        self.first = self.first.max(number);
        Ok(())
    }

    /// Gives the two numbers that its owner must store.
    pub fn save(&mut self, state: &mut KeyState) -> Result<[i64; 2]> {
        let first_recent = self.first_recent();
        for number in self.first.max(first_recent)..self.end {
            self.name(number);
            state.assume(&self.sub, None);
            state.set(&self.sub, Some(self.recent.get((number - first_recent) as usize).1))?;
        }
        self.recent.clear();
        Ok([self.first, self.end])
    }
}
