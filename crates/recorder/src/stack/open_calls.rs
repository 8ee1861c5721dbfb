//! The calls that are open on one thread or greenlet.

use rustc_hash::FxHashMap;
use yrs_model::NONE;
use yrs_system::clock::Stamp;

use super::{OpenWait, RecursionIndex, Running, WorkId};
use crate::sums::{Partitions, Split, Sums, Tree, add_time};
use crate::{Activation, Call, Ending, NodeId, NodeRef, PartitionId, flag};

/// The line that a call is on.
pub struct LineCursor {
    pub partition: PartitionId,
    pub slot: u32,
    /// No outer call is on the same line. If one were, its time would already include this call's.
    pub is_outermost: bool,
    pub since: Stamp,
}

impl LineCursor {
    #[inline(always)]
    pub fn book(&mut self, partitions: &mut Partitions, now: Stamp) {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        if self.is_outermost {
            add_time(&mut partitions[self.partition].lines[self.slot as usize].values, elapsed);
        }
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Stack {
    pub calls: Vec<Call>,
    /// The CPU time and overhead that the thread spent while this stack was parked. Its wall time is zero.
    pub(super) lag: Stamp,
    /// The frame of the profiler's own code inside which calls are not to be recorded.
    pub muted_by: Option<Activation>,
    /// One for each call that is on a line, in the same order.
    pub cursors: Vec<LineCursor>,
    /// How many cursors, the last one aside, are on each line.
    pub(super) outer_lines: FxHashMap<(PartitionId, u32), u32>,
    pub(super) recursion: Option<Box<RecursionIndex>>,
    /// One for each call that has [`flag::HAS_SPLIT`], in the same order.
    splits: Vec<Unbooked>,
    /// How many calls were open when the garbage collector began, if it is running.
    pub collecting_at: Option<usize>,
    /// The work that the calls belong to, innermost last.
    #[allow(clippy::vec_box)] // They move in and out at every step.
    pub works: Vec<Box<Running>>,
    /// Whether this is another stack than the one that its thread was first seen on.
    pub is_greenlet: bool,
    /// The stack's row on the timeline.
    pub lane: u32,
    /// A reading has put the open calls on the timeline up to this time.
    pub drawn_until: u64,
    /// When frames that were already running were taken over as the outermost calls.
    pub taken_over_at: Option<u64>,
    /// See [`Self::need_open_calls`].
    pub(super) needed_at: Option<u64>,
    /// The depth of the root of the task whose step ended last, and when that was.
    pub last_step_of_task: (usize, u64),
}

/// An open call's waits. They are booked along with its time, so that no reading sees only one of the two.
#[derive(Default)]
struct Unbooked {
    own: Split,
    total: Split,
}

impl Stack {
    /// The thread's time as this stack's calls see it.
    #[inline(always)]
    pub fn local(&self, now: Stamp) -> Stamp {
        Stamp { wall: now.wall, ..now - self.lag }
    }

    #[inline(always)]
    pub fn innermost(&self) -> Option<&Call> {
        self.calls.last()
    }

    #[inline(always)]
    pub fn is_innermost(&self, activation: Activation) -> bool {
        self.innermost().is_some_and(|call| call.activation == activation)
    }

    /// The node of the innermost call, or [`NONE`].
    #[inline(always)]
    pub fn parent_node(&self) -> NodeId {
        self.innermost().map_or(NONE, |call| call.place.node)
    }

    /// The task that the innermost call belongs to.
    #[inline(always)]
    pub fn running_task(&self) -> Option<&Running> {
        self.works.last().map(|it| &**it).filter(|it| it.work.is_task)
    }

    pub fn refers_to(&self, partition: PartitionId, tree: &Tree) -> bool {
        self.calls.iter().any(|call| tree[call.place.node].partition == partition)
            || self.works.iter().any(|it| it.away.is_some_and(|away| away.partition == partition))
    }

    pub fn depth_of(&self, activation: Activation) -> Option<usize> {
        self.calls.iter().rposition(|call| call.activation == activation)
    }

    /// The innermost call's caller: its depth, and its callees' time once that call has left.
    #[inline(always)]
    pub fn next_out(&self, wall: u64) -> (usize, u64) {
        let time = match &self.calls[..] {
            [.., caller, call] => caller.in_callees.wall.wrapping_add(wall - call.since.wall),
            _ => 0,
        };
        (self.calls.len().wrapping_sub(2), time)
    }

    /// The innermost call is about to await. Returns its task, and whether it is that task's first to suspend.
    #[inline(always)]
    pub fn begin_awaiting(&mut self, wall: u64) -> (WorkId, bool) {
        let (next, depth) = (self.next_out(wall), self.calls.len() - 1);
        let Some(running) = self.works.last_mut().filter(|it| it.work.is_task) else {
            return (NONE, true);
        };
        // A caller that steps a coroutine by hand keeps running. A reading resets `in_callees` to zero.
        let in_callees = self.calls[depth].in_callees.wall;
        let follows =
            |away: &&mut OpenWait| away.next.0 == depth && [away.next.1, 0].contains(&in_callees);
        let Some(away) = running.away.as_mut().filter(follows) else { return (running.id, true) };
        away.next = next;
        (running.id, false)
    }

    #[inline(always)]
    pub fn place(&self, depth: usize) -> NodeRef {
        self.calls[depth].place
    }

    /// Pushes a step of a call that has `spent` this much wall time already.
    #[inline(always)]
    pub fn push_step(
        &mut self,
        place: NodeRef,
        at: Activation,
        flags: u16,
        spent: u64,
        now: Stamp,
    ) {
        self.push_resumed(place, at, flags, (spent, spent), now);
    }

    /// See [`Call`] for `earlier` and `unbroken`.
    #[inline(always)]
    pub fn push_resumed(
        &mut self,
        place: NodeRef,
        at: Activation,
        flags: u16,
        (earlier, unbroken): (u64, u64),
        now: Stamp,
    ) {
        let call = self.new_call(place, at, now);
        self.calls.push(Call { flags: flags | flag::RANKED, earlier, unbroken, ..call });
    }

    /// Pushes a call of an ordinary function, within the node budget.
    #[inline(always)]
    pub fn push(&mut self, place: NodeRef, at: Activation, now: Stamp) {
        self.calls.push(self.new_call(place, at, now));
    }

    /// As [`Self::push`], for a call that began at `since`, and whose callees have taken some time already.
    #[inline(always)]
    pub fn push_with_callees(
        &mut self,
        place: NodeRef,
        at: Activation,
        since: Stamp,
        in_callees: Stamp,
    ) {
        self.calls.push(Call { in_callees, ..self.new_call(place, at, since) });
    }

    #[inline(always)]
    fn new_call(&self, place: NodeRef, activation: Activation, now: Stamp) -> Call {
        let (since, step_began) = (self.local(now), now.wall);
        let (flags, called_at, in_callees, earlier, unbroken) = Default::default();
        Call {
            activation,
            place,
            flags,
            called_at,
            since,
            in_callees,
            step_began,
            earlier,
            unbroken,
        }
    }

    /// Pushes back a call that was taken off with all of its time booked.
    pub fn push_again(&mut self, place: NodeRef, call: Call) {
        self.calls.push(Call { place, flags: call.flags & !flag::INDEXED | flag::RANKED, ..call });
    }

    /// How many of the outermost calls began before they were recorded.
    pub fn older_calls(&self) -> usize {
        self.calls.iter().take_while(|call| Some(call.step_began) == self.taken_over_at).count()
    }

    /// Adjusts stored depths after calls have been added to or removed from the bottom of the stack.
    pub fn shift_depths(&mut self, by: isize) {
        for running in &mut self.works {
            running.depth = running.depth.map(|depth| depth.saturating_add_signed(by));
            if let Some(away) = &mut running.away {
                away.next.0 = away.next.0.wrapping_add_signed(by);
            }
        }
        self.collecting_at = self.collecting_at.map(|depth| depth.saturating_add_signed(by));
    }

    #[inline(always)]
    pub fn pop(&mut self, elapsed: Stamp) {
        self.calls.pop();
        self.add_to_callees(elapsed);
    }

    #[inline(always)]
    pub fn add_to_callees(&mut self, elapsed: Stamp) {
        if let Some(caller) = self.calls.last_mut() {
            caller.in_callees += elapsed;
        }
    }

    /// Charges `split`, which ended at `now`, to the innermost call and to each open line.
    pub fn add_split(&mut self, split: Split, partitions: &mut Partitions, now: Stamp) {
        let local = self.local(now);
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.is_outermost) {
            cursor.book(partitions, local);
            let line = &mut partitions[cursor.partition].lines[cursor.slot as usize];
            split.add_to_totals(&mut line.values);
        }
        if let Some(unbooked) = self.calls.len().checked_sub(1).and_then(|it| self.unbooked(it)) {
            unbooked.own += split;
            unbooked.total += split;
        }
    }

    /// No call above `depth` may have unbooked waits.
    fn unbooked(&mut self, depth: usize) -> Option<&mut Unbooked> {
        if !self.calls[depth].has(flag::HAS_SPLIT) {
            self.calls[depth].flags |= flag::HAS_SPLIT;
            self.splits.push(Unbooked::default());
        }
        self.splits.last_mut()
    }

    /// Call after [`Tree::book`], from the innermost call outwards.
    #[inline(always)]
    pub fn book_split(&mut self, depth: usize, tree: &mut Tree) {
        if self.calls[depth].has(flag::HAS_SPLIT) {
            self.book_and_pass_on_split(depth, tree);
        }
    }

    #[cold]
    fn book_and_pass_on_split(&mut self, depth: usize, tree: &mut Tree) {
        let Unbooked { own, total } = self.splits.pop().unwrap_or_default();
        let place = self.place(depth);
        self.calls[depth].flags &= !flag::HAS_SPLIT;
        total.add_to_totals(tree.rare(place.node));
        own.add_to_own(tree.rare(place.node));
        if place.overflow != NONE {
            own.add_to_own(tree.rare(place.overflow));
        }
        if let Some(caller) = depth.checked_sub(1).and_then(|it| self.unbooked(it)) {
            caller.total += total;
        }
    }

    /// Books the open calls' time so far. They stay open.
    pub fn settle(&mut self, Sums { tree, partitions, .. }: &mut Sums, now: Stamp) {
        let (local, mut in_callee) = (self.local(now), Stamp::default());
        for depth in (0..self.calls.len()).rev() {
            self.calls[depth].in_callees += in_callee;
            in_callee = tree.book(&self.calls[depth], local, Ending::SoFar);
            self.calls[depth].flags |= flag::RANKED;
            self.book_split(depth, tree);
            (self.calls[depth].since, self.calls[depth].in_callees) = (local, Stamp::default());
        }
        for cursor in &mut self.cursors {
            cursor.book(partitions, local);
        }
    }

    /// Lets `change` see, and renumber, each open call's place.
    pub fn for_each_place(&mut self, mut change: impl FnMut(&mut NodeRef)) {
        for call in &mut self.calls {
            change(&mut call.place);
        }
        if let Some(recursion) = &mut self.recursion {
            recursion.forget_nodes();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.calls.capacity() * size_of::<Call>()
            + self.splits.capacity() * size_of::<Unbooked>()
            + self.cursors.capacity() * size_of::<LineCursor>()
            + self.recursion.as_ref().map_or(0, |recursion| recursion.heap_bytes())
    }
}
