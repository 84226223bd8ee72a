//! The definitions of a node's jobs: in files, and in the object store if there is one.

use std::collections::BTreeMap;
use std::fs;

use parking_lot::Mutex;
use thawline_core::{Result, error};

use crate::definition::{Definition, Version, random_id};
use crate::shared::{Shared, Survey, transient};
use crate::stored::{self, Directories};

pub struct Registry {
    /// Lasts as long as the data directory.
    pub node_id: String,
    pub shared: Option<Shared>,
    directories: Directories,
    own: Mutex<BTreeMap<String, Definition>>,
    /// The shared definitions as last read. It is held while the store is asked, so that an older
    /// answer never follows a newer one.
    known: Mutex<BTreeMap<String, Definition>>,
}

impl Registry {
    pub fn open(directories: &Directories, shared: Option<Shared>) -> Result<Self> {
        let mut own = BTreeMap::new();
        for entry in fs::read_dir(&directories.definitions)? {
            let path = entry?.path();
            if let Some(name) =
                path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"))
            {
                own.insert(
                    name.to_owned(),
                    stored::decode_versioned(&fs::read(&path)?, path.display())?,
                );
            }
        }
        let id_file = directories.root.join("node");
        if shared.is_some() && !id_file.exists() {
            directories.replace(&id_file, random_id().as_bytes())?;
        }
        let node_id =
            shared.as_ref().map(|_| fs::read_to_string(id_file)).transpose()?.unwrap_or_default();
        Ok(Self {
            node_id,
            shared,
            directories: directories.clone(),
            own: own.into(),
            known: Mutex::default(),
        })
    }

    pub fn all(&self) -> BTreeMap<String, Definition> {
        self.own.lock().clone()
    }

    pub fn version(&self, name: &str, generation: &str) -> Option<Version> {
        self.own.lock().get(name)?.version(generation).cloned()
    }

    pub fn is_owner(&self, version: &Version) -> bool {
        self.shared.is_none() || version.owner.as_ref() == Some(&self.node_id)
    }

    /// Whether the store has been asked about the job since the process started.
    pub fn is_known(&self, name: &str) -> bool {
        self.known.lock().contains_key(name)
    }

    pub fn known(&self) -> BTreeMap<String, Definition> {
        self.known.lock().clone()
    }

    /// Changes this node's copy alone.
    pub fn edit_own(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Option<Definition>) -> Result<()>,
    ) -> Result<()> {
        let (mut own, path) = (self.own.lock(), self.directories.definition(name));
        let mut definition = own.get(name).cloned();
        edit(&mut definition)?;
        match definition {
            unchanged if unchanged.as_ref() == own.get(name) => {}
            Some(definition) => {
                self.directories.replace(&path, &stored::encode(&definition))?;
                own.insert(name.to_owned(), definition);
            }
            None => {
                fs::remove_file(path)?;
                own.remove(name);
                stored::sync_directory(&self.directories.definitions)?;
            }
        }
        Ok(())
    }

    /// Changes a job for every replica. `edit` may run again, also on its own outcome.
    pub fn edit(
        &self,
        name: &str,
        mut edit: impl FnMut(&mut Option<Definition>) -> Result<()>,
    ) -> Result<()> {
        let Some(shared) = &self.shared else { return self.edit_own(name, edit) };
        let mut known = self.known.lock();
        for _ in 0..100 {
            let (mut revision, stored) = shared.read(name).map_err(transient)?;
            // Only a tombstone deletes a job that has been shared. An empty store does not.
            let own =
                self.own.lock().get(name).filter(|own| revision == 0 || own.revision == 0).cloned();
            let has_state = |own: &Definition| {
                own.revision == 0 && self.directories.states.join(&own.current.generation).exists()
            };
            if let (Some(stored), Some(own)) = (&stored, &own)
                && has_state(own)
                && stored.version(&own.current.generation).is_none()
            {
                // The state may hold records that no other replica can read any longer.
                tracing::warn!(
                    job = name,
                    "the checkpoint store has another job of this name, so this server keeps its own to itself until that is deleted here"
                );
                self.edit_own(name, edit)?;
                match self.own.lock().contains_key(name) {
                    true => known.insert(name.to_owned(), stored.clone()),
                    false => known.remove(name),
                };
                return Ok(());
            }
            let mut own = own;
            own.iter_mut().for_each(|own| own.current.awaits_checkpoint |= has_state(own));
            let mut definition = stored.clone().or(own.clone());
            edit(&mut definition)?;
            if definition != stored || own.is_some() && stored.is_none() {
                revision = revision.max(own.map_or(0, |own| own.revision)) + 1;
                definition.iter_mut().for_each(|definition| definition.revision = revision);
                if !shared.write(name, revision, definition.as_ref()).map_err(transient)? {
                    continue;
                }
            }
            self.edit_own(name, |own| {
                *own = definition.clone().map(|shared| match own {
                    Some(own) => shared.seen_from(own),
                    None => shared,
                });
                Ok(())
            })?;
            match definition {
                Some(definition) => known.insert(name.to_owned(), definition),
                None => known.remove(name),
            };
            return Ok(());
        }
        Err(error!(Unavailable, "the definition of job `{name}` keeps changing"))
    }

    /// Does nothing if the version is gone.
    pub fn edit_version(
        &self,
        name: &str,
        generation: &str,
        mut edit: impl FnMut(&mut Version),
    ) -> Result<()> {
        self.edit(name, |definition| {
            definition
                .iter_mut()
                .filter_map(|definition| definition.version_mut(generation))
                .for_each(&mut edit);
            Ok(())
        })
    }

    /// Takes up other replicas' edits, and shares the jobs that the store lacks. One definition that
    /// cannot be read holds up no other.
    pub fn follow(&self, survey: &Survey) -> Result<()> {
        let (own, known) = (self.all(), self.known());
        let defined =
            survey.jobs.iter().filter(|(_, (_, is_deleted))| !is_deleted).map(|(name, _)| name);
        let names: std::collections::BTreeSet<_> = defined.chain(own.keys()).collect();
        let is_outdated = |name: &&String| {
            known
                .get(*name)
                .is_none_or(|known| survey.jobs.get(*name) != Some(&(known.revision, false)))
        };
        names
            .into_iter()
            .filter(is_outdated)
            .map(|name| self.edit(name, |_| Ok(())))
            .fold(Ok(()), Result::and)
    }
}
