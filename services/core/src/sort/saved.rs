//! Describes a sort's files, so that a later process can go on with it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::{Extent, RunFile, SUFFIX};
use super::run::{Block, Run, RunWriter};
use super::{KeyRange, Merge, Merging, Sorted, Spill};
use crate::{Result, codec};

#[derive(Default, Serialize, Deserialize)]
pub struct SavedSort {
    runs: Vec<SavedRun>,
    merging: Option<Merging<SavedRun>>,
}

#[derive(Serialize, Deserialize)]
struct SavedRun {
    file: String,
    index: Extent,
    records: u64,
}

impl Run {
    fn save(&mut self, spill: &Spill) -> Result<SavedRun> {
        if self.file.is_none() {
            let mut writer = RunWriter::new(Some(spill.file()?))?;
            let mut merge = Merge::new(std::slice::from_ref(self), &KeyRange::default())?;
            while let Some(framed) = merge.framed() {
                writer.push(framed)?;
                merge.advance()?;
            }
            *self = writer.finish()?;
        }
        let file = self.file.as_ref().expect("the run was just written");
        let index = self.index.map_or_else(|| file.append(&list(&self.blocks)), Ok)?;
        self.index = Some(index);
        Ok(SavedRun { file: file.keep(), index, records: self.records })
    }
}

fn list(blocks: &[Block]) -> Vec<u8> {
    let mut index = Vec::new();
    for Block { first_key, extent } in blocks {
        codec::write_bytes(first_key, &mut index);
        for number in [extent.start, extent.length as u64, extent.checksum] {
            codec::write_int(number as i64, &mut index);
        }
    }
    index
}

impl SavedRun {
    fn open(&self, spill: &Spill, files: &mut HashMap<String, Arc<RunFile>>) -> Result<Run> {
        if !files.contains_key(&self.file) {
            let file = RunFile::inherit(spill.directory.join(&self.file))?;
            files.insert(self.file.clone(), Arc::new(file));
        }
        let (file, mut index, mut blocks) = (files[&self.file].clone(), Vec::new(), Vec::new());
        file.read(self.index, &mut index)?;
        let mut rest = &index[..];
        while !rest.is_empty() {
            let first_key = codec::read_bytes(&mut rest).into();
            let [start, length, checksum] = [(); 3].map(|()| codec::read_int(&mut rest) as u64);
            let extent = Extent { start, length: length as usize, checksum };
            blocks.push(Block { first_key, extent });
        }
        let (records, index) = (self.records, Some(self.index));
        Ok(Run { file: Some(file), memory: Vec::new(), blocks, records, index })
    }
}

impl<R> Merging<R> {
    fn with<T>(&self, output: T) -> Merging<T> {
        Merging { count: self.count, from: self.from.clone(), output }
    }
}

impl Sorted {
    /// Its files then stay until [`SavedSort::remove_others`] finds them unused.
    pub fn save(&mut self, spill: &Spill) -> Result<SavedSort> {
        let merging = (self.merging.as_mut())
            .map(|merging| merging.output.save(spill).map(|output| merging.with(output)));
        let runs = self.runs.iter_mut().map(|run| run.save(spill));
        Ok(SavedSort { runs: runs.collect::<Result<_>>()?, merging: merging.transpose()? })
    }
}

impl SavedSort {
    pub fn open(&self, spill: &Spill) -> Result<Sorted> {
        let mut files = HashMap::new();
        let merging = self.merging.as_ref().map(|merging| {
            merging.output.open(spill, &mut files).map(|output| merging.with(output))
        });
        let runs = self.runs.iter().map(|run| run.open(spill, &mut files));
        Ok(Sorted { runs: runs.collect::<Result<_>>()?, merging: merging.transpose()? })
    }

    /// Removes every file of runs but those of `kept`.
    pub fn remove_others<'a>(
        kept: impl IntoIterator<Item = &'a Self>,
        spill: &Spill,
    ) -> Result<()> {
        let runs = kept.into_iter().flat_map(|sort| {
            sort.runs.iter().chain(sort.merging.as_ref().map(|merging| &merging.output))
        });
        let kept: HashSet<_> = runs.map(|run| run.file.as_str()).collect();
        for entry in fs::read_dir(&spill.directory)? {
            let name = entry?.file_name();
            if name.to_str().is_some_and(|name| name.ends_with(SUFFIX) && !kept.contains(name)) {
                fs::remove_file(spill.directory.join(name))?;
            }
        }
        Ok(())
    }
}
