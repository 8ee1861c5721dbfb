//! Turns one thread's events into sums. It is told the time, and knows nothing of Python.
//!
//! Every call is booked to a [node](tree): one for each call path and [strand](strand). A strand is
//! a context under a tag; a call belongs to the strand in which it began. A thread has one running
//! [stack](stack), and parks one for each greenlet that is switched out.

mod lines;
mod mirror;
mod open_strand;
mod read;
mod regions;
mod stack;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use open_strand::{Capture, Marks, Part, StrandId};
pub use read::Wanted;
pub use regions::Unreported;
pub use stack::{Activation, Callee};
pub use steps::{Entry, Progress};
pub use tree::{OVERFLOW, PathBudget};

use crate::clock::Stamp;
use crate::profile::{ContextId, NONE};
use open_strand::OpenStrands;
use stack::{Call, Stack, flag};
use steps::Suspension;
use tree::Tree;

#[repr(C)] // Keeps what every event reads side by side.
pub struct Recorder {
    strand: StrandId,
    stack: Stack,
    tree: Tree,
    strands: OpenStrands,
    /// When the current strand's time was last booked; `None` while paused.
    booked_until: Option<Stamp>,
    resumed_at: u64,
    stack_id: u64,
    parked: FxHashMap<u64, Parked>,
    /// Generators and coroutines between two steps, by frame address.
    suspended: FxHashMap<usize, Suspension>,
    /// Regions that were open in a frame when it suspended, innermost first.
    held_regions: FxHashMap<usize, Vec<Suspension>>,
    /// How many nodes and strands have been emptied since the last compaction.
    emptied: usize,
}

struct Parked {
    stack: Stack,
    /// The thread's CPU clock on parking.
    cpu: u64,
    strand: StrandId,
    /// For a context of its own, whose wall time goes on: how far that is booked.
    waiting_since: Option<u64>,
}

impl Recorder {
    /// Starts paused.
    pub fn new(context: ContextId, budget: Arc<PathBudget>) -> Self {
        let mut strands = OpenStrands::default();
        Self {
            strand: strands.intern(context, &Marks::default()),
            stack: Stack::default(),
            tree: Tree::new(budget),
            strands,
            booked_until: None,
            resumed_at: 0,
            stack_id: 0,
            parked: FxHashMap::default(),
            suspended: FxHashMap::default(),
            held_regions: FxHashMap::default(),
            emptied: 0,
        }
    }

