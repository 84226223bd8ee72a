//! Stores a checkpoint, and removes what no kept one needs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;

use thawline_core::{Result, bail, error};
use thawline_objects::{Contents, Objects, checksum_of};
use thawline_state::layout;

use super::{Checksums, File, Manifest, Shelf, number_in};
use crate::definition::random_id;
use crate::shared::numbered;
use crate::{Job, Published};

/// A replica that restores renews its hold far more often.
const HOLD_MS: i64 = 600_000;

/// Gives the manifest, and how many bytes were uploaded.
pub fn write(job: &Job, objects: &Objects, published: &Published) -> Result<(Manifest, u64)> {
    let (node, mut uploaded_bytes) = (&job.node, 0);
    let scratch = tempfile::tempdir_in(&node.directories.scratch)?;
    let (fork, known) = (scratch.path().join("fork"), Checksums::load(&job.state_directory()));
    published.store.fork(&fork)?;
    let mut files = Vec::new();
    for entry in fs::read_dir(&fork)? {
        let (entry, object) = (entry?, String::new());
        let (name, size) =
            (entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len());
        let Contents { bytes, checksum } = match known.0.get(&name) {
            Some(&(bytes, checksum)) if bytes == size => Contents { bytes, checksum },
            _ => checksum_of(&entry.path())?,
        };
        files.push(File { name, object, bytes, checksum });
    }
    Checksums::save(&files, &job.state_directory())?;
    let (position, is_live) =
        (published.position.clone(), published.progress.fresh_at_ms.is_some());
    let mut manifest =
        Manifest { format: layout::FORMAT_VERSION, number: 0, position, is_live, files };

    for _ in 0..5 {
        let shelf = Shelf::list(objects, &job.generation)?;
        manifest.number = shelf.numbers.last().map_or(1, |newest| newest + 1);
        let mut stored = HashMap::new();
        for number in shelf.numbers.iter().rev().take(2) {
            let files = shelf.manifest(*number)?.into_iter().flat_map(|manifest| manifest.files);
            stored.extend(
                files
                    .filter(|file| shelf.is_sound(file))
                    .map(|file| ((file.bytes, file.checksum), file.object)),
            );
        }
        // An attempt that was cut short left its files under this same number.
        let mut attempt = job.checkpoints.attempt.lock();
        attempt.retain(|_, object| {
            number_in(object) == Some(manifest.number) && shelf.file_bytes.contains_key(object)
        });
        for file in &mut manifest.files {
            let contents = (file.bytes, file.checksum);
            file.object = match stored.get(&contents).or(attempt.get(&contents)) {
                Some(object) => object.clone(),
                None => {
                    let object = format!("{}-{}", manifest.number, random_id());
                    let keep_going = || job.control.check_running();
                    objects.upload(
                        &fork.join(&file.name),
                        &shelf.key("files", &object),
                        &keep_going,
                    )?;
                    uploaded_bytes += file.bytes;
                    attempt.insert(contents, object.clone());
                    object
                }
            };
        }
        let key = shelf.key("checkpoints", &numbered(manifest.number));
        if job.control.check_running().and_then(|()| objects.create(&key, manifest.encode()))? {
            let shelf = Shelf::list(objects, &job.generation)?;
            // The number may have been free only because retention had passed it.
            if shelf.numbers.last().is_some_and(|newest| *newest < manifest.number + 2) {
                remove_unused(&shelf, node.checkpoints_kept)
                    .map_err(|error| error.context("in retention"))?;
                return Ok((manifest, uploaded_bytes));
            }
            objects.delete(&key)?;
        }
    }
    bail!(Unavailable, "other replicas keep storing their checkpoints first")
}

fn remove_unused(shelf: &Shelf, kept_count: usize) -> Result<()> {
    if shelf.has_bootstrap {
        shelf.objects.delete_all(&format!("{}/bootstrap", shelf.root))?;
    }
    let newest = *shelf
        .numbers
        .last()
        .ok_or_else(|| error!(Unavailable, "the store lists no checkpoint"))?;
    let mut kept: BTreeSet<_> = shelf.numbers.iter().rev().take(kept_count).copied().collect();
    for (hold, age_ms) in &shelf.holds {
        match number_in(hold).filter(|number| *age_ms < HOLD_MS && shelf.numbers.contains(number)) {
            Some(number) => _ = kept.insert(number),
            None => shelf.objects.delete(&shelf.key("holds", hold))?,
        }
    }
    let mut used = HashSet::new();
    for number in &shelf.numbers {
        match kept.contains(number) {
            true => used.extend(
                shelf
                    .manifest(*number)?
                    .into_iter()
                    .flat_map(|kept| kept.files)
                    .map(|file| file.object),
            ),
            false => shelf.objects.delete(&shelf.key("checkpoints", &numbered(*number)))?,
        }
    }
    // Files with a higher number belong to a checkpoint that is still being written.
    let is_unused = |name: &&String| {
        number_in(name).is_some_and(|number| number <= newest) && !used.contains(*name)
    };
    let files = shelf.file_bytes.keys().filter(is_unused).map(|name| shelf.key("files", name));
    let marks = shelf.damaged.iter().filter(is_unused).map(|name| shelf.key("damaged", name));
    files.chain(marks).try_for_each(|key| shelf.objects.delete(&key))
}
