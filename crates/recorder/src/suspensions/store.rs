//! All of a thread's suspended calls.

use yrs_system::clock::Stamp;
use yrs_system::memory::prefetch;

use super::recursive_awaits::{HeldRegions, RecursiveAwaits};
use super::{ParkedTask, Progress, Suspension};
use crate::dense_map::DenseMap;
use crate::stack::{Stack, WorkId};
use crate::sums::Sums;
use crate::{Activation, Call, Callee, NodeRef, flag, table_bytes};

/// How many entries ahead to prefetch: more than most tasks have suspended at once.
const FETCHED_AHEAD: usize = 8;

#[derive(Default)]
pub struct Suspensions {
    /// Generators and coroutines, by frame address.
    pub by_frame: DenseMap<Suspension>,
    /// By the frame address of their roots. Their calls are not in `by_frame`.
    pub parked_tasks: DenseMap<ParkedTask>,
    /// The memory of the task that was last put back, for the next to be parked.
    pub spare_calls: Vec<Call>,
    regions: HeldRegions,
    pub has_had_floating_region: bool,
    /// The frame of a generator or coroutine that has been seen to end, if none has begun since. Otherwise zero.
    pub last_ended_frame: usize,
    pub recursive: RecursiveAwaits,
    /// When a coroutine that awaits another coroutine was last resumed.
    awaiter_resumed_at: u64,
}

impl Suspensions {
    /// The fast path: pushes a call that resumes at the node where it suspended, and returns its task.
    /// For any other call, does nothing and returns `None`: use [`Self::take`] instead.
    #[inline(always)]
    pub fn resume_in_place(
        &mut self,
        callee: Callee,
        at: Activation,
        stack: &mut Stack,
        sums: &mut Sums,
        now: Stamp,
    ) -> Option<WorkId> {
        let is_simple = self.recursive.is_empty() && self.regions.is_empty();
        let slot = self.by_frame.prefetching_slot(at.frame, FETCHED_AHEAD, prefetch)?;
        let it =
            slot.as_ref().filter(|it| is_simple && it.is_plain() && it.progress.code == at.code)?;
        if !sums.tree.is_place_for(it.place, (stack.parent_node(), sums.partition), callee) {
            return None;
        }
        it.uncount(sums);
        let values = sums.tree.count_resume(it.place);
        let mut earlier = it.progress.elapsed;
        if it.progress.awaiting {
            earlier += it.book_awaiting(values, now.wall);
            self.awaiter_resumed_at = if it.progress.is_innermost { 0 } else { now.wall };
        }
        stack.push_resumed(it.place, at, it.flags, (earlier, earlier - it.before_yield), now);
        let task = it.task;
        *slot = None;
        Some(task)
    }

    /// Whether the last event resumed a coroutine that only resumes the coroutine that it awaits.
    /// Returns `true` only once for each such event.
    #[inline(always)]
    pub fn has_just_resumed_awaiter(&mut self, last: Stamp) -> bool {
        std::mem::take(&mut self.awaiter_resumed_at) == last.wall
    }

    /// Ends a call's suspension, with its awaiting booked up to `wall`.
    #[inline(always)]
    pub fn take(&mut self, at: Activation, sums: &mut Sums, wall: u64) -> Option<Suspension> {
        if !self.recursive.is_empty() {
            self.end_recursive_awaits(sums);
        }
        let mut suspension = self.by_frame.remove(at.frame).or_else(|| {
            match self.unpark(at.frame) {
                Some(task) => self.split(task, sums),
                None => self.split_parked_tasks(sums),
            }
            self.by_frame.remove(at.frame)
        })?;
        suspension.uncount(sums);
        if suspension.progress.code != at.code {
            return None;
        }
        if suspension.paused && !sums.is_paused() {
            // The call did outlive the pause, so the time since recording resumed is its own.
            (suspension.paused, suspension.progress.since) = (false, sums.resumed_at);
        }
        suspension.book(sums, wall);
        Some(suspension)
    }

    /// Removes the parked task whose root has this frame.
    #[inline(always)]
    pub fn unpark(&mut self, root: usize) -> Option<ParkedTask> {
        // The processor fetches the rest of a long stack by itself.
        let fetch = |next: &Option<ParkedTask>| {
            next.iter().for_each(|it| it.calls.iter().take(3).for_each(prefetch));
        };
        self.parked_tasks.prefetching_slot(root, 1, fetch)?.take()
    }

