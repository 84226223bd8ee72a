//! Carries sorted records to another machine, in blocks that need no sorting there.

use super::buffer::Frame;
use super::run::RunWriter;
use super::{KeyRange, Sorted, Spill};
use crate::Result;

const BLOCK_BYTES: usize = 512 << 10;

impl Sorted {
    /// Gives a range's records in order, a block at a time.
    pub fn export(
        &self,
        range: &KeyRange,
        mut send: impl FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (mut merge, mut block) = (self.merge(range)?, Vec::new());
        while let Some(framed) = merge.framed() {
            block.extend_from_slice(framed);
            merge.advance()?;
            if block.len() >= BLOCK_BYTES {
                send(std::mem::replace(&mut block, Vec::with_capacity(BLOCK_BYTES + (4 << 10))))?;
            }
        }
        if block.is_empty() { Ok(()) } else { send(block) }
    }
}

/// Takes exported blocks in any order. Those that follow one another become one run.
#[derive(Default)]
pub struct Import {
    sorted: Sorted,
    open: Option<RunWriter>,
    last_sort_key: Vec<u8>,
}

fn sort_key(framed: &[u8]) -> &[u8] {
    let frame = Frame::read(framed);
    &framed[frame.header..frame.order]
}

impl Import {
    pub fn add(&mut self, mut block: &[u8], spill: &Spill) -> Result<()> {
        let mut writer = match self.open.take() {
            Some(writer) if *self.last_sort_key <= *sort_key(block) => writer,
            Some(writer) => {
                let run = writer.finish()?;
                let file = run.file.clone();
                self.sorted.runs.push(run);
                RunWriter::new(file)?
            }
            None => RunWriter::new(Some(spill.file()?))?,
        };
        let mut last = block;
        while !block.is_empty() {
            (last, block) = block.split_at(Frame::read(block).value);
            writer.push(last)?;
        }
        (self.open, self.last_sort_key) = (Some(writer), sort_key(last).to_vec());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        self.sorted.runs.extend(self.open.map(RunWriter::finish).transpose()?);
        Ok(self.sorted)
    }
}
