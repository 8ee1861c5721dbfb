//! The recorder, and what it does with ordinary calls.

use rustc_hash::FxHashMap;
use yrs_model::{ContextId, LEAST_LONG_NS, Measure, NONE};
use yrs_system::clock::{Chore, Meter, Stamp};

use crate::dense_map::DenseMap;
use crate::leases::Leases;
use crate::marks::Marks;
use crate::stack::call::{Activation, Call, Callee, Ending, Extra, PathId, Place, StrandId, flag};
use crate::stack::open_calls::{Parked, Stack};
use crate::stack::running::{Running, WorkId};
use crate::sums::absorbed::Absorbed;
use crate::sums::budget::Loan;
use crate::sums::enclosure::Enclosures;
use crate::sums::open_strand::{OpenStrands, add_time};
use crate::sums::shared::Shared;
use crate::sums::tree::{Key, Tree};
use crate::suspensions::suspension::{Chain, Suspension};
use crate::table_bytes;
use crate::waits::explainer::Explainer;
use crate::work::{BranchRef, Spawn};

#[repr(C)] // Keeps what every event reads side by side.
pub struct Recorder {
    pub(crate) strand: StrandId,
    /// A call at least this long gets a closer look as it ends.
    pub(crate) least_long: u64,
    pub(crate) meter: Meter,
    pub(crate) stack: Stack,
    pub(crate) tree: Tree,
    pub(crate) strands: OpenStrands,
    /// Those of the current strand.
    pub(crate) leases: Leases,
    /// When the current strand's time was last booked; `None` while paused.
    pub(crate) booked_until: Option<Stamp>,
    pub(crate) resumed_at: u64,
    pub(crate) awaiter_resumed_at: u64,
    pub(crate) stack_id: u64,
    pub(crate) parked: FxHashMap<u64, Parked>,
    /// Generators and coroutines between two steps, by frame address.
    pub(crate) suspended: DenseMap<Suspension>,
    /// Regions that were open in a frame when it suspended, innermost first.
    pub(crate) held_regions: FxHashMap<usize, Vec<Suspension>>,
    pub(crate) chain: Chain,
    /// How many nodes and strands have been emptied since the last compaction.
    pub(crate) emptied: usize,
    /// At most how many paths have lost their last use since paths were last compacted.
    pub(crate) paths_freed: usize,
    /// How many strands were left when those that nobody wants were last dropped.
    pub(crate) strands_after_drop: usize,
    /// One for each entry of absorbed work.
    pub(crate) absorbed: Loan,
    /// Whether coming back from a wait counts as a switch.
    pub(crate) counts_waits: bool,
    pub(crate) explainer: Option<Box<Explainer>>,
    pub(crate) shared: Shared,
    pub(crate) least_drawn: u64,
    /// Those of the paths that have needed one.
    pub(crate) branches: FxHashMap<PathId, BranchRef>,
    pub(crate) expected: Option<Spawn>,
    /// Tasks that have had no step, by frame address.
    pub(crate) unbegun: FxHashMap<usize, Spawn>,
    /// Tasks between two steps.
    pub(crate) tasks: DenseMap<Box<Running>>,
    pub(crate) last_work: WorkId,
    /// A coroutine that is not recorded has entered a block, which belongs to the one that it awaits.
    pub(crate) is_next_task_a_block: bool,
    /// The `contextvars` context has changed since a task's step last ended.
    pub(crate) has_new_context: bool,
    /// The ids of parked stacks, by their innermost frames.
    pub(crate) parked_by_frame: FxHashMap<usize, u64>,
    /// See [`Self::need_open_calls`].
    pub(crate) needed_at: Option<u64>,
}

impl Recorder {
    /// Starts paused, and under no lease. Captures will know it by `id`.
    pub fn new(id: u64, context: ContextId, shared: &Shared, counts_waits: bool) -> Self {
        let (mut strands, leases) = (OpenStrands::new(id), Leases::default());
        Self {
            strand: strands.intern(context, &Marks::default(), &leases),
            meter: Meter::default(),
            stack: Stack::default(),
            tree: Tree::new(shared.budgets.nodes.clone()),
            strands,
            leases,
            booked_until: None,
            resumed_at: 0,
            awaiter_resumed_at: 0,
            stack_id: 0,
            parked: FxHashMap::default(),
            suspended: DenseMap::default(),
            held_regions: FxHashMap::default(),
            chain: Chain::default(),
            emptied: 0,
            paths_freed: 0,
            strands_after_drop: 0,
            absorbed: Loan::new(shared.budgets.absorbed.clone()),
            counts_waits,
            explainer: None,
            shared: shared.clone(),
            least_long: LEAST_LONG_NS,
            least_drawn: u64::MAX,
            branches: FxHashMap::default(),
            expected: None,
            unbegun: FxHashMap::default(),
            tasks: DenseMap::default(),
            last_work: 0,
            is_next_task_a_block: false,
            has_new_context: false,
            parked_by_frame: FxHashMap::default(),
            needed_at: None,
        }
    }