    /// Turns all parked tasks into single suspensions. Each has to park again to be split again, so the
    /// cost is no more than that of never parking.
    #[inline]
    pub fn split_parked_tasks(&mut self, sums: &mut Sums) {
        if self.parked_tasks.slots() > 0 {
            for task in std::mem::take(&mut self.parked_tasks).into_values() {
                self.split(task, sums);
            }
        }
    }

    #[inline(never)]
    pub fn split(&mut self, task: ParkedTask, sums: &mut Sums) {
        task.split(sums, |frame, suspension, sums| {
            // Of two calls with one frame, the earlier has ended without an event.
            let slot = self.by_frame.slot(frame);
            let is_stale = slot.is_some_and(|it| it.progress.since > suspension.progress.since);
            if let Some(stale) = if is_stale { Some(suspension) } else { slot.replace(suspension) }
            {
                stale.uncount(sums);
            }
        });
    }

    /// For a call that is about to begin. Most get the frame that was last freed, which saves the lookups.
    #[inline(always)]
    pub fn has_frame(&mut self, frame: usize) -> bool {
        std::mem::take(&mut self.last_ended_frame) != frame
            && (self.by_frame.get(frame).is_some() || self.parked_tasks.get(frame).is_some())
    }

    /// Forgets a call that ended without an event, and gives the task that it was in.
    #[cold]
    pub fn discard(&mut self, frame: usize, sums: &mut Sums) -> Option<WorkId> {
        if let Some(task) = self.parked_tasks.remove(frame) {
            // Closing a coroutine closes the one that it awaits.
            task.discard(sums);
            self.discard(frame, sums);
            return Some(task.id);
        }
        let stale = self.by_frame.remove(frame)?;
        for suspension in self.regions.remove(&frame).iter().flatten().chain([&stale]) {
            suspension.uncount(sums);
        }
        Some(stale.task)
    }

    /// Parked tasks are left out.
    pub fn contains(&self, at: Activation) -> bool {
        self.by_frame.get(at.frame).is_some_and(|it| it.progress.code == at.code)
    }

    pub fn end_recursive_awaits(&mut self, sums: &mut Sums) {
        self.recursive.end(&mut self.by_frame, &mut self.regions, sums);
    }

    #[inline]
    pub fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    pub fn hold_region(&mut self, owner: usize, region: Suspension) {
        self.regions.entry(owner).or_default().push(region);
    }

    /// Ends the suspension of a frame's regions, with their awaiting booked. Returns them innermost first.
    pub fn take_regions(&mut self, owner: usize, sums: &mut Sums, wall: u64) -> Vec<Suspension> {
        let mut regions = self.regions.remove(&owner).unwrap_or_default();
        for region in &mut regions {
            region.uncount(sums);
            region.book(sums, wall);
        }
        regions
    }

    /// Treats the generators and coroutines on a stack that is being dropped as having yielded.
    pub fn add_resumable_calls(&mut self, stack: &Stack, wall: u64) {
        for call in stack.calls.iter().filter(|it| it.has(flag::RESUMABLE)) {
            let suspension = Suspension::of(call, false, wall);
            self.by_frame.insert(call.activation.frame, suspension);
        }
    }

    pub fn progress_by_frame(&self) -> Vec<(usize, Progress)> {
        self.by_frame.iter().map(|(frame, it)| (frame, it.handed_over())).collect()
    }

    /// Recording stops, so any of these calls may end unseen.
    pub fn pause(&mut self) {
        self.regions.clear();
        for suspension in self.by_frame.values_mut() {
            suspension.paused = true;
        }
    }

    /// Lets `visit` see, and renumber, each call's place.
    pub fn for_each_place(&mut self, visit: &mut dyn FnMut(&mut NodeRef)) {
        self.iter_mut().for_each(|it| visit(&mut it.place));
        let parked = self.parked_tasks.values_mut().flat_map(|it| &mut it.calls);
        parked.for_each(|it| visit(&mut it.place));
    }

    /// Parked tasks are left out, here and in [`Self::iter_mut`].
    pub fn iter(&self) -> impl Iterator<Item = &Suspension> {
        self.by_frame.values().chain(self.regions.values().flatten())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Suspension> {
        self.by_frame.values_mut().chain(self.regions.values_mut().flatten())
    }

    pub fn heap_bytes(&self) -> usize {
        self.by_frame.heap_bytes()
            + self.parked_tasks.heap_bytes()
            + self
                .parked_tasks
                .values()
                .map(|it| it.calls.capacity() * size_of::<Call>())
                .sum::<usize>()
            + table_bytes::<(usize, Vec<Suspension>, Suspension)>(self.regions.capacity())
    }
}
