//! Regions: named stretches of a function, which suspend with it and may outlive it.

use super::Recorder;
use super::stack::{Activation, Call, Callee, flag};
use crate::clock::Stamp;
use crate::profile::FunctionId;

/// A generator or coroutine whose steps the recorder is not told about.
#[derive(Clone, Copy, Debug)]
pub struct Unreported {
    pub awaits: bool,
}

impl Recorder {
    /// Opens a region in the interpreter frame at `owner`.
    #[inline]
    pub fn enter_region(
        &mut self,
        region: FunctionId,
        owner: usize,
        unreported: Option<Unreported>,
        now: Stamp,
    ) {
        let flags = match unreported {
            Some(Unreported { awaits: true }) => flag::FLOATING | flag::AWAITS,
            Some(_) => flag::FLOATING,
            None => self.stack.innermost().map_or(0, |frame| frame.flags & flag::AWAITS),
        };
        let place = self.place(region.into(), self.strand);
        self.tree.count_call(place);
        let activation = Activation { code: region as usize, frame: owner };
        self.stack.push(place, activation, flags | flag::REGION, 0, now);
    }

    /// Closes the innermost open region of this name, if there is one.
    #[inline]
    pub fn exit_region(&mut self, region: FunctionId, now: Stamp) {
        let is_it = |frame: &Call| {
            frame.flags & flag::REGION != 0 && frame.activation.code == region as usize
        };
        let Some(depth) = self.stack.frames.iter().rposition(is_it) else { return };
        // What lies above is still running: `ExitStack.__exit__`, for one.
        let mut above = Vec::new();
        while let Some(&frame) = self.stack.frames[depth + 1..].last() {
            above.push(frame);
            self.pop(now);
        }
        self.pop(now);
        above.into_iter().rev().for_each(|frame| self.carry_on(frame, now));
    }

    /// Continues regions, given innermost first, that outlived the function that opened them.
    pub(super) fn reopen_regions(&mut self, regions: Vec<Call>, now: Stamp) {
        for mut region in regions.into_iter().rev() {
            region.activation.frame = self.stack.innermost().map_or(0, |f| f.activation.frame);
            self.carry_on(region, now);
        }
    }

    /// Pushes a frame that was just popped, without counting it again.
    fn carry_on(&mut self, frame: Call, now: Stamp) {
        let place = self.same_place_from_here(frame.place);
        let flags = frame.flags & !(flag::ON_A_LINE | flag::MIRRORED);
        self.stack.push(place, frame.activation, flags, frame.call_time(now.wall), now);
    }

    fn same_place_from_here(&mut self, place: super::tree::Place) -> super::tree::Place {
        let node = &self.tree.nodes[place.node as usize];
        self.place(Callee { function: node.function, site: node.site }, node.strand)
    }

    /// Ends the frames from `depth` up, and keeps the regions among them until `owner` resumes.
    pub(super) fn hold_regions(&mut self, depth: usize, owner: usize, awaiting: bool, now: Stamp) {
        while let Some(frame) = self.stack.frames[depth..].last() {
            if frame.flags & flag::REGION == 0 {
                self.pop(now);
            } else if let Some(region) = self.suspend_innermost(awaiting, now) {
                self.held_regions.entry(owner).or_default().push(region);
            }
        }
    }

    /// Continues the regions that were open when the frame at `owner` suspended.
    pub fn resume_regions(&mut self, owner: usize, now: Stamp) {
        for mut region in self.held_regions.remove(&owner).into_iter().flatten().rev() {
            self.stop_accruing(&region);
            region.book(&mut self.tree, &mut self.strands, now.wall);
            let place = self.same_place_from_here(region.place);
            self.tree.count_resume(place);
            let activation = Activation { code: region.progress.code, frame: owner };
            self.stack.push(place, activation, region.flags, region.progress.elapsed, now);
        }
    }

    /// Whether regions may have been suspended or resumed without the recorder being told.
    #[inline]
    pub fn has_floating_regions(&self) -> bool {
        !self.held_regions.is_empty() || self.floating_region().is_some()
    }

    #[inline]
    fn floating_region(&self) -> Option<&Call> {
        self.stack.innermost().filter(|frame| frame.flags & flag::FLOATING != 0)
    }

    /// Suspends, as of the previous event, the regions whose owners have suspended since.
    pub fn hold_floating_regions(&mut self, has_suspended: impl Fn(usize) -> bool, then: Stamp) {
        while let Some(region) =
            self.floating_region().filter(|r| has_suspended(r.activation.frame))
        {
            let (owner, awaiting) = (region.activation.frame, region.flags & flag::AWAITS != 0);
            self.hold_regions(self.stack.frames.len() - 1, owner, awaiting, then);
        }
    }
}
