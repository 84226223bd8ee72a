//! Turns the encoded rows that an operator emits into batches of bounded size.

use thawline_core::column::{self, Builder};
use thawline_core::{BATCH_BYTES, BATCH_ROWS, Field, Result};

use crate::changes::{Changes, Consumer};

pub trait Emit {
    /// The row is its `parts` one after another, each a run of encoded values.
    fn row(&mut self, parts: &[&[u8]], weight: i64) -> Result<()>;

    /// False if rows need not even be computed.
    fn is_heard(&self) -> bool {
        true
    }
}

pub struct Output<'a> {
    builders: Vec<Builder>,
    weights: Vec<i64>,
    bytes: usize,
    /// `None` when nothing consumes the rows.
    send: Option<Consumer<'a>>,
    /// The sum of the weights emitted.
    pub net_rows: i64,
    /// Whether an error came from further down the plan, and so is not about the current key.
    pub failed_downstream: bool,
}

impl<'a> Output<'a> {
    pub fn new(fields: &[Field], send: Option<Consumer<'a>>) -> Self {
        let builders = fields
            .iter()
            .filter(|_| send.is_some())
            .map(|field| Builder::new(&field.ty.kind))
            .collect();
        Self {
            builders,
            weights: Vec::new(),
            bytes: 0,
            send,
            net_rows: 0,
            failed_downstream: false,
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let Some(send) = self.send.as_mut().filter(|_| !self.weights.is_empty()) else {
            return Ok(());
        };
        let batch = column::batch(column::finish_all(&mut self.builders)?, self.weights.len())?;
        let weights =
            self.weights.iter().any(|weight| *weight != 1).then(|| self.weights.clone().into());
        self.weights.clear();
        self.bytes = 0;
        send(&Changes { batch, weights }).inspect_err(|_| self.failed_downstream = true)
    }
}

impl Emit for Output<'_> {
    fn row(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        self.net_rows = self.net_rows.wrapping_add(weight);
        if self.send.is_none() || weight == 0 {
            return Ok(());
        }
        let mut column = 0;
        for mut part in parts.iter().copied() {
            self.bytes += part.len();
            while !part.is_empty() {
                self.builders[column].push_encoded(&mut part);
                column += 1;
            }
        }
        self.weights.push(weight);
        if self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }
}
