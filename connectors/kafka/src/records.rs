//! Fetched records, copied into one allocation so that any thread can decode them, more than once.

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: usize,
    pub offset: i64,
    /// -1 when the record has none.
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

struct Entry {
    partition: u32,
    offset: i64,
    timestamp_ms: i64,
    start: usize,
    key_bytes: Option<u32>,
    value_bytes: Option<u32>,
}

#[derive(Default)]
pub struct Records {
    data: Vec<u8>,
    entries: Vec<Entry>,
}

impl Records {
    #[inline]
    pub fn push(&mut self, Record { partition, offset, timestamp_ms, key, value }: Record) {
        let [key_bytes, value_bytes] =
            [key, value].map(|part| part.map(|bytes| bytes.len() as u32));
        self.entries.push(Entry {
            partition: partition as u32,
            offset,
            timestamp_ms,
            start: self.data.len(),
            key_bytes,
            value_bytes,
        });
        [key, value].into_iter().flatten().for_each(|bytes| self.data.extend_from_slice(bytes));
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let Entry { partition, offset, timestamp_ms, start, key_bytes, value_bytes } =
            self.entries[index];
        let part = |start: usize, bytes: Option<u32>| {
            bytes.map(|bytes| &self.data[start..][..bytes as usize])
        };
        let (key, value) =
            (part(start, key_bytes), part(start + key_bytes.unwrap_or(0) as usize, value_bytes));
        Record { partition: partition as usize, offset, timestamp_ms, key, value }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + size_of_val(&self.entries[..])
    }
}
