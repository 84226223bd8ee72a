//! One snapshot of a table: its schema and its files.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use iceberg::spec::{
    DataFileFormat, MappedField, NameMapping, NestedFieldRef, PrimitiveType, SchemaRef, Transform,
};
use iceberg::table::Table;
use thawline_core::table::ColumnRange;
use thawline_core::{Result, Type, bail, error, parallel};

use crate::convert::Matcher;
use crate::{Batch, Column, TableName, file, shape};

/// What to read of each file.
pub struct Request {
    pub columns: Vec<Column>,
    /// How many of the first columns are read even from row groups that `wanted` rules out.
    pub essential: usize,
    /// As in a scan, but over `columns`.
    pub wanted: Vec<Vec<ColumnRange>>,
}

pub struct Lake {
    pub name: TableName,
    /// `None` for a table that has never been written to.
    pub snapshot: Option<i64>,
    pub rows: u64,
    schema: SchemaRef,
    /// The size of each file by its path, so that one listed twice is read once.
    files: BTreeMap<String, u64>,
    matcher: Matcher,
}

impl Lake {
    /// `snapshot` is an id, a branch or a tag; without it, the current snapshot.
    pub fn open(name: &TableName, snapshot: Option<&str>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Self::list(name, &name.load().await?, snapshot).await })
    }

    async fn list(name: &TableName, table: &Table, wanted: Option<&str>) -> Result<Self> {
        let metadata = table.metadata();
        let snapshot = match wanted {
            None => metadata.current_snapshot(),
            Some(wanted) => Some(
                (wanted
                    .parse()
                    .ok()
                    .and_then(|id| metadata.snapshot_by_id(id))
                    .or(metadata.snapshot_for_ref(wanted)))
                .ok_or_else(|| {
                    error!(NotFound, "{name} has no snapshot, branch or tag `{wanted}`")
                })?,
            ),
        };
        let mut matcher = Matcher::default();
        let identities = metadata
            .partition_specs_iter()
            .flat_map(|spec| spec.fields())
            .filter(|field| field.transform == Transform::Identity);
        matcher.partition_sources = identities.map(|field| field.source_id).collect();
        let mut lake = Self {
            name: name.clone(),
            snapshot: snapshot.map(|snapshot| snapshot.snapshot_id()),
            rows: 0,
            // Field ids never change, so today's names serve for any snapshot.
            schema: metadata.current_schema().clone(),
            files: BTreeMap::new(),
            matcher,
        };
        let Some(snapshot) = lake.snapshot else { return Ok(lake) };
        let unreadable = |cause| name.unreadable(&cause);
        let mut tasks = table
            .scan()
            .snapshot_id(snapshot)
            .select_empty()
            .build()
            .map_err(unreadable)?
            .plan_files()
            .await
            .map_err(unreadable)?;
        while let Some(task) = tasks.try_next().await.map_err(unreadable)? {
            let location = task.data_file_path();
            let problem = match file::local_path(location) {
                _ if task.data_file_format() != DataFileFormat::Parquet => {
                    format!("is {}, not Parquet", task.data_file_format())
                }
                _ if !task.deletes().is_empty() => "has delete files".to_owned(),
                _ if task.key_metadata().is_some() => "is encrypted".to_owned(),
                None => "is not on the local file system".to_owned(),
                Some(path) => {
                    if lake.files.insert(path.to_owned(), task.file_size_in_bytes()).is_none() {
                        lake.rows += task.record_count().unwrap_or(0);
                    }
                    lake.learn_names(task.name_mapping().map(|mapping| &**mapping));
                    continue;
                }
            };
            bail!(
                Unsupported,
                "the data file {location} of {name} {problem}, which is not supported"
            );
        }
        Ok(lake)
    }

    fn learn_names(&mut self, mapping: Option<&NameMapping>) {
        let mut pending: Vec<&MappedField> = mapping
            .filter(|_| self.matcher.mapped_names.is_empty())
            .into_iter()
            .flat_map(NameMapping::fields)
            .collect();
        while let Some(field) = pending.pop() {
            self.matcher
                .mapped_names
                .extend(field.field_id().map(|id| (id, field.names().to_vec())));
            pending.extend(field.fields().iter().map(|field| &**field));
        }
    }

    fn fields(&self) -> &[NestedFieldRef] {
        self.schema.as_struct().fields()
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

    /// Reads every file, sharing them among `workers`. Batches come in no order.
    pub fn read<W: Send>(
        &self,
        request: &Request,
        workers: &mut [W],
        visit: impl Fn(&mut W, Batch) -> Result<()> + Sync,
    ) -> Result<()> {
        // A file is split by row group when it would otherwise leave the other workers idle.
        let share_bytes =
            (self.files.values().sum::<u64>() / (8 * workers.len() as u64)).max(1 << 20);
        let shares = self.files.iter().flat_map(|(path, bytes)| {
            let shares = (bytes / share_bytes).max(1) as usize;
            (0..shares).map(move |share| (path, (share, shares)))
        });
        parallel::run_tasks(
            workers,
            shares.collect::<Vec<_>>().into_iter(),
            |worker, (path, share)| {
                file::read(path, share, request, &self.matcher, |batch| visit(worker, batch))
            },
        )
    }
}
