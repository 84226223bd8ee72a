//! Fetched records, copied into one allocation so that any thread can decode them, more than once.

#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub partition: usize,
    pub offset: i64,
    /// -1 when the record has none.
    pub timestamp_ms: i64,
    pub is_append_time: bool,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Names and values in turn, each behind its length. Empty unless the reader asked for them.
    pub packed_headers: &'a [u8],
}

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub(crate) fn pack(part: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(&part.map_or(-1, |bytes| bytes.len() as i32).to_le_bytes());
    out.extend_from_slice(part.unwrap_or_default());
}

fn unpack<'a>(packed: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = packed.split_first_chunk()?;
    *packed = rest;
    Some(
        usize::try_from(i32::from_le_bytes(*length))
            .ok()
            .and_then(|length| packed.split_off(..length)),
    )
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut packed = self.packed_headers;
        std::iter::from_fn(move || Some((unpack(&mut packed)??, unpack(&mut packed)?)))
    }

    /// As Flink spells it.
    pub fn timestamp_type(&self) -> &'static str {
        match self {
            Self { timestamp_ms: ..0, .. } => "NoTimestampType",
            Self { is_append_time: true, .. } => "LogAppendTime",
            _ => "CreateTime",
        }
    }
}

/// One growing buffer would be copied again and again, into memory that must first be cleared.
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Entry {
    partition: u32,
    is_append_time: bool,
    offset: i64,
    timestamp_ms: i64,
    chunk: u32,
    start: u32,
    header_bytes: u32,
    key_bytes: Option<u32>,
    value_bytes: Option<u32>,
}

#[derive(Default)]
pub struct Records {
    full: Vec<Vec<u8>>,
    full_bytes: usize,
    /// The chunk that is being filled.
    data: Vec<u8>,
    entries: Vec<Entry>,
}

impl Records {
    #[inline]
    pub fn push(&mut self, record: Record) {
        let Record { partition, offset, timestamp_ms, is_append_time, key, value, packed_headers } =
            record;
        let [key_bytes, value_bytes] =
            [key, value].map(|part| part.map(|bytes| bytes.len() as u32));
        if self.data.len() > CHUNK_BYTES - CHUNK_BYTES / 16 {
            self.full_bytes += self.data.len();
            self.full.push(std::mem::replace(&mut self.data, Vec::with_capacity(CHUNK_BYTES)));
        }
        let [partition, chunk, start, header_bytes] =
            [partition, self.full.len(), self.data.len(), packed_headers.len()]
                .map(|number| number as u32);
        self.entries.push(Entry {
            partition,
            is_append_time,
            offset,
            timestamp_ms,
            chunk,
            start,
            header_bytes,
            key_bytes,
            value_bytes,
        });
        let parts = [Some(packed_headers).filter(|packed| !packed.is_empty()), key, value];
        parts.into_iter().flatten().for_each(|bytes| self.data.extend_from_slice(bytes));
    }

    /// Lengthens the last record's value.
    pub fn extend_last(&mut self, more: &[u8]) {
        let last = self.entries.last_mut().expect("there is a record");
        *last.value_bytes.get_or_insert(0) += more.len() as u32;
        self.data.extend_from_slice(more);
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let Entry {
            partition,
            is_append_time,
            offset,
            timestamp_ms,
            chunk,
            start,
            header_bytes,
            key_bytes,
            value_bytes,
        } = self.entries[index];
        let mut rest = &self.full.get(chunk as usize).unwrap_or(&self.data)[start as usize..];
        let [headers, key, value] = [Some(header_bytes), key_bytes, value_bytes]
            .map(|bytes| rest.split_off(..bytes? as usize));
        let (partition, packed_headers) = (partition as usize, headers.unwrap_or_default());
        Record { partition, offset, timestamp_ms, is_append_time, key, value, packed_headers }
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.full_bytes + self.data.len() + size_of_val(&self.entries[..])
    }
}
