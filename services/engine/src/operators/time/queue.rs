//! Entries of one key that leave in the order in which they came.

use thawline_core::{Result, codec};
use thawline_state::KeyState;

use super::QUEUE;
use crate::operators::replace;

/// Its owner stores the two numbers.
#[derive(Default)]
pub struct Queue {
    pub first: i64,
    pub end: i64,
    sub: Vec<u8>,
}

impl Queue {
    fn sub(&mut self, number: i64) -> &[u8] {
        replace(&mut self.sub, &[QUEUE]);
        codec::write_int(number, &mut self.sub);
        &self.sub
    }

    pub fn push(&mut self, entry: &[u8], state: &mut KeyState) -> Result<()> {
        self.end += 1;
        let sub = self.sub(self.end - 1);
        state.assume(sub, None);
        state.set(sub, Some(entry))
    }

    pub fn get<'a>(&mut self, number: i64, state: &'a mut KeyState) -> Result<Option<&'a [u8]>> {
        if (self.first..self.end).contains(&number) {
            state.get(self.sub(number))
        } else {
            Ok(None)
        }
    }

    /// Removes the entries before `number`.
    pub fn drop_before(&mut self, number: i64, state: &mut KeyState) -> Result<()> {
        while self.first < number {
            state.set(self.sub(self.first), None)?;
            self.first += 1;
        }
        Ok(())
    }
}
