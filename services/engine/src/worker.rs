//! One thread's copy of the plan. It pushes batches through stateless steps until they reach the
//! sort of a keyed step, and applies keyed steps to ranges of sorted keys.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use thawline_core::codec::RowEncoder;
use thawline_core::json::show_key;
use thawline_core::sort::{Merge, Sorted, Spill};
use thawline_core::{Code, Result};
use thawline_expr::{Compiled, Zone};
use thawline_sql::plan::{Node, NodeId, Step};
use thawline_state::{Destination, KeyState};

use crate::changes::Changes;
use crate::clock::Clock;
use crate::operators::{self, Group, Operator, Shuffle};
use crate::output::Output;
use crate::read::Collector;
use crate::stateless::Stateless;
use crate::statistics::{Hottest, OperatorStatistics};

/// What all workers of a plan share.
pub struct Dataflow {
    pub nodes: Vec<Node>,
    pub zone: Zone,
    pub spill: Spill,
    /// For each node, the nodes that read it, and as which of their inputs.
    pub consumers: Vec<Vec<(NodeId, usize)>>,
    pub clocks: Vec<Arc<Clock>>,
    stateless: Vec<Stateless>,
    /// For each source that has one.
    watermarks: Vec<Option<Compiled>>,
}

impl Dataflow {
    pub fn new(nodes: Vec<Node>, zone: Zone, spill: Spill) -> Result<Arc<Self>> {
        let mut consumers = vec![Vec::new(); nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            node.inputs
                .iter()
                .enumerate()
                .for_each(|(side, input)| consumers[*input].push((id, side)));
        }
        let stateless =
            nodes.iter().map(|node| Stateless::new(&node.step, zone)).collect::<Result<_>>()?;
        let clocks = nodes
            .iter()
            .map(|node| Arc::new(Clock::new((node.step.clock() == Some(true)).then_some(zone))))
            .collect();
        let watermark = |node: &Node| match &node.step {
            Step::Source { watermark: Some(expr), .. } => Compiled::new(expr, zone).map(Some),
            _ => Ok(None),
        };
        let watermarks = nodes.iter().map(watermark).collect::<Result<_>>()?;
        Ok(Arc::new(Self { nodes, zone, spill, consumers, clocks, stateless, watermarks }))
    }
}

/// The circumstances of one pass over sorted keys.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub destination: Destination<'a>,
    pub now_ms: u64,
    /// Called now and then with the number of further records applied. An error stops the pass.
    pub report: &'a (dyn Fn(u64) -> Result<()> + Sync),
}

pub struct Worker {
    flow: Arc<Dataflow>,
    operators: Vec<Option<Box<dyn Operator>>>,
    shuffles: Vec<Option<Shuffle>>,
    /// Takes rows only to see whether they fail.
    understudy: Option<Box<Worker>>,
    /// For a reader's query: the node whose rows are the answer, and what gathers them.
    pub answer: Option<(NodeId, Collector)>,
}

impl Worker {
    pub fn new(flow: &Arc<Dataflow>) -> Self {
        let (operators, shuffles) = flow.nodes.iter().map(|_| (None, None)).unzip();
        Self { flow: flow.clone(), operators, shuffles, understudy: None, answer: None }
    }

    fn take_operator(&mut self, node: NodeId) -> Result<Box<dyn Operator>> {
        self.operators[node].take().map_or_else(|| operators::build(&self.flow, node), Ok)
    }

    pub fn shuffle(&mut self, node: NodeId) -> &mut Shuffle {
        self.shuffles[node].get_or_insert_with(|| {
            Shuffle::new(&self.flow.spill, operators::is_hashed(&self.flow.nodes[node].step))
        })
    }

    /// Sends a node's output to its consumers. If an expression fails, `describe` names the row.
    pub fn emit(
        &mut self,
        node: NodeId,
        changes: &Changes,
        describe: &dyn Fn(usize) -> String,
    ) -> Result<()> {
        let Err(error) = self.route(node, changes) else { return Ok(()) };
        if error.code != Code::BadRecord {
            return Err(error);
        }
        // The pass is lost anyway, so sending rows twice does no harm.
        (0..changes.rows()).try_for_each(|row| {
            self.route(node, &changes.row(row)).map_err(|error| error.context(describe(row)))
        })?;
        Err(error)
    }

    /// Fails as [`Self::emit`] would, and changes nothing.
    pub fn rehearse(&mut self, node: NodeId, changes: &Changes) -> Result<()> {
        let mut understudy = self.understudy.take().unwrap_or_else(|| Self::new(&self.flow).into());
        self.flow.watermarks[node]
            .iter()
            .try_for_each(|watermark| watermark.evaluate(&changes.batch).map(drop))?;
        understudy.route(node, changes).and_then(|()| understudy.seal())?;
        self.understudy = Some(understudy);
        Ok(())
    }

