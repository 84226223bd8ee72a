//! One snapshot of a table: its schema and its files.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use iceberg::spec::{MappedField, NameMapping, NestedFieldRef, PrimitiveType, Schema};
use thawline_core::parallel::{self, Portion, Round};
use thawline_core::table::ColumnRange;
use thawline_core::{Field, Result, Type, bail, error};

use crate::chunks::Chunks;
use crate::deletes::Deletes;
use crate::file::Reader;
use crate::listing::{self, FETCHERS, Listing};
use crate::metadata::TableMetadata;
use crate::storage::{Storage, local_path};
use crate::{Batch, Column, TableName, shape};

/// What to read of each file.
pub struct Request {
    pub columns: Vec<Column>,
    /// How many of the first columns are read even from row groups that `wanted` rules out.
    pub essential: usize,
    /// As in a scan, but over `columns`.
    pub wanted: Vec<Vec<ColumnRange>>,
    /// Of the files' parts.
    pub portion: Portion,
}

impl Request {
    /// For these columns of every row, and no others.
    pub fn new(columns: Vec<Column>) -> Self {
        Self { essential: columns.len(), columns, wanted: Vec::new(), portion: Portion::WHOLE }
    }
}

pub struct Lake {
    pub name: TableName,
    /// `None` for a table that has never been written to.
    pub snapshot: Option<i64>,
    /// Deleted ones included.
    pub rows: u64,
    /// Whether Kafka Connect's sink has written to it.
    pub is_from_connect: bool,
    /// The current one first. Field ids never change, so today's names serve for any snapshot.
    schemas: Vec<Schema>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) files: Listing,
    /// For files that were added without field ids: the names that each id has gone by.
    pub(crate) mapped_names: HashMap<i32, Vec<String>>,
    deletes: OnceLock<Deletes>,
}

fn mapped_names(table: &TableMetadata) -> Result<HashMap<i32, Vec<String>>> {
    let mapping = table
        .properties
        .get("schema.name-mapping.default")
        .map(|json| serde_json::from_str::<NameMapping>(json));
    let mapping = mapping
        .transpose()
        .map_err(|cause| error!(Storage, "the table's name mapping is malformed: {cause}"))?;
    let (mut pending, mut names): (Vec<&MappedField>, _) =
        (mapping.iter().flat_map(NameMapping::fields).collect(), HashMap::new());
    while let Some(field) = pending.pop() {
        names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
        pending.extend(field.fields().iter().map(|field| &**field));
    }
    Ok(names)
}

impl Lake {
    /// `wanted` is a snapshot's id, a branch or a tag; without it, the current snapshot.
    pub fn open(name: &TableName, wanted: Option<&str>) -> Result<Self> {
        let (storage, table) = Storage::open(name)?;
        let (schemas, snapshot) = (table.schemas(), table.snapshot(wanted));
        if schemas.is_empty() || !(1..=3).contains(&table.format_version) {
            bail!(
                Unsupported,
                "{name} has format version {}, and 1 to 3 are supported",
                table.format_version
            );
        }
        if let Some(wanted) = wanted.filter(|wanted| snapshot.is_none() && *wanted != "main") {
            bail!(NotFound, "{name} has no snapshot, branch or tag `{wanted}`");
        }
        let files = snapshot.map(|snapshot| listing::list(&storage, &table, snapshot)).transpose();
        if let (Err(_), Some(listed)) = (&files, snapshot)
            && Storage::open(name)?.1.snapshot(Some(&listed.snapshot_id.to_string())).is_none()
        {
            // It expired while its manifests were read.
            return Self::open(name, wanted);
        }
        let files = files.map_err(|error| error.context(format!("in {name}")))?.unwrap_or_default();
        Ok(Self {
            name: name.clone(),
            snapshot: snapshot.map(|snapshot| snapshot.snapshot_id),
            rows: files.data.iter().map(|file| file.rows).sum(),
            is_from_connect: table
                .snapshots
                .iter()
                .any(|each| each.summary.contains_key("kafka.connect.commit-id")),
            mapped_names: mapped_names(&table)?,
            storage: storage.into(),
            deletes: OnceLock::new(),
            schemas,
            files,
        })
    }

    fn fields(&self) -> &[NestedFieldRef] {
        self.schemas[0].as_struct().fields()
    }

