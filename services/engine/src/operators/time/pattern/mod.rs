//! `MATCH_RECOGNIZE`, by Flink's rules.
//!
//! Every row may start a match, and each partial match must take every row after its first. A complete
//! match waits while a partial one that started earlier is alive.

mod condition;
mod register;

use condition::Condition;
use register::Register;
use thawline_core::{Result, bail, codec, error};
use thawline_expr::Zone;
use thawline_sql::plan::time::{Pattern, Skip};
use thawline_state::KeyState;

use super::agenda::{Agenda, add_weights};
use super::{Arrival, HEAD, Input, Item, write_numbers};
use crate::changes::Changes;
use crate::operators::{Group, Operator, Shuffle};
use crate::output::Emit;

const MAX_MATCHES: usize = 10_000;
const NO_ROW: i64 = -1;

#[derive(Default)]
struct Match {
    /// The variable that took its last row, and how many that has taken.
    variable: usize,
    count: u64,
    /// Rows are numbered within their key.
    first_row: i64,
    first_ms: i64,
    /// The first row at which a later match may start, once this one is emitted.
    skip_to: i64,
    /// The registers, each behind its length.
    memory: Vec<u8>,
}

fn memories(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::repeat_with(move || {
        let length = packed
            .split_off(..4)
            .map_or(0, |length| u32::from_le_bytes(length.try_into().expect("it has 4 bytes")));
        packed.split_off(..length as usize).unwrap_or_default()
    })
}

pub struct Recognizer {
    input: Input,
    step: Pattern,
    conditions: Vec<Condition>,
    registers: Vec<Register>,
    agenda: Agenda,
    next_row: i64,
    /// Both in the order of their first rows.
    partial: Vec<Match>,
    complete: Vec<Match>,
    buffers: [Vec<u8>; 2],
}

impl Recognizer {
    pub fn new(input: Input, step: &Pattern, zone: Zone) -> Result<Self> {
        Ok(Self {
            conditions: step
                .variables
                .iter()
                .map(|variable| Condition::new(&variable.condition, zone))
                .collect::<Result<_>>()?,
            registers: step.registers.iter().map(Register::new).collect(),
            step: step.clone(),
            agenda: Agenda::default(),
            next_row: 0,
            partial: Vec::new(),
            complete: Vec::new(),
            buffers: Default::default(),
            input,
        })
    }

    /// Whether the row meets a variable's condition as the next of `so_far`.
    fn meets(&mut self, variable: usize, so_far: &Match, values: &[&[u8]]) -> Result<bool> {
        let Self { registers, buffers: [stack, updated], .. } = self;
        let mut column = |index: usize, out: &mut Vec<u8>| {
            let Some(number) = index.checked_sub(values.len()) else {
                out.extend_from_slice(values[index]);
                return Ok(());
            };
            let (register, memory) =
                (&mut registers[number], memories(&so_far.memory).nth(number).unwrap_or_default());
            if register.step.variable.is_some_and(|own| own != variable) {
                return register.write_result(memory, out);
            }
            updated.clear();
            register
                .add(memory, values[register.step.value], updated)
                .and_then(|()| register.write_result(updated, out))
        };
        Ok(self.conditions[variable].test(&mut column, stack)? == Some(true))
    }

    fn take(&mut self, variable: usize, so_far: &Match, values: &[&[u8]]) -> Result<()> {
        let mut memory = Vec::with_capacity(so_far.memory.len() + 32);
        for (register, old) in self.registers.iter_mut().zip(memories(&so_far.memory)) {
            memory.extend_from_slice(&[0; 4]);
            let start = memory.len();
            match register.step.variable.is_none_or(|own| own == variable) {
                true => register.add(old, values[register.step.value], &mut memory)?,
                false => memory.extend_from_slice(old),
            }
            let length = (memory.len() - start) as u32;
            memory[start - 4..start].copy_from_slice(&length.to_le_bytes());
        }
        let count = if so_far.variable == variable { so_far.count + 1 } else { 1 };
        let skip_to = match self.step.skip {
            Skip::PastLastRow => self.next_row + 1,
            Skip::ToNextRow => so_far.first_row + 1,
            Skip::ToFirst(target) if target == variable && count == 1 => self.next_row,
            Skip::ToLast(target) if target == variable => self.next_row,
            _ => so_far.skip_to,
        };
        let taken = Match { variable, count, skip_to, memory, ..*so_far };
        let variables = &self.step.variables;
        if count >= variables[variable].least
            && variables[variable + 1..].iter().all(|later| later.least == 0)
        {
            self.complete.insert(
                self.complete.partition_point(|other| other.first_row <= taken.first_row),
                taken,
            );
        } else {
            self.partial.push(taken);
        }
        Ok(())
    }

    /// Offers the row to the match's variable, and to each later one that it may go on to.
    fn extend(&mut self, so_far: &Match, values: &[&[u8]]) -> Result<()> {
        for variable in so_far.variable..self.step.variables.len() {
            let (own, count) = (
                &self.step.variables[variable],
                if variable == so_far.variable { so_far.count } else { 0 },
            );
            let (has_room, has_enough, is_greedy) =
                (own.most.is_none_or(|most| count < most), count >= own.least, own.is_greedy);
            let is_met = (has_room || is_greedy) && self.meets(variable, so_far, values)?;
            if is_met && has_room {
                self.take(variable, so_far, values)?;
            }
            if !has_enough || is_greedy && is_met {
                break;
            }
        }
        Ok(())
    }

