//! A sorted run: blocks of framed records, in memory or in a file, and a cursor over them.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::KeyRange;
use super::buffer::{Frame, prefix};
use crate::Result;

const BLOCK_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 256 << 10;

struct Block {
    first_key: Box<[u8]>,
    start: u64,
}

pub struct Run {
    file: Option<Arc<File>>,
    /// The whole run when it has no file.
    memory: Vec<u8>,
    blocks: Vec<Block>,
    end: u64,
    pub records: u64,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        self.blocks.first().map_or(0, |first| self.end - first.start)
    }

    pub fn sample_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.blocks.iter().map(|block| &*block.first_key)
    }
}

pub struct RunWriter {
    run: Run,
    next_block_at: u64,
}

impl RunWriter {
    /// Appends to `file`, or keeps the run in memory.
    pub fn new(file: Option<Arc<File>>) -> Result<Self> {
        let end = file.as_ref().map(|file| file.metadata()).transpose()?.map_or(0, |m| m.len());
        let run = Run { file, memory: Vec::new(), blocks: Vec::new(), end, records: 0 };
        Ok(Self { run, next_block_at: end })
    }

    #[inline]
    pub fn push(&mut self, framed: &[u8]) -> Result<()> {
        if self.run.end >= self.next_block_at {
            self.start_block(framed)?;
        }
        self.run.memory.extend_from_slice(framed);
        self.run.end += framed.len() as u64;
        self.run.records += 1;
        Ok(())
    }

    #[cold]
    fn start_block(&mut self, framed: &[u8]) -> Result<()> {
        let first_key = Frame::read(framed).record(framed).key.into();
        self.run.blocks.push(Block { first_key, start: self.run.end });
        self.next_block_at = self.run.end + BLOCK_BYTES as u64;
        if self.run.memory.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let run = &mut self.run;
        if let Some(file) = &run.file {
            file.write_all_at(&run.memory, run.end - run.memory.len() as u64)?;
            run.memory.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.flush()?;
        self.run.memory.shrink_to_fit();
        Ok(self.run)
    }
}

pub struct Cursor<'a> {
    run: &'a Run,
    next_block: usize,
    block: Cow<'a, [u8]>,
    at: usize,
    pub frame: Frame,
    /// The range's end, and the first block that may reach it.
    end: Option<(Vec<u8>, usize)>,
}

impl<'a> Cursor<'a> {
    /// Stands on the first record in `range`, if there is one.
    pub fn open(run: &'a Run, range: &KeyRange) -> Result<Option<Self>> {
        let last_block_before = |key: &[u8]| {
            run.blocks.partition_point(|block| *block.first_key < *key).saturating_sub(1)
        };
        let mut cursor = Self {
            run,
            next_block: last_block_before(&range.start),
            block: Cow::Borrowed(&[]),
            at: 0,
            frame: Frame::default(),
            end: range.end.as_ref().map(|end| (end.clone(), last_block_before(end))),
        };
        while cursor.advance()? {
            if *cursor.key() >= *range.start {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn framed(&self) -> &[u8] {
        &self.block[self.at..self.at + self.frame.value]
    }

    fn key(&self) -> &[u8] {
        self.frame.record(self.framed()).key
    }

    #[inline]
    pub fn sort_key(&self) -> &[u8] {
        &self.block[self.at + self.frame.header..self.at + self.frame.order]
    }

    /// The first 15 bytes of the sort key, then its length up to 16. Equal heads that end below 16
    /// are equal keys.
    #[inline]
    pub fn head(&self) -> u128 {
        let body = &self.block[self.at + self.frame.header..];
        let length = self.frame.order - self.frame.header;
        let low = if length > 8 { prefix(&body[8..], (length - 8).min(7)) } else { 0 };
        u128::from(prefix(body, length)) << 64 | u128::from(low) | length.min(16) as u128
    }

    /// Moves to the next record; false at the end of the range.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.at += self.frame.value;
        if self.at == self.block.len() && !self.load_block()? {
            return Ok(false);
        }
        self.frame = Frame::read(&self.block[self.at..]);
        Ok(match &self.end {
            Some((end, block)) if self.next_block > *block => *self.key() < **end,
            _ => true,
        })
    }

    #[cold]
    fn load_block(&mut self) -> Result<bool> {
        let Some(block) = self.run.blocks.get(self.next_block) else { return Ok(false) };
        self.next_block += 1;
        self.at = 0;
        let end = self.run.blocks.get(self.next_block).map_or(self.run.end, |next| next.start);
        match &self.run.file {
            Some(file) => {
                let buffer = self.block.to_mut();
                buffer.resize((end - block.start) as usize, 0);
                file.read_exact_at(buffer, block.start)?;
            }
            None => {
                self.block = Cow::Borrowed(&self.run.memory[block.start as usize..end as usize])
            }
        }
        Ok(true)
    }
}