    /// Each column with the type that holds its values, if there is one.
    pub fn columns(&self) -> Vec<Result<Field, String>> {
        let column = |field: &NestedFieldRef| {
            shape::natural(field)
                .map(|ty| Field::new(&field.name, ty))
                .ok_or_else(|| field.name.clone())
        };
        self.fields().iter().map(column).collect()
    }

    /// The columns that the table says identify a row.
    pub fn identifiers(&self) -> Vec<String> {
        let is_identifier = |field: &&NestedFieldRef| {
            self.schemas[0].identifier_field_ids().any(|id| id == field.id)
        };
        self.fields().iter().filter(is_identifier).map(|field| field.name.clone()).collect()
    }

    /// A dot in `path` reaches into a struct.
    pub fn has(&self, path: &str) -> bool {
        shape::follow(self.fields(), path).is_some()
    }

    fn primitive(&self, path: &str) -> Option<&PrimitiveType> {
        shape::follow(self.fields(), path)?.last()?.field_type.as_primitive_type()
    }

    pub fn is_integer(&self, path: &str) -> bool {
        matches!(self.primitive(path), Some(PrimitiveType::Int | PrimitiveType::Long))
    }

    pub fn is_boolean(&self, path: &str) -> bool {
        self.primitive(path) == Some(&PrimitiveType::Boolean)
    }

    /// Fails with `history_mismatch` if the column is missing or cannot be read as `ty`.
    pub fn column(&self, path: &str, ty: &Type) -> Result<Column> {
        let found =
            shape::follow(self.fields(), path).ok_or_else(|| shape::missing(self.fields(), path));
        found
            .and_then(|path| Column::new(&path, ty))
            .map_err(|error| error.context(format!("in {}", self.name)))
    }

    /// A column that has been dropped still decides which rows an equality delete meant.
    pub(crate) fn column_by_id(&self, id: i32) -> Result<Column> {
        let path =
            self.schemas.iter().find_map(|schema| shape::path_to(schema.as_struct().fields(), id));
        let typed = path.and_then(|path| Some((shape::natural(path.last()?)?, path)));
        let (ty, path) = typed.ok_or_else(|| {
            error!(
                Storage,
                "an equality delete of {} names field {id}, which no schema has", self.name
            )
        })?;
        Column::new(&path, &ty.or_null())
    }

    /// Reads the files in parts, from part `done` on, sharing them among `workers`. Batches come in
    /// no order. False if the round ended first.
    pub fn read<W: Send>(
        &self,
        request: &Request,
        workers: &mut [W],
        (round, done): (Round, &mut usize),
        visit: impl Fn(&mut W, Batch) -> Result<()> + Sync,
    ) -> Result<bool> {
        let files = &self.files.data;
        let deletes = match self.deletes.get() {
            Some(deletes) => deletes,
            None => Deletes::load(self).map(|loaded| self.deletes.get_or_init(|| loaded))?,
        };
        // A file is split by row group when it would otherwise leave the other workers idle.
        let share_bytes =
            (files.iter().map(|file| file.bytes).sum::<u64>() / 64).clamp(1 << 20, 32 << 20);
        let shares = files.iter().enumerate().flat_map(|(number, file)| {
            let shares = (file.bytes / share_bytes).max(1) as usize;
            (0..shares).map(move |share| (number, (share, shares)))
        });
        let parts: Vec<_> =
            shares.skip(request.portion.index).step_by(request.portion.count).collect();
        // Remote files are opened ahead, which hides the round trips of small ones.
        let mut upcoming = parts[*done..].iter().map(|(number, _)| {
            let (storage, location, bytes) =
                (self.storage.clone(), files[*number].location.clone(), files[*number].bytes);
            local_path(&location)
                .is_none()
                .then(|| std::thread::spawn(move || Chunks::open(&storage, &location, bytes)))
        });
        let mut opening: VecDeque<_> = upcoming.by_ref().take(2 * FETCHERS).collect();
        let tasks = round.take(&parts, done).map(|part| {
            opening.extend(upcoming.next());
            (part, opening.pop_front().flatten())
        });
        parallel::run_tasks(workers, tasks, |worker, (&(number, share), opening)| {
            let opened = opening.map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            let reader = Reader::open(self, &files[number], opened.transpose()?)?;
            reader.read(share, request, (number, &deletes.sieve(&files[number])), |batch| {
                visit(worker, batch)
            })
        })?;
        Ok(*done == parts.len())
    }
}
