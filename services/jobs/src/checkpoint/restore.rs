//! Fills a job's state directory from the newest checkpoint that is whole.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use thawline_core::{Result, bail};
use thawline_objects::{Contents, Objects};

use super::{Checksums, Manifest, Shelf};
use crate::{Job, stored};

const HOLD_INTERVAL: Duration = Duration::from_secs(30);

/// False if there is none.
pub fn restore(job: &Job, objects: &Objects) -> Result<bool> {
    let shelf = Shelf::list(objects, &job.generation)?;
    // What an interrupted restore has fetched is kept.
    let staging = job.scratch_directory("restore");
    for &number in shelf.numbers.iter().rev() {
        if job.checkpoints.damaged.lock().contains(&number) {
            continue;
        }
        let hold = shelf.key("holds", &format!("{number}-{}", job.node.registry.node_id));
        objects.put(&hold, Vec::new())?;
        let fault = match shelf.manifest(number)? {
            Some(manifest) => {
                fetch(job, &shelf, &manifest, (&staging, &hold))?.map_or(Ok(manifest), Err)
            }
            None => Err("its manifest fails its checksum".to_owned()),
        };
        objects.delete(&hold)?;
        match fault {
            Ok(manifest) => {
                Checksums::save(&manifest.files, &staging)?;
                stored::sync_directory(&staging)?;
                job.adopt_state(&staging)?;
                job.checkpoints.note(&manifest, 0, None);
                tracing::info!(
                    job = job.name,
                    number,
                    bytes = manifest.bytes(),
                    "restored a checkpoint"
                );
                return Ok(true);
            }
            Err(fault) => {
                tracing::error!(job = job.name, "checkpoint {number} is damaged: {fault}");
                job.checkpoints.damaged.lock().push(number);
            }
        }
    }
    stored::remove_directory(&staging).map(|()| false)
}

/// Gives what is wrong with the checkpoint, if anything.
fn fetch(
    job: &Job,
    shelf: &Shelf,
    manifest: &Manifest,
    (staging, hold): (&Path, &str),
) -> Result<Option<String>> {
    // A listing is not one moment, so it may show a manifest and miss files that came just before.
    let shelf = Shelf::list(shelf.objects, &job.generation)?;
    if !shelf.numbers.contains(&manifest.number) {
        bail!(Unavailable, "checkpoint {} was just removed", manifest.number);
    }
    if let Some(file) =
        manifest.files.iter().find(|file| !shelf.is_sound(file) || file.name.contains('/'))
    {
        return Ok(Some(format!(
            "its file {} is missing, cut short or known to be wrong",
            file.name
        )));
    }
    fs::create_dir_all(staging)?;
    for entry in fs::read_dir(staging)? {
        let entry = entry?;
        if manifest.files.iter().all(|file| entry.file_name() != *file.name) {
            fs::remove_file(entry.path())?;
        }
    }
    job.gauge.lock().start_restoring(manifest.bytes());
    let held_at = std::cell::Cell::new(Instant::now());
    let report = |bytes| {
        job.gauge.lock().fetched(bytes);
        job.control.check_running()
    };
    for file in &manifest.files {
        if held_at.get().elapsed() > HOLD_INTERVAL {
            held_at.set(shelf.objects.put(hold, Vec::new()).map(|()| Instant::now())?);
        }
        let (path, expected) =
            (staging.join(&file.name), Contents { bytes: file.bytes, checksum: file.checksum });
        if !shelf.objects.download(&shelf.key("files", &file.object), expected, &path, &report)? {
            shelf.objects.put(&shelf.key("damaged", &file.object), Vec::new())?;
            return Ok(Some(format!("its file {} fails its checksum", file.name)));
        }
    }
    Ok(None)
}
