//! One thread's sums: its call tree, its strands, and the strand that new calls are booked to.

use rustc_hash::FxHashMap;
use yrs_model::{Arrow, ContextId, Event, LEAST_LONG_NS, Measure, NONE, Slow, What};
use yrs_system::clock::{Meter, Stamp};

use super::absorbed::Absorbed;
use super::budget::Loan;
use super::open_strand::{OpenStrand, OpenStrands, Owner, add_time};
use super::shared::Shared;
use super::tree::Tree;
use crate::call::{PathId, Place, StrandId};
use crate::work::BranchRef;
use crate::{Leases, Marks, table_bytes};

#[repr(C)] // Keeps what every event reads side by side.
pub struct Sums {
    /// The strand that new calls are booked to.
    pub(crate) strand: StrandId,
    /// A call at least this long also counts for latency, percentiles and the timeline.
    pub(crate) least_long: u64,
    pub meter: Meter,
    pub(crate) tree: Tree,
    pub(crate) strands: OpenStrands,
    /// Those of the current strand.
    pub(crate) leases: Leases,
    /// When the current strand's time was last booked; `None` while paused.
    booked_until: Option<Stamp>,
    pub(crate) resumed_at: u64,
    /// An event at least this long goes on the timeline.
    pub(crate) least_drawn: u64,
    pub(crate) shared: Shared,
    /// The logical path of each call path that has needed one.
    pub(super) branches: FxHashMap<PathId, BranchRef>,
    /// One unit for each entry of absorbed work.
    pub(crate) absorbed: Loan,
    pub(super) garbage: Garbage,
}

/// Counts that say when compacting is worth its cost.
#[derive(Default)]
pub(super) struct Garbage {
    /// How many nodes and strands have been emptied since the last compaction.
    pub emptied: usize,
    /// At most how many paths have lost their last use since paths were last compacted.
    pub paths: usize,
    /// How many strands were left when unwanted ones were last dropped or handed over.
    pub strands_kept: usize,
}

impl Sums {
    /// Starts paused, and under no lease. Captures will know the recorder by `id`.
    pub(crate) fn new(id: u64, context: ContextId, shared: &Shared) -> Self {
        let (mut strands, leases) = (OpenStrands::new(id), Leases::default());
        Self {
            strand: strands.intern(context, &Marks::default(), &leases),
            least_long: LEAST_LONG_NS,
            meter: Meter::default(),
            tree: Tree::new(shared.budgets.nodes.clone()),
            strands,
            leases,
            booked_until: None,
            resumed_at: 0,
            least_drawn: u64::MAX,
            shared: shared.clone(),
            branches: FxHashMap::default(),
            absorbed: Loan::new(shared.budgets.absorbed.clone()),
            garbage: Garbage::default(),
        }
    }

    #[inline]
    pub fn owner(&self, strand: StrandId) -> &Owner {
        &self.strands[strand].owner
    }

    /// Who new calls are booked to.
    #[inline]
    pub fn current(&self) -> &Owner {
        self.owner(self.strand)
    }

    /// Books calls from now on to this context, under these marks. With `leases`, those change too.
    /// Open calls stay where they are.
    pub fn set_strand(
        &mut self,
        context: ContextId,
        marks: &Marks,
        leases: Option<Leases>,
        now: Stamp,
    ) {
        if let Some(leases) = leases {
            self.leases = leases;
        }
        self.book_strand(now);
        let switched = context != self.current().context && !self.is_paused();
        self.strand = self.strands.intern(context, marks, &self.leases);
        self.count_switches(switched.into());
    }

    /// The strand of the current context and leases that has these marks.
    pub(crate) fn strand_under(&mut self, marks: &Marks) -> StrandId {
        let context = self.current().context;
        if self.current().is(context, marks) {
            return self.strand;
        }
        self.strands.intern(context, marks, &self.leases)
    }

