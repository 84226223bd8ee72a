//! One page of rows, in each format that a reader can ask for.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use thawline_core::{Field, Result, codec, error, json};
use thawline_engine::read::{Bookmark, Rows};
use thawline_jobs::Published;
use utoipa::ToSchema;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Ndjson,
    Arrow,
}

impl Format {
    pub const MEDIA_TYPES: [(Self, &str); 3] = [
        (Self::Json, "application/json"),
        (Self::Ndjson, "application/x-ndjson"),
        (Self::Arrow, "application/vnd.apache.arrow.stream"),
    ];

    /// The first format that an `Accept` header names; otherwise JSON.
    pub fn accepted(accept: &str) -> Self {
        let known = |item: &str| {
            Self::MEDIA_TYPES.iter().find(|(_, name)| {
                item.split(';').next().is_some_and(|item| item.trim().eq_ignore_ascii_case(name))
            })
        };
        accept.split(',').find_map(known).map_or(Self::Json, |(format, _)| *format)
    }

    pub fn media_type(self) -> &'static str {
        Self::MEDIA_TYPES[self as usize].1
    }
}

/// The JSON answer to a read.
#[derive(Serialize, ToSchema)]
pub struct Answer<'a> {
    /// Written ahead of the other fields, straight from stored bytes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>, required)]
    rows: Vec<()>,
    /// Send it as the cursor, with the same read, for the next page.
    pub next_cursor: Option<&'a str>,
    /// Whether there may be more rows.
    pub truncated: bool,
    /// The epoch that was read. It can be waited for.
    pub position: &'a str,
    /// The time since the job last knew that it had applied all that Kafka held.
    pub staleness_ms: u64,
}

pub struct Page {
    pub format: Format,
    pub body: Vec<u8>,
    next_cursor: Option<String>,
    epoch: Arc<Published>,
    staleness_ms: u64,
}

impl Page {
    pub fn new(
        rows: &Rows,
        subject: Subject,
        fields: &[Field],
        format: Format,
        (epoch, staleness_ms): (Arc<Published>, u64),
    ) -> Result<Self> {
        let mut page = Self {
            format,
            body: Vec::new(),
            next_cursor: rows.next.as_ref().map(|next| write_cursor(next, subject)),
            epoch,
            staleness_ms,
        };
        let mut body = Vec::with_capacity(512);
        match format {
            Format::Arrow => body = crate::columnar::stream(rows, fields)?,
            Format::Ndjson => rows.iter().for_each(|row| {
                write_row(row, fields, &mut body);
                body.push(b'\n');
            }),
            Format::Json => {
                write_rows(rows, fields, &mut body);
                let rest = body.len();
                serde_json::to_writer(&mut body, &page.answer()).expect("a vector takes any JSON");
                body[rest] = b',';
            }
        }
        page.body = body;
        Ok(page)
    }

    pub fn answer(&self) -> Answer<'_> {
        let next_cursor = self.next_cursor.as_deref();
        Answer {
            rows: Vec::new(),
            next_cursor,
            truncated: next_cursor.is_some(),
            position: &self.epoch.position,
            staleness_ms: self.staleness_ms,
        }
    }
}

/// Writes `{"rows":[...]`, and leaves the object open.
pub fn write_rows(rows: &Rows, fields: &[Field], out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"rows\":[");
    for (index, row) in rows.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_row(row, fields, out);
    }
    out.push(b']');
}

pub fn write_row(row: &[u8], fields: &[Field], out: &mut Vec<u8>) {
    for (index, (value, field)) in codec::values(row).zip(fields).enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        serde_json::to_writer(&mut *out, &field.name).expect("a vector takes any JSON");
        out.push(b':');
        json::write_encoded(value, &field.ty.kind, out);
    }
    out.push(b'}');
}

/// Says what is being read, so that a cursor serves only the read that it came from.
pub type Subject<'a> = &'a dyn Fn() -> String;

/// It is no secret, and grants nothing.
fn checksum(body: &[u8], subject: Subject) -> [u8; 4] {
    *<sha2::Sha256 as sha2::Digest>::digest([body, subject().as_bytes()].concat())
        .first_chunk()
        .expect("a hash is longer")
}

fn write_cursor(bookmark: &Bookmark, subject: Subject) -> String {
    let body =
        [&bookmark.store.to_be_bytes()[..], &bookmark.copies_done.to_be_bytes(), &bookmark.key]
            .concat();
    BASE64_URL_SAFE_NO_PAD.encode([&checksum(&body, subject)[..], &body].concat())
}

pub fn read_cursor(cursor: &str, subject: Subject) -> Result<Bookmark> {
    let read = || {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
        let (_, body) =
            bytes.split_first_chunk().filter(|(sum, body)| **sum == checksum(body, subject))?;
        let (store, rest) = body.split_first_chunk()?;
        let (copies_done, key) = rest.split_first_chunk()?;
        Some(Bookmark {
            store: u16::from_be_bytes(*store),
            key: key.to_vec(),
            copies_done: u64::from_be_bytes(*copies_done),
        })
    };
    read().ok_or_else(|| {
        error!(BadRequest, "the cursor is not one that this read gave")
            .with_hint("Send `next_cursor` unchanged, with the same read.")
    })
}