    /// Emits the complete matches that no earlier partial one holds back.
    fn release(&mut self, (key, time_ms): (&[u8], i64), out: &mut dyn Emit) -> Result<()> {
        while self.complete.first().is_some_and(|first| {
            self.partial.first().is_none_or(|other| first.first_row <= other.first_row)
        }) {
            let (found, row) = (self.complete.remove(0), &mut self.buffers[0]);
            if found.skip_to <= found.first_row {
                let problem = if found.skip_to == NO_ROW {
                    "a variable that took no row"
                } else {
                    "the match's own first row"
                };
                return Err(error!(BadRecord, "AFTER MATCH cannot skip to {problem}")
                    .with_hint("Skip to a later variable that always takes a row."));
            }
            row.clear();
            self.registers
                .iter_mut()
                .zip(memories(&found.memory))
                .try_for_each(|(register, memory)| register.write_result(memory, row))?;
            codec::write_int(time_ms, row);
            out.row(&[key, row], 1)?;
            [&mut self.partial, &mut self.complete]
                .into_iter()
                .for_each(|matches| matches.retain(|other| other.first_row >= found.skip_to));
        }
        Ok(())
    }

    fn deadline_ms(&self) -> Option<i64> {
        Some(self.partial.first()?.first_ms + self.step.within_ms?)
    }

    fn time_out(&mut self, (key, until_ms): (&[u8], i64), out: &mut dyn Emit) -> Result<()> {
        while let Some(deadline_ms) =
            self.deadline_ms().filter(|deadline_ms| *deadline_ms <= until_ms)
        {
            let first_ms = self.partial[0].first_ms;
            self.partial.retain(|other| other.first_ms > first_ms);
            self.release((key, deadline_ms), out)?;
        }
        Ok(())
    }

    fn offer(
        &mut self,
        (key, time_ms): (&[u8], i64),
        values: &[&[u8]],
        out: &mut dyn Emit,
    ) -> Result<()> {
        self.time_out((key, time_ms), out)?;
        let fresh = Match {
            first_row: self.next_row,
            first_ms: time_ms,
            skip_to: NO_ROW,
            ..Match::default()
        };
        std::mem::take(&mut self.partial)
            .iter()
            .chain([&fresh])
            .try_for_each(|so_far| self.extend(so_far, values))?;
        self.next_row += 1;
        self.release((key, time_ms), out)?;
        if self.partial.len() + self.complete.len() > MAX_MATCHES {
            bail!(
                LimitExceeded,
                "the pattern has more than {MAX_MATCHES} partial matches; bound it with WITHIN, or narrow its first variable"
            );
        }
        Ok(())
    }

    fn load(&mut self, mut stored: &[u8]) {
        let mut number = || if stored.is_empty() { 0 } else { codec::read_int(&mut stored) };
        let (next_row, partial) = (number(), number() as usize);
        self.partial.clear();
        while !stored.is_empty() {
            let [variable, count, first_row, first_ms, skip_to, length] =
                [(); 6].map(|()| codec::read_int(&mut stored));
            let memory = stored.split_off(..length as usize).unwrap_or_default().to_vec();
            self.partial.push(Match {
                variable: variable as usize,
                count: count as u64,
                first_row,
                first_ms,
                skip_to,
                memory,
            });
        }
        (self.next_row, self.complete) = (next_row, self.partial.split_off(partial));
    }

    fn save(&mut self, state: &mut KeyState) -> Result<()> {
        let out = &mut self.buffers[0];
        out.clear();
        write_numbers(&[self.next_row, self.partial.len() as i64], out);
        for Match { variable, count, first_row, first_ms, skip_to, memory } in
            self.partial.iter().chain(&self.complete)
        {
            write_numbers(
                &[
                    *variable as i64,
                    *count as i64,
                    *first_row,
                    *first_ms,
                    *skip_to,
                    memory.len() as i64,
                ],
                out,
            );
            out.extend_from_slice(memory);
        }
        state.set(HEAD, (!self.partial.is_empty()).then_some(out))
    }
}

impl Operator for Recognizer {
    fn shuffle(&mut self, _: usize, changes: &Changes, out: &mut Shuffle) -> Result<()> {
        self.input.push(changes, out, |Arrival { time_ms, watermark_ms, .. }| {
            (time_ms > watermark_ms).then_some([time_ms])
        })
    }

    fn apply(&mut self, group: &mut Group, state: &mut KeyState, out: &mut dyn Emit) -> Result<()> {
        let (now_ms, mut agenda) = (self.input.now_ms(), std::mem::take(&mut self.agenda));
        agenda.begin(now_ms, state)?;
        self.load(state.get(HEAD)?.unwrap_or_default());
        let has_work = agenda.peek(group).is_some()
            || self.deadline_ms().is_some_and(|deadline_ms| deadline_ms <= now_ms);
        while let Some(time_ms) = agenda.take(group, state)? {
            let item = Item::read(&agenda.sub, &agenda.value);
            let values: Vec<_> = codec::values(item.values).collect();
            (0..item.weight).try_for_each(|_| self.offer((group.key(), time_ms), &values, out))?;
        }
        if has_work {
            self.time_out((group.key(), now_ms), out).and_then(|()| self.save(state))?;
        }
        agenda.finish((group, state), self.deadline_ms(), add_weights)?;
        self.agenda = agenda;
        Ok(())
    }
}
