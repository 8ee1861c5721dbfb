//! Time for each line. A line lasts until the next one in its frame, so callees are included.

use yrs_model::{FunctionId, Measure};
use yrs_system::clock::Stamp;

use super::call::{StrandId, flag};
use super::open_calls::LineCursor;
use crate::recorder::calls::Recorder;
use crate::sums::open_strand::{LineSlot, add_time};

impl Recorder {
    /// The interpreter frame at `frame` has reached a line.
    #[inline(always)]
    pub fn line(&mut self, frame: usize, number: u32, now: Stamp) {
        let mut calls = self.stack.calls.iter_mut().rev();
        let Some(open) = calls.find(|open| !open.has(flag::REGION)) else { return };
        if open.activation.frame != frame {
            return;
        }
        let was_on_a_line = open.has(flag::ON_A_LINE);
        open.flags |= flag::ON_A_LINE;
        let function = self.tree.paths[open.path].function;
        let (key, now) = ((function, number), self.stack.local(now));
        let is_only_cursor = self.stack.cursors.len() == 1;
        match self.stack.cursors.last_mut().filter(|_| was_on_a_line) {
            Some(cursor) if cursor.strand == self.strand && is_only_cursor => {
                let lines = &mut self.strands[self.strand].lines;
                let left = &mut lines[cursor.slot as usize];
                add_time(&mut left.figures, now - cursor.since);
                let mut slot = left.guess as usize;
                if lines.get_index(slot).is_none_or(|(guessed, _)| *guessed != key) {
                    let entry = lines.entry(key);
                    slot = entry.index();
                    entry.or_default();
                    lines[cursor.slot as usize].guess = slot as u32;
                }
                lines[slot].figures[Measure::Calls] += 1;
                (cursor.slot, cursor.since) = (slot as u32, now);
            }
            cursor => {
                if cursor.is_some() {
                    self.leave_line(now);
                }
                self.open_line(key, now).figures[Measure::Calls] += 1;
            }
        }
    }

    /// The innermost call resumes on the line that it had in `strand`.
    pub(crate) fn continue_line(&mut self, strand: StrandId, slot: u32, now: Stamp) {
        let Some((&key, _)) = self.strands[strand].lines.get_index(slot as usize) else { return };
        if let Some(call) = self.stack.calls.last_mut() {
            call.flags |= flag::ON_A_LINE;
            self.open_line(key, self.stack.local(now));
        }
    }

    #[inline(never)]
    fn open_line(&mut self, key: (FunctionId, u32), since: Stamp) -> &mut LineSlot {
        let strand = self.strand;
        let entry = self.strands[strand].lines.entry(key);
        let (slot, line) = (entry.index() as u32, entry.or_default());
        // The call further out cannot move on while this one runs, so it is counted only now.
        if let Some(outer) = self.stack.cursors.last() {
            *self.stack.outer_lines.entry((outer.strand, outer.slot)).or_default() += 1;
        }
        let is_outermost = self.stack.outer_lines.get(&(strand, slot)).is_none_or(|&n| n == 0);
        self.stack.cursors.push(LineCursor { strand, slot, is_outermost, since });
        line
    }

    #[inline(never)]
    pub(crate) fn leave_line(&mut self, now: Stamp) {
        if let Some(mut cursor) = self.stack.cursors.pop() {
            cursor.book(&mut self.strands, now);
        }
        if let Some(outer) = self.stack.cursors.last() {
            self.stack.outer_lines.entry((outer.strand, outer.slot)).and_modify(|n| *n -= 1);
        }
    }
}
