//! Time for each line. A line lasts until the next one in its frame, so callees are included.

use super::Recorder;
use super::open_strand::{OpenStrands, StrandId};
use super::stack::flag;
use crate::clock::Stamp;
use crate::profile::FunctionId;

#[derive(Default)]
pub struct LineSlot {
    pub hits: u64,
    pub time: Stamp,
    pub awaited: u64,
    /// The slot that came next last time, which usually saves the lookup.
    guess: u32,
}

impl LineSlot {
    pub fn has_data(&self) -> bool {
        (self.hits, self.time, self.awaited) != Default::default()
    }

    pub fn empty(&mut self) {
        (self.hits, self.time, self.awaited) = Default::default();
    }
}

/// The line that a frame is on.
pub struct LineCursor {
    pub strand: StrandId,
    pub slot: u32,
    /// No frame further out is on the same line, whose time would cover this one's.
    pub is_outermost: bool,
    since: Stamp,
}

impl LineCursor {
    #[inline(always)]
    pub fn book(&mut self, strands: &mut OpenStrands, now: Stamp) {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        if self.is_outermost {
            strands[self.strand].lines[self.slot as usize].time += elapsed;
        }
    }
}

impl Recorder {
    /// The interpreter frame at `frame` has reached a line.
    #[inline(always)]
    pub fn line(&mut self, frame: usize, number: u32, now: Stamp) {
        let mut frames = self.stack.frames.iter_mut().rev();
        let Some(open) = frames.find(|open| open.flags & flag::REGION == 0) else { return };
        if open.activation.frame != frame {
            return;
        }
        let was_on_a_line = open.flags & flag::ON_A_LINE != 0;
        open.flags |= flag::ON_A_LINE;
        let node = &self.tree.nodes[open.place.node as usize];
        let (key, now) = ((node.function, number), self.stack.local(now));
        let is_only_cursor = self.stack.cursors.len() == 1;
        match self.stack.cursors.last_mut().filter(|_| was_on_a_line) {
            Some(cursor) if cursor.strand == self.strand && is_only_cursor => {
                let lines = &mut self.strands[self.strand].lines;
                let left = &mut lines[cursor.slot as usize];
                left.time += now - cursor.since;
                let mut slot = left.guess as usize;
                if lines.get_index(slot).is_none_or(|(guessed, _)| *guessed != key) {
                    let entry = lines.entry(key);
                    slot = entry.index();
                    entry.or_default();
                    lines[cursor.slot as usize].guess = slot as u32;
                }
                lines[slot].hits += 1;
                (cursor.slot, cursor.since) = (slot as u32, now);
            }
            cursor => {
                if cursor.is_some() {
                    self.leave_line(now);
                }
                self.open_line(key, now).hits += 1;
            }
        }
    }

    /// The innermost frame resumes on the line that it had in `strand`.
    pub(super) fn continue_line(&mut self, strand: StrandId, slot: u32, now: Stamp) {
        let Some((&key, _)) = self.strands[strand].lines.get_index(slot as usize) else { return };
        if let Some(frame) = self.stack.frames.last_mut() {
            frame.flags |= flag::ON_A_LINE;
            self.open_line(key, self.stack.local(now));
        }
    }

    #[inline(never)]
    fn open_line(&mut self, key: (FunctionId, u32), since: Stamp) -> &mut LineSlot {
        let strand = self.strand;
        let entry = self.strands[strand].lines.entry(key);
        let (slot, line) = (entry.index() as u32, entry.or_default());
        // The frame further out cannot move on while this one runs, so it is counted only now.
        if let Some(outer) = self.stack.cursors.last() {
            *self.stack.outer_lines.entry((outer.strand, outer.slot)).or_default() += 1;
        }
        let is_outermost = self.stack.outer_lines.get(&(strand, slot)).is_none_or(|&n| n == 0);
        self.stack.cursors.push(LineCursor { strand, slot, is_outermost, since });
        line
    }

    #[inline(never)]
    pub(super) fn leave_line(&mut self, now: Stamp) {
        if let Some(mut cursor) = self.stack.cursors.pop() {
            cursor.book(&mut self.strands, now);
        }
        if let Some(outer) = self.stack.cursors.last() {
            self.stack.outer_lines.entry((outer.strand, outer.slot)).and_modify(|n| *n -= 1);
        }
    }
}
