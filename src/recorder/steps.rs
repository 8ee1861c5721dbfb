//! Generators and coroutines: one call made of several steps.

use super::Recorder;
use super::lines::LineCursor;
use super::open_strand::{OpenStrands, StrandId};
use super::stack::{Activation, Call, Callee, flag};
use super::tree::{Place, Tree};
use crate::clock::Stamp;
use crate::profile::Measure;

/// How a step begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    First,
    Resumed,
    /// An exception was thrown in. The frames that were awaiting it are not on the stack.
    Thrown,
}

/// What a thread needs to know to continue a call that another thread suspended.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub code: usize,
    /// The call's wall time up to `since`.
    pub elapsed: u64,
    pub since: u64,
    /// Whether the time after `since` is the call's, as it is for an `await` but not a `yield`.
    pub awaiting: bool,
}

#[derive(Clone, Copy)]
pub struct SuspendedLine {
    pub strand: StrandId,
    slot: u32,
    is_outermost: bool,
}

#[derive(Clone, Copy)]
pub struct Suspension {
    pub progress: Progress,
    pub place: Place,
    pub flags: u8,
    /// Recording stopped meanwhile, so the call may have ended unseen.
    pub paused: bool,
    pub line: Option<SuspendedLine>,
}

impl Suspension {
    fn is_accruing(&self) -> bool {
        self.progress.awaiting && !self.paused
    }

    /// Books the time awaited up to `wall`.
    #[inline]
    pub fn book(&mut self, tree: &mut Tree, strands: &mut OpenStrands, wall: u64) {
        if !self.is_accruing() {
            return;
        }
        let awaited = wall.saturating_sub(self.progress.since);
        self.progress.since += awaited;
        self.progress.elapsed += awaited;
        let node = &mut tree.nodes[self.place.node as usize];
        node.measures[Measure::Awaited] = node.measures[Measure::Awaited].saturating_add(awaited);
        node.measures[Measure::MaxCall] =
            node.measures[Measure::MaxCall].max(self.progress.elapsed);
        if let Some(SuspendedLine { strand, slot, is_outermost: true }) = self.line {
            strands[strand].lines[slot as usize].awaited += awaited;
        }
    }
}

fn flags(awaits: bool) -> u8 {
    flag::RESUMABLE | if awaits { flag::AWAITS } else { 0 }
}

impl Recorder {
    /// Begins a step. For a call that has no suspension here and is not new, it does nothing and
    /// gives `false`: follow up with [`Self::adopt`].
    #[inline]
    pub fn step(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        entry: Entry,
        now: Stamp,
    ) -> bool {
        // Frame addresses are reused at once, and some generators end without an event.
        if entry == Entry::First {
            self.discard(activation.frame);
            let place = self.place(callee, self.strand);
            self.tree.count_call(place);
            self.stack.push(place, activation, flags(awaits), 0, now);
            return true;
        }
        let Some(suspension) = self.end_suspension(activation, now.wall) else { return false };
        let node = &self.tree.nodes[suspension.place.node as usize];
        // A coroutine stays with the tag it began under. A generator works for its consumer.
        let same_context = || self.strands[node.strand].context == self.context();
        let stays = node.strand == self.strand || awaits && same_context();
        let strand = if stays { node.strand } else { self.strand };
        let place = match entry {
            Entry::Thrown if stays && awaits => suspension.place,
            _ => self.place(callee, strand),
        };
        self.tree.count_resume(place);
        self.stack.push(place, activation, suspension.flags, suspension.progress.elapsed, now);
        if let Some(line) = suspension.line {
            self.continue_line(line.strand, line.slot, now);
        }
        if !self.held_regions.is_empty() {
            self.resume_regions(activation.frame, now);
        }
        true
    }

    /// Begins a step of a call that this recorder has not seen. Without `progress` from the
    /// recorder that has, it is counted as a new call.
    pub fn adopt(
        &mut self,
        callee: Callee,
        activation: Activation,
        awaits: bool,
        progress: Option<Progress>,
        now: Stamp,
    ) {
        // A coroutine that began before recording did also began before any capture.
        let is_older = awaits && progress.is_none();
        let strand =
            if is_older { self.strands.outside_captures(self.strand) } else { self.strand };
        let place = self.place(callee, strand);
        let mut earlier = 0;
        if let Some(progress) = progress {
            let awaited = u64::from(progress.awaiting) * now.wall.saturating_sub(progress.since);
            self.tree.nodes[place.node as usize].measures[Measure::Awaited] += awaited;
            self.tree.count_resume(place);
            earlier = progress.elapsed + awaited;
        } else {
            self.tree.count_call(place);
        }
        self.stack.push(place, activation, flags(awaits), earlier, now);
    }