    /// The same context and marks, for a call that goes on after the leases have changed.
    #[inline]
    pub(crate) fn under_current_leases(&mut self, strand: StrandId) -> StrandId {
        match self.strands[strand].owner.leases == self.leases {
            true => strand,
            false => self.strands.variant(strand, |owner| owner.leases = self.leases.clone()),
        }
    }

    #[inline]
    pub fn count_switches(&mut self, count: u64) {
        self.strands[self.strand].figures[Measure::Switches] += count;
    }

    pub(crate) fn book_strand(&mut self, now: Stamp) {
        if let Some(since) = &mut self.booked_until {
            add_time(&mut self.strands[self.strand].figures, now - std::mem::replace(since, now));
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.booked_until.is_none()
    }

    pub(crate) fn resume(&mut self, now: Stamp) {
        (self.booked_until, self.resumed_at) = (Some(now), now.wall);
        self.count_switches(1);
    }

    /// The time so far must have been booked.
    pub(crate) fn pause(&mut self) {
        self.booked_until = None;
        for strand in self.strands.iter_mut() {
            (strand.awaiting, strand.parked) = (0, 0);
        }
    }

    pub(crate) fn strand_with(&mut self, marks: &Marks) -> &mut OpenStrand {
        let strand = self.strand_under(marks);
        &mut self.strands[strand]
    }

    /// `marks` are those that were in force inside it.
    pub fn count_block(&mut self, marks: &Marks, elapsed: u64) {
        let strand = self.strand_with(marks);
        strand.figures[Measure::Blocks] += 1;
        strand.figures[Measure::Elapsed] += elapsed;
        strand.figures[Measure::MaxBlock] = strand.figures[Measure::MaxBlock].max(elapsed);
        strand.notes().block_durations.note(elapsed);
    }

    pub fn keep_slow_block(&mut self, marks: &Marks, slow: Slow) {
        self.strand_with(marks).notes().slowest.add([slow]);
    }

    /// Events at least this long go on the timeline.
    pub fn set_timeline(&mut self, least: Option<u64>) {
        self.least_drawn = least.map_or(u64::MAX, |least| least.max(1));
        self.least_long = self.least_drawn.min(LEAST_LONG_NS);
    }

    #[inline]
    pub(crate) fn draw(
        &self,
        strand: StrandId,
        (lane, what): (u32, What),
        (began, ended): (u64, u64),
        arrow: Option<Arrow>,
    ) {
        let length = ended.saturating_sub(began);
        if length >= self.least_drawn {
            self.shared
                .timelines
                .add(Event { length, began, lane, what, arrow }, self.owner(strand));
        }
    }

    pub(crate) fn has_timeline(&self) -> bool {
        self.least_drawn != u64::MAX
    }

    #[inline]
    pub(crate) fn branch_of(&mut self, place: Place) -> BranchRef {
        let path =
            if place.overflow == NONE { place.path } else { self.tree.path_of(place.overflow) };
        self.branches.get(&path).copied().unwrap_or_else(|| self.find_branch(path))
    }

    #[cold]
    fn find_branch(&mut self, mut path: u32) -> BranchRef {
        let (paths, mut missing) = (&self.tree.paths, Vec::new());
        while path != NONE && !self.branches.contains_key(&path) && paths[path].branch() == NONE {
            missing.push(path);
            path = paths[path].parent();
        }
        let known = match path {
            NONE => BranchRef::ROOT,
            _ => *self
                .branches
                .entry(path)
                .or_insert_with(|| self.shared.branches.get(paths[path].branch())),
        };
        missing.into_iter().rfold(known, |parent, path| {
            *self.branches.entry(path).or_insert(self.shared.branches.child(
                parent.id,
                paths[path].site,
                false,
            ))
        })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.tree.heap_bytes()
            + self.strands.heap_bytes()
            + Absorbed::bytes_for(self.absorbed.count())
            + table_bytes::<(PathId, BranchRef)>(self.branches.capacity())
    }
}