    #[inline(always)]
    pub fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    /// Does a chore, and charges what that costs on average.
    #[inline(always)]
    pub(crate) fn metered<R>(&mut self, chore: Chore, work: impl FnOnce(&mut Self) -> R) -> R {
        let mark = self.meter.begin(chore);
        let result = work(self);
        self.meter.end(chore, mark);
        result
    }

    /// A call of an ordinary function. The clock is read last, so that the processor waits for it
    /// and for memory at the same time, and so that a new node's cost is not the callee's.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, at: Activation, now: impl FnOnce(&mut Self) -> Stamp) {
        let parent = self.stack.innermost().map_or(NONE, |call| call.node);
        match self.tree.guess(parent, callee, self.strand) {
            Some(place) => self.enter_at(place, at, now),
            None => self.enter_unguessed(callee, at, now),
        }
    }

    #[inline(never)]
    fn enter_unguessed(
        &mut self,
        callee: Callee,
        at: Activation,
        now: impl FnOnce(&mut Self) -> Stamp,
    ) {
        if self.expected.is_some() {
            let now = now(self);
            return self
                .expected
                .take()
                .map_or((), |it| self.begin_spawned(it, callee, at, 0, now));
        }
        let place = self.metered(
            Chore::Lookup,
            #[inline(always)]
            |it| it.find_place(callee, it.strand),
        );
        self.enter_at(place, at, now);
    }

    #[inline(always)]
    fn enter_at(&mut self, place: Place, at: Activation, now: impl FnOnce(&mut Self) -> Stamp) {
        self.tree.count_call(place);
        let now = now(self);
        match place.overflow {
            NONE => self.stack.push(place, at, 0, now),
            _ => {
                self.tree.count_as_ranked(place.node);
                self.stack.push_step(place, at, 0, 0, now);
            }
        }
    }

    /// A return or an unwinding. Does nothing, and gives `false`, unless the call is the innermost.
    #[inline(always)]
    pub fn exit_innermost(&mut self, activation: Activation, now: Stamp) -> bool {
        let innermost = self.stack.is_innermost(activation);
        if innermost {
            self.pop(now, Ending::Call);
        }
        innermost
    }

    /// A return or an unwinding of any call, known or not.
    pub fn exit(&mut self, activation: Activation, now: Stamp) {
        let Some(depth) = self.stack.depth_of(activation) else {
            return self.finish_suspended(activation, now);
        };
        // The exits of the calls above it were missed. Regions outlive it, and go to its caller.
        let regions = self.lift(depth, now, |at, call| at > depth && call.has(flag::REGION));
        for mut region in regions {
            region.activation.frame = self.stack.innermost().map_or(0, |it| it.activation.frame);
            self.put_back(&region, now);
        }
    }

    #[inline(always)]
    pub(crate) fn place(&mut self, callee: Callee, strand: StrandId) -> Place {
        let parent = self.stack.innermost().map_or(NONE, |call| call.node);
        match self.tree.guess(parent, callee, strand) {
            Some(place) => place,
            None => self.unguessed_place(callee, strand),
        }
    }

    #[inline(never)]
    fn unguessed_place(&mut self, callee: Callee, strand: StrandId) -> Place {
        self.find_place(callee, strand)
    }

    #[inline(always)]
    fn find_place(&mut self, callee: Callee, strand: StrandId) -> Place {
        let (from, parent) = self.stack.innermost().map_or((NONE, NONE), |it| (it.path, it.node));
        let path = self.tree.paths.follow(from, callee);
        if let Some(path) = path {
            let key = Key { path, parent, strand };
            if let Some(node) = self.tree.find(key) {
                return Place { path, node, overflow: NONE };
            }
            if let Some(node) = self.tree.create_plain(key, &mut self.strands) {
                return Place { path, node, overflow: NONE };
            }
        }
        self.new_place(path, callee, strand)
    }

    #[inline(never)]
    fn new_place(&mut self, path: Option<PathId>, callee: Callee, strand: StrandId) -> Place {
        let Self { stack, tree, strands, meter, .. } = self;
        let mark = meter.mark();
        let from = stack.calls.len().checked_sub(1).map_or(Place::ROOT, |top| stack.place(top));
        let enclosures = match path {
            Some(path) if !tree.paths[path].is_recursive => Enclosures::default(),
            _ => {
                let mirror = stack.mirror.get_or_insert_default();
                mirror.enclosures(&mut stack.calls, (callee, strand), tree, strands)
            }
        };
        let place = tree.create(from, path, (callee, strand), enclosures, strands);
        meter.charge_from(mark);
        place
    }

    /// Takes the innermost call off the stack.
    #[inline(always)]
    pub(crate) fn pop(&mut self, now: Stamp, ending: Ending) {
        let Some(call) = self.stack.calls.last() else { return };
        let elapsed = self.stack.local(now) - call.since;
        if call.has(!flag::MIRRORED) || elapsed.wall >= self.least_long || ending != Ending::Call {
            return self.pop_unusual(now, ending);
        }
        self.tree.add_time(call.node, elapsed, elapsed - call.in_callees);
        self.tree.note_duration(call.node, elapsed.wall, ending);
        self.tree.paths.pass(call.path, true);
        self.stack.pop(elapsed);
    }

    #[inline(never)]
    fn pop_unusual(&mut self, now: Stamp, ending: Ending) {
        match ending {
            Ending::Call => self.metered(Chore::Ending, |it| it.pop_any(now, Ending::Call)),
            _ => self.pop_unfinished(now, ending),
        }
    }

    #[cold]
    fn pop_unfinished(&mut self, now: Stamp, ending: Ending) {
        self.pop_any(now, ending);
    }

    /// The stack must not be empty.
    #[inline(always)]
    pub(crate) fn pop_any(&mut self, now: Stamp, ending: Ending) {
        let depth = self.stack.calls.len() - 1;
        self.pop_known((self.stack.calls[depth], self.stack.extra(depth)), now, ending);
    }

    /// For a caller that has looked at the innermost call already.
    #[inline(always)]
    pub(crate) fn pop_known(&mut self, (call, extra): (Call, Extra), now: Stamp, ending: Ending) {
        let (depth, local) = (self.stack.calls.len() - 1, self.stack.local(now));
        let elapsed = self.tree.book(&call, extra, local, ending);
        self.tree.paths.pass(call.path, true);
        let length = match ending {
            Ending::Call | Ending::Yield => now.wall - extra.began(),
            _ => now.wall - extra.step_began,
        };
        if length >= self.least_long {
            self.note_long(depth, ending, now.wall);
        }
        if self.stack.works.last().is_some_and(|it| it.depth == Some(depth)) {
            self.leave_work(depth, ending, now);
        }
        if call.has(flag::HAS_SPLIT) {
            self.stack.book_split(depth, &mut self.tree);
        }
        if call.has(flag::ON_A_LINE) {
            self.leave_line(local);
        }
        self.stack.pop(elapsed);
    }

    /// The frame of the profiler's own code inside which calls are not to be recorded.
    pub fn muted_by(&mut self) -> &mut Option<Activation> {
        &mut self.stack.muted_by
    }

    /// Whether no call is open on the running stack.
    pub fn is_idle(&self) -> bool {
        self.stack.calls.is_empty()
    }

    pub fn innermost(&self) -> Option<Activation> {
        self.stack.innermost().map(|call| call.activation)
    }

    pub fn context(&self) -> ContextId {
        self.strands[self.strand].owner.context
    }

    #[inline]
    pub fn is_in_strand(&self, context: ContextId, marks: &Marks) -> bool {
        self.strands[self.strand].owner.is(context, marks)
    }

    /// Books calls from now on to this context, under these marks.
    pub fn set_strand(&mut self, context: ContextId, marks: &Marks, now: Stamp) {
        self.book_strand(now);
        let switched = context != self.context() && !self.is_paused();
        self.strand = self.strands.intern(context, marks, &self.leases);
        self.count_switches(switched.into());
    }

    pub fn leases(&self) -> &Leases {
        &self.leases
    }

    /// As [`Self::set_strand`], and under these leases. Open calls stay under those that they have.
    pub fn set_strand_and_leases(
        &mut self,
        context: ContextId,
        marks: &Marks,
        leases: Leases,
        now: Stamp,
    ) {
        self.leases = leases;
        self.set_strand(context, marks, now);
    }

    /// The same context and marks, for a call that goes on after the leases have changed.
    #[inline]
    pub(crate) fn under_current_leases(&mut self, strand: StrandId) -> StrandId {
        match self.strands[strand].owner.leases == self.leases {
            true => strand,
            false => self.strands.variant(strand, |owner| owner.leases = self.leases.clone()),
        }
    }

    pub fn count_switches(&mut self, count: u64) {
        self.strands[self.strand].figures[Measure::Switches] += count;
    }

    pub(crate) fn book_strand(&mut self, now: Stamp) {
        if let Some(since) = &mut self.booked_until {
            add_time(&mut self.strands[self.strand].figures, now - std::mem::replace(since, now));
        }
    }

    pub fn is_paused(&self) -> bool {
        self.booked_until.is_none()
    }

    pub fn heap_bytes(&self) -> usize {
        let stacks = self.parked.values().map(|parked| &parked.stack).chain([&self.stack]);
        self.tree.heap_bytes()
            + self.strands.heap_bytes()
            + Absorbed::bytes_for(self.absorbed.count())
            + stacks.map(Stack::heap_bytes).sum::<usize>()
            + table_bytes::<(u64, Parked)>(self.parked.capacity())
            + table_bytes::<(PathId, BranchRef)>(self.branches.capacity())
            + self.tasks.places() * size_of::<Running>()
            + self.suspended.heap_bytes()
            + table_bytes::<(usize, Vec<Suspension>, Suspension)>(self.held_regions.capacity())
    }
}