    /// Ends a step that is not the last.
    #[inline]
    pub fn suspend(&mut self, activation: Activation, awaiting: bool, now: Stamp) {
        if !self.stack.is_innermost(activation) {
            let Some(depth) = self.stack.depth_of(activation) else { return };
            self.hold_regions(depth + 1, activation.frame, awaiting, now);
        }
        if let Some(suspension) = self.suspend_innermost(awaiting, now) {
            let stale = self.suspended.insert(activation.frame, suspension);
            stale.inspect(|stale| self.stop_accruing(stale));
        }
    }

    #[inline]
    pub(super) fn suspend_innermost(&mut self, awaiting: bool, now: Stamp) -> Option<Suspension> {
        let frame = self.stack.innermost()?;
        let mut suspension = Suspension::of(frame, awaiting, now.wall);
        if frame.flags & flag::ON_A_LINE != 0 {
            let &LineCursor { strand, slot, is_outermost, .. } = self.stack.cursors.last()?;
            suspension.line = Some(SuspendedLine { strand, slot, is_outermost });
        }
        if awaiting {
            let strand = self.strand_of(suspension.place);
            self.strands[strand].awaiting += 1;
        }
        self.pop(now);
        Some(suspension)
    }

    pub fn is_suspended(&self, activation: Activation) -> bool {
        self.suspended.get(&activation.frame).is_some_and(|s| s.progress.code == activation.code)
    }

    #[inline]
    fn end_suspension(&mut self, activation: Activation, wall: u64) -> Option<Suspension> {
        let mut suspension = self.suspended.remove(&activation.frame)?;
        self.stop_accruing(&suspension);
        if suspension.progress.code != activation.code {
            return None;
        }
        if suspension.paused && !self.is_paused() {
            // It did outlive the pause, so the time since recording resumed is its own.
            (suspension.paused, suspension.progress.since) = (false, self.resumed_at);
        }
        suspension.book(&mut self.tree, &mut self.strands, wall);
        Some(suspension)
    }

    /// Gives up a suspended call, with its time booked up to `now`.
    pub fn release(&mut self, activation: Activation, now: Stamp) -> Option<Progress> {
        let suspension = self.end_suspension(activation, now.wall)?;
        for mut region in self.held_regions.remove(&activation.frame).unwrap_or_default() {
            self.stop_accruing(&region);
            region.book(&mut self.tree, &mut self.strands, now.wall);
        }
        Some(Progress { awaiting: suspension.is_accruing(), ..suspension.progress })
    }

    /// Pauses for good, and gives up the suspended calls by frame address.
    pub fn finish(&mut self, now: Stamp) -> Vec<(usize, Progress)> {
        self.settle(None, now);
        let progress = |(&frame, suspension): (&usize, &Suspension)| {
            (frame, Progress { awaiting: suspension.is_accruing(), ..suspension.progress })
        };
        let unfinished = self.suspended.iter().map(progress).collect();
        self.pause(now);
        self.suspended.clear();
        unfinished
    }

    #[inline]
    fn discard(&mut self, frame: usize) {
        if let Some(stale) = self.suspended.remove(&frame) {
            self.stop_accruing(&stale);
            for region in self.held_regions.remove(&frame).unwrap_or_default() {
                self.stop_accruing(&region);
            }
        }
    }

    #[inline]
    pub(super) fn stop_accruing(&mut self, suspension: &Suspension) {
        if suspension.is_accruing() {
            let strand = self.strand_of(suspension.place);
            self.strands[strand].awaiting -= 1;
        }
    }

    #[inline]
    pub(super) fn strand_of(&self, place: Place) -> StrandId {
        self.tree.nodes[place.node as usize].strand
    }

    /// Makes sure that a step cut short by a pause is not taken for a new call later.
    pub(super) fn remember_as_counted(&mut self, frame: &Call, wall: u64) {
        if frame.flags & flag::RESUMABLE != 0 {
            let suspension = Suspension::of(frame, false, wall);
            self.suspended.insert(frame.activation.frame, suspension);
        }
    }
}

impl Suspension {
    #[inline]
    fn of(frame: &Call, awaiting: bool, wall: u64) -> Self {
        let (code, elapsed) = (frame.activation.code, frame.call_time(wall));
        Self {
            progress: Progress { code, elapsed, since: wall, awaiting },
            place: frame.place,
            flags: frame.flags & !(flag::ON_A_LINE | flag::MIRRORED),
            paused: false,
            line: None,
        }
    }
}