    /// A call of an ordinary function. The clock is read last, so that the processor waits for it
    /// and for memory at the same time, and so that a new node's cost is not the callee's.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, activation: Activation, now: impl FnOnce() -> Stamp) {
        let place = self.place(callee, self.strand);
        self.tree.count_call(place);
        self.stack.push(place, activation, 0, 0, now());
    }

    /// A return or an unwinding. Does nothing, and gives `false`, unless the call is the innermost.
    #[inline(always)]
    pub fn exit_innermost(&mut self, activation: Activation, now: Stamp) -> bool {
        let innermost = self.stack.is_innermost(activation);
        if innermost {
            self.pop(now);
        }
        innermost
    }

    /// A return or an unwinding of any call, known or not.
    pub fn exit(&mut self, activation: Activation, now: Stamp) {
        let Some(depth) = self.stack.depth_of(activation) else {
            // It was resumed unannounced.
            self.release(activation, now);
            return;
        };
        let regions = self.unwind_above(depth, now);
        self.pop(now);
        self.reopen_regions(regions, now);
    }

    #[inline(always)]
    fn place(&mut self, callee: Callee, strand: StrandId) -> tree::Place {
        let parent = self.stack.innermost().map_or(NONE, |frame| frame.place.node);
        match self.tree.guess(parent, callee.site, strand) {
            Some(node) => tree::Place { node, marker: NONE },
            None => self.unguessed_place(parent, callee, strand),
        }
    }

    #[inline(never)]
    fn unguessed_place(
        &mut self,
        parent: tree::NodeId,
        callee: Callee,
        strand: StrandId,
    ) -> tree::Place {
        match self.tree.find(parent, callee.site, strand) {
            Some(node) => tree::Place { node, marker: NONE },
            None => self.new_place(callee, strand),
        }
    }

    #[inline(never)]
    fn new_place(&mut self, callee: Callee, strand: StrandId) -> tree::Place {
        let caller = self.stack.innermost().map(|frame| frame.place);
        let enclosures = self.stack.enclosures(callee, strand, &self.tree, &self.strands);
        self.tree.create(caller, callee, strand, enclosures, &mut self.strands)
    }

    /// Ends the innermost frame's step.
    #[inline(always)]
    fn pop(&mut self, now: Stamp) {
        let now = self.stack.local(now);
        let Some(frame) = self.stack.frames.last() else { return };
        let elapsed = self.tree.book(frame, now);
        self.tree.leave(frame.place.node);
        if frame.flags & flag::ON_A_LINE != 0 {
            self.leave_line(now);
        }
        self.stack.pop(elapsed);
    }

    /// Ends the frames above `depth`, whose exits were missed. Gives those that are regions.
    fn unwind_above(&mut self, depth: usize, now: Stamp) -> Vec<Call> {
        let mut regions = Vec::new();
        while let Some(frame) = self.stack.frames[depth + 1..].last().copied() {
            if frame.flags & flag::REGION != 0 {
                regions.push(frame);
            }
            self.pop(now);
        }
        regions
    }

    /// After a lapse in events: ends the frames above the innermost that is still running.
    /// Says whether there were any.
    pub fn prune(&mut self, is_running: impl Fn(Activation) -> bool, now: Stamp) -> bool {
        let frames = &self.stack.frames;
        let running = frames.iter().rposition(|frame| is_running(frame.activation));
        let calls = running.map_or(0, |depth| depth + 1);
        let alive =
            calls + frames[calls..].iter().take_while(|it| it.flags & flag::REGION != 0).count();
        let has_ended = self.stack.frames.len() > alive;
        while self.stack.frames.len() > alive {
            self.pop(now);
        }
        self.stack.muted_by = None;
        has_ended
    }

    /// The frame of the profiler's own code inside which calls are not to be recorded.
    pub fn muted_by(&mut self) -> &mut Option<Activation> {
        &mut self.stack.muted_by
    }

    /// Whether no call is open on the running stack.
    pub fn is_idle(&self) -> bool {
        self.stack.frames.is_empty()
    }

    pub fn context(&self) -> ContextId {
        self.strands[self.strand].context
    }

    #[inline]
    pub fn is_in_strand(&self, context: ContextId, marks: &Marks) -> bool {
        self.strands[self.strand].is(context, marks)
    }

    /// Books calls from now on to this context and marks.
    pub fn set_strand(&mut self, context: ContextId, marks: &Marks, now: Stamp) {
        self.book_strand(now);
        let switched = context != self.context() && !self.is_paused();
        self.strand = self.strands.intern(context, marks);
        self.count_switches(switched.into());
    }

    pub fn count_switches(&mut self, count: u64) {
        self.strands[self.strand].switches += count;
    }

    fn book_strand(&mut self, now: Stamp) {
        if let Some(since) = &mut self.booked_until {
            self.strands[self.strand].time += now - std::mem::replace(since, now);
        }
    }

    pub fn stack_id(&mut self) -> &mut u64 {
        &mut self.stack_id
    }

    /// Parks the running stack and takes up stack `id`. With `is_context`, the stack being left
    /// is a context of its own, which waits until it is taken up again.
    pub fn switch_stack(&mut self, id: u64, is_context: bool, now: Stamp) {
        let next = match self.unpark(id) {
            Some(mut parked) => {
                parked.book_wait(&mut self.strands, now.wall);
                parked.stack.cpu_lag += now.cpu - parked.cpu;
                parked.stack
            }
            None => Stack::default(),
        };
        let stack = std::mem::replace(&mut self.stack, next);
        let id = std::mem::replace(&mut self.stack_id, id);
        if is_context || !stack.frames.is_empty() || stack.muted_by.is_some() {
            let (strand, waiting_since) = (self.strand, is_context.then_some(now.wall));
            self.strands[strand].parked += 1;
            self.parked.insert(id, Parked { stack, cpu: now.cpu, strand, waiting_since });
        }
    }

    /// Forgets a parked stack that will not run again.
    pub fn discard_stack(&mut self, id: u64) {
        self.unpark(id);
    }

    fn unpark(&mut self, id: u64) -> Option<Parked> {
        self.parked.remove(&id).inspect(|parked| self.strands[parked.strand].parked -= 1)
    }

    pub fn is_paused(&self) -> bool {
        self.booked_until.is_none()
    }

    pub fn resume(&mut self, now: Stamp) {
        self.booked_until = Some(now);
        self.resumed_at = now.wall;
        self.count_switches(1);
    }

    /// Books everything up to `now` and lets go of the open calls, whose exits may be missed.
    pub fn pause(&mut self, now: Stamp) {
        if self.is_paused() {
            return;
        }
        self.settle(None, now);
        let parked = std::mem::take(&mut self.parked).into_values().map(|parked| parked.stack);
        for stack in parked.chain([std::mem::take(&mut self.stack)]) {
            for frame in &stack.frames {
                self.remember_as_counted(frame, now.wall);
            }
        }
        self.held_regions.clear();
        self.suspended.values_mut().for_each(|suspension| suspension.paused = true);
        self.strands.iter_mut().for_each(|strand| (strand.awaiting, strand.parked) = (0, 0));
        self.booked_until = None;
    }

    pub fn heap_bytes(&self) -> usize {
        let stacks = self.parked.values().map(|parked| &parked.stack).chain([&self.stack]);
        self.tree.heap_bytes()
            + self.strands.heap_bytes()
            + stacks.map(Stack::heap_bytes).sum::<usize>()
            + table_bytes::<(u64, Parked)>(self.parked.capacity())
            + table_bytes::<(usize, Suspension)>(self.suspended.capacity())
            + table_bytes::<(usize, Vec<Suspension>, Suspension)>(self.held_regions.capacity())
    }
}

impl Parked {
    fn book_wait(&mut self, strands: &mut OpenStrands, wall: u64) {
        if let Some(since) = &mut self.waiting_since {
            strands[self.strand].time.wall += wall - std::mem::replace(since, wall);
        }
    }
}

/// The memory behind a hash table of `T`: a control byte for each slot, and one slot in eight spare.
pub fn table_bytes<T>(capacity: usize) -> usize {
    capacity * (size_of::<T>() + 1) * 8 / 7
}
