//! Sorts records of bytes in bounded memory.
//!
//! Each worker fills a [`Sorter`], which turns every full buffer into a sorted run in a temporary
//! file. [`Sorted`] gathers the runs of all workers, cuts the key space into ranges, and merges
//! each range on its own. A sort can be saved, for a later process to go on with.

mod buffer;
mod file;
mod merge;
mod run;
mod saved;
#[cfg(test)]
mod tests;
mod transfer;

use std::path::Path;
use std::sync::Arc;

use buffer::Buffer;
use file::RunFile;
pub use merge::Merge;
use run::{Run, RunWriter};
pub use saved::SavedSort;
pub use transfer::Import;

use crate::Result;
use crate::memory::{Budget, Share};
use crate::parallel::Round;

/// Merging more runs at once would cost more in read buffers than a worker's share of memory.
const MAX_FAN_IN: usize = 256;
/// A small buffer sorts in the processor's cache. It grows with the runs, so that those stay few.
const FIRST_BUFFER_BYTES: usize = 4 << 20;
/// A last run up to this size stays in memory, so small jobs and live epochs touch no file.
const RESIDENT_RUN_BYTES: usize = 2 << 20;

/// Sorted by `key`, then `order`. No key may be a prefix of another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub order: &'a [u8],
    pub value: &'a [u8],
}

/// Where work that outgrows its share of memory goes.
#[derive(Clone)]
pub struct Spill {
    pub directory: Arc<Path>,
    pub budget: Budget,
    /// Only sorts that may be saved name their files. Others leave nothing behind in a crash.
    names_files: bool,
}

impl Spill {
    pub fn new(directory: &Path, budget: Budget) -> Self {
        Self { directory: directory.into(), budget, names_files: false }
    }

    /// For sorts that may be saved, in a directory that belongs to their owner.
    pub fn saving_in(&self, directory: &Path) -> Self {
        Self { names_files: true, ..Self::new(directory, self.budget.clone()) }
    }

    pub fn unsaved(&self) -> Self {
        Self { names_files: false, ..self.clone() }
    }

    fn file(&self) -> Result<Arc<RunFile>> {
        RunFile::create(&self.directory, self.names_files).map(Arc::new)
    }
}

pub struct Sorter {
    spill: Spill,
    share: Share,
    buffer: Buffer,
    /// When to look at the share again, which changes as other buffers open and close.
    check_at_bytes: usize,
    file: Option<Arc<RunFile>>,
    runs: Vec<Run>,
}

impl Sorter {
    pub fn new(spill: &Spill) -> Self {
        let (spill, share) = (spill.clone(), spill.budget.open_buffer());
        Self {
            spill,
            share,
            buffer: Buffer::default(),
            check_at_bytes: 0,
            file: None,
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        let append = |bytes| move |out: &mut Vec<u8>| out.extend_from_slice(bytes);
        self.push_with(append(record.key), append(record.order), append(record.value))
    }

    /// Lets the caller write each part in place, which spares a copy.
    #[inline]
    pub fn push_with(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>),
        order: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        self.buffer.push(key, order, value);
        if self.buffer.bytes() < self.check_at_bytes { Ok(()) } else { self.spill_if_full() }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.bytes()
    }

    #[cold]
    fn spill_if_full(&mut self) -> Result<()> {
        let limit = self.share.bytes().min(FIRST_BUFFER_BYTES + self.runs.len() * (512 << 10));
        if self.buffer.bytes() >= limit {
            self.write_run(true)?;
            self.buffer.shrink_to(limit);
        }
        self.check_at_bytes = self.buffer.bytes() + (64 << 10);
        Ok(())
    }

    fn write_run(&mut self, to_file: bool) -> Result<()> {
        if to_file && self.file.is_none() {
            self.file = Some(self.spill.file()?);
        }
        let mut writer = RunWriter::new(self.file.clone())?;
        self.buffer.drain_sorted(|framed| writer.push(framed))?;
        self.runs.push(writer.finish()?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        if self.buffer.bytes() > 0 {
            self.write_run(self.buffer.bytes() > RESIDENT_RUN_BYTES)?;
        }
        Ok(Sorted { runs: self.runs, merging: None })
    }
}

/// From `start` up to but not including `end`.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// The ranges before, between and after `cuts`. A key is never split.
    pub fn between(cuts: Vec<Vec<u8>>) -> Vec<Self> {
        let starts = std::iter::once(Vec::new()).chain(cuts.clone());
        let ends = cuts.into_iter().map(Some).chain([None]);
        starts.zip(ends).map(|(start, end)| Self { start, end }).collect()
    }
}

#[derive(Default)]
pub struct Sorted {
    runs: Vec<Run>,
    merging: Option<Merging<Run>>,
}

/// The first `count` runs, merged up to the key `from`.
#[derive(serde::Serialize, serde::Deserialize)]
struct Merging<R> {
    count: usize,
    from: Vec<u8>,
    output: R,
}

impl Sorted {
    pub fn absorb(&mut self, mut other: Self) {
        self.runs.append(&mut other.runs);
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(Run::bytes).sum()
    }

    pub fn records(&self) -> u64 {
        self.runs.iter().map(|run| run.records).sum()
    }

    /// Merges runs into longer ones until all can be read at once. False if the round ended first.
    pub fn limit_fan_in(&mut self, spill: &Spill, round: Round) -> Result<bool> {
        while self.runs.len() > MAX_FAN_IN {
            let Merging { count, from, output } = match self.merging.take() {
                Some(merging) => merging,
                None => Merging {
                    count: (self.runs.len() - MAX_FAN_IN + 1).min(MAX_FAN_IN),
                    from: Vec::new(),
                    output: Run { file: Some(spill.file()?), ..Run::default() },
                },
            };
            let mut writer = RunWriter::extend(output)?;
            let mut merge = Merge::new(&self.runs[..count], &KeyRange { start: from, end: None })?;
            let (mut records, mut last_key) = (0_u64, None::<Vec<u8>>);
            while let Some((framed, record)) = merge.framed().zip(merge.peek()) {
                if last_key.as_ref().is_some_and(|last| last != record.key) {
                    let from = record.key.to_vec();
                    self.merging = Some(Merging { count, from, output: writer.finish()? });
                    return Ok(false);
                }
                if records % 1024 == 0 && round.is_over() {
                    last_key = Some(record.key.to_vec());
                }
                writer.push(framed)?;
                merge.advance()?;
                records += 1;
            }
            self.runs.drain(..count);
            self.runs.push(writer.finish()?);
        }
        Ok(true)
    }

    /// Keys that divide the records into up to `count` parts of about equal size.
    pub fn cuts(&self, count: usize) -> Vec<Vec<u8>> {
        let mut samples: Vec<_> = self.runs.iter().flat_map(Run::sample_keys).collect();
        samples.sort_unstable();
        let count = count.min(samples.len());
        let mut cuts: Vec<_> =
            (1..count).map(|i| samples[i * samples.len() / count].to_vec()).collect();
        cuts.dedup();
        cuts
    }

    pub fn merge(&self, range: &KeyRange) -> Result<Merge<'_>> {
        Merge::new(&self.runs, range)
    }
}
