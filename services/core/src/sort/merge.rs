//! Merges sorted runs with a tree of losers: one comparison per level for each record.

use std::hint::select_unpredictable;

use super::run::{Cursor, Run};
use super::{KeyRange, Record};
use crate::Result;

const EXHAUSTED: u128 = u128::MAX;

pub struct Merge<'a> {
    cursors: Vec<Cursor<'a>>,
    heads: Vec<u128>,
    /// The winner, then the loser at each inner node.
    tree: Vec<usize>,
}

impl<'a> Merge<'a> {
    pub(super) fn new(runs: &'a [Run], range: &KeyRange) -> Result<Self> {
        let opened = runs.iter().filter_map(|run| Cursor::open(run, range).transpose());
        let cursors: Vec<_> = opened.collect::<Result<_>>()?;
        let heads = cursors.iter().map(Cursor::head).chain([EXHAUSTED]).collect();
        let mut merge = Self { tree: vec![0; cursors.len().max(1)], cursors, heads };
        if !merge.cursors.is_empty() {
            merge.tree[0] = merge.play(1);
        }
        Ok(merge)
    }

    fn play(&mut self, node: usize) -> usize {
        if node >= self.cursors.len() {
            return node - self.cursors.len();
        }
        let (left, right) = (self.play(2 * node), self.play(2 * node + 1));
        let (winner, loser) =
            if self.is_before(right, left) { (right, left) } else { (left, right) };
        self.tree[node] = loser;
        winner
    }

    #[inline(always)]
    fn is_before(&self, a: usize, b: usize) -> bool {
        let (head_a, head_b) = (self.heads[a], self.heads[b]);
        if (head_a as u8 == 16) & (head_a == head_b) {
            return self.cursors[a].sort_key() < self.cursors[b].sort_key();
        }
        head_a < head_b
    }

    #[inline]
    fn winner(&self) -> Option<&Cursor<'a>> {
        (self.heads[self.tree[0]] != EXHAUSTED).then(|| &self.cursors[self.tree[0]])
    }

    pub(super) fn framed(&self) -> Option<&[u8]> {
        self.winner().map(Cursor::framed)
    }

    #[inline]
    pub fn peek(&self) -> Option<Record<'_>> {
        self.winner().map(|cursor| cursor.frame.record(cursor.framed()))
    }

    /// Moves past the record that [`Self::peek`] shows.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        let mut winner = self.tree[0];
        let cursor = &mut self.cursors[winner];
        self.heads[winner] = if cursor.advance()? { cursor.head() } else { EXHAUSTED };
        let mut node = (winner + self.cursors.len()) / 2;
        while node > 0 {
            let rival = self.tree[node];
            let rival_wins = self.is_before(rival, winner);
            self.tree[node] = select_unpredictable(rival_wins, winner, rival);
            winner = select_unpredictable(rival_wins, rival, winner);
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }
}