    /// The watermark that each of a source's rows gives rise to.
    pub fn watermarks(
        &self,
        source: NodeId,
        batch: &RecordBatch,
        describe: &dyn Fn(usize) -> String,
    ) -> Result<Int64Array> {
        let watermark = self.flow.watermarks[source].as_ref().expect("the source has a watermark");
        let alone = |row| {
            watermark.evaluate(&batch.slice(row, 1)).err().map(|error| error.context(describe(row)))
        };
        watermark
            .evaluate(batch)
            .map(|times| times.as_primitive().clone())
            .map_err(|error| (0..batch.num_rows()).find_map(alone).unwrap_or(error))
    }

    fn route(&mut self, node: NodeId, changes: &Changes) -> Result<()> {
        if changes.rows() == 0 {
            return Ok(());
        }
        if let Some((root, collector)) = &mut self.answer {
            collector.limits.check_time()?;
            if *root == node {
                collector.add(changes)?;
            }
        }
        let flow = self.flow.clone();
        for &(consumer, side) in &flow.consumers[node] {
            if flow.nodes[consumer].step.is_keyed() {
                let mut operator = self.take_operator(consumer)?;
                operator.shuffle(side, changes, self.shuffle(consumer))?;
                self.operators[consumer] = Some(operator);
            } else {
                flow.stateless[consumer]
                    .apply(changes, &mut |output| self.route(consumer, output))?;
            }
        }
        Ok(())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.shuffles.iter().flatten().map(Shuffle::bytes).sum()
    }

    /// Ends every open sort, so that no buffer waits in memory for a later stage. Each comes with its count
    /// of late rows.
    pub fn seal(&mut self) -> Result<Vec<(NodeId, u64, Sorted)>> {
        let mut sealed = Vec::new();
        for (node, (shuffle, operator)) in
            self.shuffles.iter_mut().zip(&mut self.operators).enumerate()
        {
            if let Some(mut shuffle) = shuffle.take() {
                operator.as_mut().map_or(Ok(()), |operator| operator.flush(&mut shuffle))?;
                sealed.push((node, shuffle.late_rows, shuffle.finish()?));
            }
        }
        Ok(sealed)
    }

    /// Applies a keyed node to each key that `merge` yields.
    pub fn reduce(&mut self, node: NodeId, merge: Merge, pass: Pass) -> Result<OperatorStatistics> {
        const REPORT_EVERY: u64 = 1 << 14;
        let flow = self.flow.clone();
        let is_hashed = operators::is_hashed(&flow.nodes[node].step);
        let mut operator = self.take_operator(node)?;
        let is_consumed = !flow.consumers[node].is_empty() || self.answer.is_some();
        let mut send = |changes: &Changes| {
            (pass.report)(0)?;
            self.emit(node, changes, &|row| describe_row(&flow.nodes[node], changes, row))
        };
        let mut output =
            Output::new(&flow.nodes[node].fields, is_consumed.then_some(&mut send as _));
        let mut state = KeyState::new(pass.destination, &flow.spill, node, is_hashed);
        let (mut group, mut hottest, mut reported) =
            (Group::new(merge, is_hashed, pass.now_ms), Hottest::default(), 0);
        let kinds = operators::key_kinds(&flow, node);
        while let Some(stored_key) = group.next_key() {
            state.begin(stored_key);
            if let Err(error) = operator.apply(&mut group, &mut state, &mut output) {
                let is_about_key = !output.failed_downstream
                    && matches!(error.code, Code::BadRecord | Code::LimitExceeded);
                return Err(if is_about_key {
                    error.context(format!("at the key {}", show_key(group.key(), &kinds)))
                } else {
                    error
                });
            }
            group.skip_rest()?;
            state.end()?;
            hottest.note(group.key(), group.changes);
            if group.records - reported >= REPORT_EVERY {
                (pass.report)(group.records - std::mem::replace(&mut reported, group.records))?;
            }
        }
        (pass.report)(group.records - reported)?;
        output.flush()?;
        let result_rows = output.net_rows;
        self.operators[node] = Some(operator);
        let hot_keys =
            if is_hashed { hottest.shown(|key| show_key(key, &kinds)) } else { Vec::new() };
        Ok(OperatorStatistics::new(state.finish()?, result_rows, group.late_rows, hot_keys))
    }
}

/// Names a row that was computed from state: by its key, or in full if it has none.
fn describe_row(node: &Node, changes: &Changes, row: usize) -> String {
    let key = node.unique_keys.first().filter(|key| !key.is_empty());
    let columns = key.cloned().unwrap_or_else(|| (0..node.fields.len()).collect());
    let fields = || columns.iter().map(|column| &node.fields[*column]);
    let names: Vec<_> = fields().map(|field| field.name.as_str()).collect();
    let values = show_key(
        RowEncoder::new(changes.columns(&columns)).encode(row, &mut Vec::new()),
        fields().map(|field| &field.ty.kind),
    );
    format!(
        "at the {} ({}) = {values}",
        if key.is_some() { "key" } else { "row" },
        names.join(", ")
    )
}
