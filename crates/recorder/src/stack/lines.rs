//! Time for each line. A line lasts until the next one in its frame, so callees are included.

use yrs_model::Measure;
use yrs_system::clock::Stamp;

use super::{LineCursor, Stack};
use crate::sums::{LineKey, LineSlot, Sums, add_time};
use crate::{PartitionId, flag};

impl Stack {
    /// The interpreter frame at `frame` has reached a line.
    #[inline(always)]
    pub fn line(&mut self, sums: &mut Sums, frame: usize, number: u32, now: Stamp) {
        let mut calls = self.calls.iter_mut().rev();
        let Some(open) = calls.find(|open| !open.has(flag::REGION)) else { return };
        if open.activation.frame != frame {
            return;
        }
        let was_on_a_line = open.has(flag::ON_A_LINE);
        open.flags |= flag::ON_A_LINE;
        let function = sums.tree.paths.callee(open.place.path).function;
        let (key, now) = ((function, number), self.local(now));
        let is_only_cursor = self.cursors.len() == 1;
        match self.cursors.last_mut().filter(|_| was_on_a_line) {
            Some(cursor) if cursor.partition == sums.partition && is_only_cursor => {
                let lines = &mut sums.partitions[sums.partition].lines;
                let left = &mut lines[cursor.slot as usize];
                add_time(&mut left.values, now - cursor.since);
                let mut slot = left.guess as usize;
                if lines.get_index(slot).is_none_or(|(guessed, _)| *guessed != key) {
                    let entry = lines.entry(key);
                    slot = entry.index();
                    entry.or_default();
                    lines[cursor.slot as usize].guess = slot as u32;
                }
                lines[slot].values[Measure::Calls] += 1;
                (cursor.slot, cursor.since) = (slot as u32, now);
            }
            cursor => {
                if cursor.is_some() {
                    self.leave_line(sums, now);
                }
                self.open_line(sums, key, now).values[Measure::Calls] += 1;
            }
        }
    }

    /// The innermost call resumes on the line that has this `slot` in partition `at`.
    pub fn continue_line(&mut self, sums: &mut Sums, at: PartitionId, slot: u32, now: Stamp) {
        let Some((&key, _)) = sums.partitions[at].lines.get_index(slot as usize) else { return };
        if let Some(call) = self.calls.last_mut() {
            call.flags |= flag::ON_A_LINE;
            self.open_line(sums, key, self.local(now));
        }
    }

    #[inline(never)]
    fn open_line<'a>(&mut self, sums: &'a mut Sums, key: LineKey, now: Stamp) -> &'a mut LineSlot {
        let partition = sums.partition;
        let entry = sums.partitions[partition].lines.entry(key);
        let (slot, line) = (entry.index() as u32, entry.or_default());
        // The outer call cannot change line while the inner call runs, so its line is counted only now.
        if let Some(outer) = self.cursors.last() {
            *self.outer_lines.entry((outer.partition, outer.slot)).or_default() += 1;
        }
        let is_outermost = self.outer_lines.get(&(partition, slot)).is_none_or(|&n| n == 0);
        self.cursors.push(LineCursor { partition, slot, is_outermost, since: now });
        line
    }

    #[inline(never)]
    pub(crate) fn leave_line(&mut self, sums: &mut Sums, now: Stamp) {
        if let Some(mut cursor) = self.cursors.pop() {
            cursor.book(&mut sums.partitions, now);
        }
        if let Some(outer) = self.cursors.last() {
            self.outer_lines.entry((outer.partition, outer.slot)).and_modify(|n| *n -= 1);
        }
    }
}
