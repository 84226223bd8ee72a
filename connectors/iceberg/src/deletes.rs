//! A snapshot's deletes. Each delete file is read once, and each row costs one probe for each set of
//! compared columns.

use std::collections::HashMap;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::Int64Type;
use iceberg::spec::{NestedField, PrimitiveType, Type};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use thawline_core::{Kind, Result, parallel};

use crate::file::{Batch, Reader};
use crate::keys::Keys;
use crate::listing::{Delete, FETCHERS, File, Partition};
use crate::storage::unreadable;
use crate::{Column, Lake, Request};

/// The field ids that the format reserves in a position delete file.
const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

#[derive(Default)]
pub struct Deletes {
    /// By data file.
    positions: HashMap<String, RoaringTreemap>,
    /// By partition, and then by column ids.
    keys: HashMap<Partition, HashMap<Vec<i32>, Keys>>,
}

/// The deletes that apply to one data file.
#[derive(Default)]
pub struct Sieve<'a> {
    positions: Option<&'a RoaringTreemap>,
    pub keys: Vec<&'a Keys>,
    sequence: i64,
}

impl Deletes {
    pub fn load(lake: &Lake) -> Result<Self> {
        let all = Mutex::new(Self::default());
        let sequences: HashMap<_, _> =
            lake.files.data.iter().map(|file| (&*file.location, file.sequence)).collect();
        let applies = |path: &str, file: &File| {
            sequences.get(path).is_some_and(|sequence| *sequence <= file.sequence)
        };
        parallel::run_tasks(
            &mut [(); FETCHERS],
            lake.files.deletes.iter(),
            |(), (file, delete)| match delete {
                Delete::Vector(path, _) if !applies(path, file) => Ok(()),
                Delete::Vector(path, place) => {
                    let blob =
                        lake.storage.ranges(&file.location, std::slice::from_ref(place))?.remove(0);
                    let rows = read_vector(&blob).ok_or_else(|| {
                        unreadable(&file.location, "a deletion vector is damaged")
                    })?;
                    *all.lock().positions.entry(path.clone()).or_default() |= rows;
                    Ok(())
                }
                Delete::Positions => Self::read(lake, file, position_columns()?, |batch| {
                    let columns = batch.convert_all(batch.columns)?;
                    let (paths, rows) =
                        (columns[0].as_string::<i32>(), columns[1].as_primitive::<Int64Type>());
                    let (mut all, mut first) = (all.lock(), 0);
                    while first < batch.rows() {
                        let path = paths.value(first);
                        let end = (first..batch.rows())
                            .find(|row| paths.value(*row) != path)
                            .unwrap_or(batch.rows());
                        if applies(path, file) {
                            let deleted = rows.values()[first..end].iter().map(|row| *row as u64);
                            all.positions.entry(path.to_owned()).or_default().extend(deleted);
                        }
                        first = end;
                    }
                    Ok(())
                }),
                Delete::Equality(ids) => {
                    let columns =
                        ids.iter().map(|id| lake.column_by_id(*id)).collect::<Result<Vec<_>>>()?;
                    Self::read(lake, file, columns.clone(), |batch| {
                        let (values, mut all) = (batch.convert_all(&columns)?, all.lock());
                        let keys =
                            all.keys.entry(file.partition.clone()).or_default().entry(ids.clone());
                        keys.or_insert_with(|| Keys::new(columns.clone())).add(
                            &values,
                            batch.rows(),
                            file.sequence,
                        );
                        Ok(())
                    })
                }
            },
        )?;
        let mut all = all.into_inner();
        all.keys.values_mut().flat_map(HashMap::values_mut).for_each(Keys::seal);
        Ok(all)
    }

    fn read(
        lake: &Lake,
        file: &File,
        columns: Vec<Column>,
        visit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let request = Request::new(columns);
        Reader::open(lake, file, None)?.read((0, 1), &request, (0, &Sieve::default()), visit)
    }

    pub fn sieve(&self, file: &File) -> Sieve<'_> {
        let scopes = [Some(&None), file.partition.is_some().then_some(&file.partition)];
        let keys =
            scopes.into_iter().filter_map(|scope| self.keys.get(scope?)).flat_map(HashMap::values);
        let keys = keys.filter(|keys| keys.last_sequence > file.sequence).collect();
        Sieve { positions: self.positions.get(&file.location), keys, sequence: file.sequence }
    }
}

impl Sieve<'_> {
    /// `first` is the position of the batch's first row in its file.
    pub fn apply(&self, batch: &mut Batch, first: u64) -> Result<()> {
        if self.positions.is_none() && self.keys.is_empty() {
            return Ok(());
        }
        let mut kept = vec![true; batch.rows()];
        if let Some(mut positions) = self.positions.map(RoaringTreemap::iter) {
            positions.advance_to(first);
            let rows = positions.map(|position| (position - first) as usize);
            rows.take_while(|row| *row < batch.rows()).for_each(|row| kept[row] = false);
        }
        for keys in &self.keys {
            keys.strike(&batch.convert_all(&keys.columns)?, self.sequence, &mut kept);
        }
        batch.retain(&BooleanArray::from(kept))
    }
}

fn position_columns() -> Result<Vec<Column>> {
    let column = |id, name, from, kind: Kind| {
        Column::new(
            &[&NestedField::required(id, name, Type::Primitive(from)).into()],
            &kind.not_null(),
        )
    };
    Ok(vec![
        column(PATH_ID, "file_path", PrimitiveType::String, Kind::STRING)?,
        column(POSITION_ID, "pos", PrimitiveType::Long, Kind::BigInt)?,
    ])
}

/// A length, then the magic and a portable bitmap, then their CRC-32.
fn read_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (body, checksum) = blob.get(4..)?.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(body);
    let bitmap =
        body.strip_prefix(&VECTOR_MAGIC).filter(|_| crc.sum() == u32::from_be_bytes(*checksum))?;
    RoaringTreemap::deserialize_from(bitmap).ok()
}
