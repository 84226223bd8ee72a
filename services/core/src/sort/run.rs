//! A sorted run: blocks of framed records, in memory or in a file, and a cursor over them.

use std::borrow::Cow;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::KeyRange;
use super::buffer::{Frame, prefix};
use super::file::{Extent, RunFile};
use crate::{Result, codec};

const BLOCK_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 256 << 10;

pub struct Block {
    pub first_key: Box<[u8]>,
    pub extent: Extent,
}

#[derive(Default)]
pub struct Run {
    pub file: Option<Arc<RunFile>>,
    /// The whole run when it has no file.
    pub memory: Vec<u8>,
    pub blocks: Vec<Block>,
    pub records: u64,
    /// Where the file lists the blocks, once the run has been saved.
    pub index: Option<Extent>,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.extent.length as u64).sum()
    }

    pub fn sample_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.blocks.iter().map(|block| &*block.first_key)
    }
}

pub struct RunWriter {
    run: Run,
    /// Where in the file the bytes in memory belong.
    start: u64,
    /// Where in memory the open block begins.
    block_start: usize,
}

impl RunWriter {
    /// Appends to `file`, or keeps the run in memory.
    pub fn new(file: Option<Arc<RunFile>>) -> Result<Self> {
        Self::extend(Run { file, ..Run::default() })
    }

    pub fn extend(run: Run) -> Result<Self> {
        let start = run.file.as_ref().map_or(Ok(0), |file| file.length())?;
        Ok(Self { run: Run { index: None, ..run }, start, block_start: 0 })
    }

    #[inline]
    pub fn push(&mut self, framed: &[u8]) -> Result<()> {
        codec::append(framed, &mut self.run.memory);
        self.run.records += 1;
        if self.run.memory.len() - self.block_start < BLOCK_BYTES {
            return Ok(());
        }
        self.close_block(WRITE_BYTES)
    }

    #[cold]
    fn close_block(&mut self, write_at_bytes: usize) -> Result<()> {
        let Run { file, memory, blocks, .. } = &mut self.run;
        let block = &memory[self.block_start..];
        if !block.is_empty() {
            blocks.push(Block {
                first_key: Frame::read(block).record(block).key.into(),
                extent: Extent {
                    start: self.start + self.block_start as u64,
                    length: block.len(),
                    checksum: if file.is_some() { xxh3_64(block) } else { 0 },
                },
            });
        }
        if let Some(file) = file.as_ref().filter(|_| memory.len() >= write_at_bytes) {
            file.write(memory, self.start)?;
            self.start += memory.len() as u64;
            memory.clear();
        }
        self.block_start = memory.len();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.close_block(0)?;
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
        let Extent { start, length, .. } = block.extent;
        match &self.run.file {
            Some(file) => file.read(block.extent, self.block.to_mut())?,
            None => self.block = Cow::Borrowed(&self.run.memory[start as usize..][..length]),
        }
        Ok(true)
    }
}
