//! One task, job, thread or greenlet.

use std::sync::Weak;

use rustc_hash::FxHashMap;
use yrs_model::Spent;

use super::children::{Child, Children, Ended, Spawn};
use super::covered::{Covered, Stretch};
use super::{LogicalPathId, LogicalPathRef, LogicalPaths, Segment, Waiting};

/// Where latency goes once it is known to be on a critical path.
pub trait LatencySink {
    fn add(&mut self, segment: Segment);
    fn add_for_captures_only(&mut self, segment: Segment);
    /// Whether the sink belongs to a tag's block or to a request.
    fn is_in_block(&self) -> bool;
    fn logical_paths(&self) -> &LogicalPaths;
}

/// Books a child as a root of the latency graph, so that it adds nothing to its starter's latency.
fn book_standalone(sink: &mut impl LatencySink, child: &mut Child) {
    let mut moved = FxHashMap::default();
    for segment in child.history.segments.drain(..).filter(|_| child.may_stand_alone) {
        let logical = sink.logical_paths().cut_at(segment.logical, child.root, &mut moved);
        sink.add(Segment { logical, ..segment });
    }
}

/// Decides where a work's segments go. A tag's latency must add up to its blocks' elapsed time, so only the
/// work that entered a block books to the tag. Other work under the tag counts only where it was waited for.
#[derive(Default)]
struct Router {
    /// When the work entered each block that it is in.
    blocks: Vec<u64>,
    /// How many captures the work has entered.
    captures: u32,
    has_ended: bool,
    /// The work's record as a child, and where to deliver it, if its starter may wait for it.
    as_child: Option<(Child, Weak<Ended>)>,
}

impl Router {
    /// Whether a block or a starter needs all of the work's time to be accounted for.
    fn is_timed(&self) -> bool {
        !self.blocks.is_empty() || self.as_child.is_some()
    }

    #[inline(always)]
    fn keep(&mut self, sink: &mut impl LatencySink, segment: Segment) {
        match &mut self.as_child {
            _ if self.has_ended || segment.time == 0 => return,
            _ if !self.blocks.is_empty() => return sink.add(segment),
            Some((child, _)) => child.history.add(segment),
            None if !sink.is_in_block() => return sink.add(segment),
            None => {}
        }
        if self.captures > 0 {
            sink.add_for_captures_only(segment);
        }
    }
}

pub struct Work {
    pub is_task: bool,
    pub covered: Covered,
    children: Option<Children>,
    router: Router,
}

impl Work {
    pub fn new(is_task: bool, now: u64) -> Self {
        Self { is_task, covered: Covered::up_to(now), children: None, router: Router::default() }
    }

    pub fn started_by(spawn: Spawn, root: LogicalPathId, is_task: bool, now: u64) -> Self {
        let Spawn { kind, is_tagged, children, .. } = spawn;
        let child = Child {
            root,
            kind,
            began: now,
            ended: now,
            woke: now,
            was_thrown: false,
            history: Default::default(),
            may_stand_alone: !is_tagged,
        };
        let as_child = children.map(|children| (child, children));
        let router = Router { as_child, ..Router::default() };
        Self { router, ..Self::new(is_task, now) }
    }

    /// Whether running an event loop counts as this work waiting for the tasks that it starts.
    pub fn waits_for_loop(&self) -> bool {
        self.router.is_timed()
    }

    #[inline]
    pub fn wake(&mut self, is_thrown: bool, now: u64) {
        let Some((child, _)) = &mut self.router.as_child else { return };
        if is_thrown || !child.was_thrown {
            (child.woke, child.was_thrown) = (now, is_thrown);
        }
    }

    /// Whether the open calls should be charged their time so far, to bound the size of `covered`.
    pub fn needs_cut(&self) -> bool {
        self.covered.stretches() > 64
    }

    pub fn start_child(&mut self, sink: &mut impl LatencySink) -> Weak<Ended> {
        if self.children.as_ref().is_some_and(Children::is_full) {
            self.resolve(sink);
        }
        self.children.get_or_insert_default().for_child()
    }

    /// Attributes to a logical path the part of `from..now` that no other path has.
    #[inline(always)]
    pub fn spend(
        &mut self,
        sink: &mut impl LatencySink,
        (logical, spent): (LogicalPathRef, Spent),
        waiting: Waiting,
        (from, now): (u64, u64),
    ) {
        // This is how nearly every await ends.
        if self.is_task && self.children.is_none() && self.covered.append(from, now) {
            let segment =
                Segment { logical: logical.id, spent, from, until: now, time: now - from };
            return self.router.keep(sink, segment);
        }
        self.spend_in_gaps(sink, (logical, spent), waiting, (from, now));
    }

    #[inline(never)]
    fn spend_in_gaps(
        &mut self,
        sink: &mut impl LatencySink,
        (logical, spent): (LogicalPathRef, Spent),
        mut waiting: Waiting,
        (from, now): (u64, u64),
    ) {
        let Self { is_task, covered, children, router } = self;
        if logical.is_in_loop && !*is_task {
            match children {
                _ if !router.is_timed() => return covered.fill(from, now, |_| {}),
                // All of the loop is one wait.
                Some(_) if logical.is_inside_loop => return,
                _ => waiting = Waiting::Surely,
            }
        }
        covered.fill(from, now, |Stretch { from, until, time }| {
            let segment = Segment { logical: logical.id, spent, from, until, time };
            match children {
                Some(children) if waiting != Waiting::Never => children.add_wait(segment, waiting),
                _ => router.keep(sink, segment),
            }
        });
        let is_due = |it: &Children| it.have_all_ended_by(now) || it.is_full();
        if waiting != Waiting::Never && children.as_ref().is_some_and(is_due) {
            self.resolve_until(sink, now);
        }
    }

    /// Treats a child's step that this work ran itself as a wait for that child.
    pub fn defer(&mut self, logical: LogicalPathRef, from: u64, now: u64) {
        let Some(children) = &mut self.children else { return };
        self.covered.fill(from, now, |Stretch { from, until, time }| {
            let segment = Segment { logical: logical.id, spent: Spent::OnStack, from, until, time };
            children.add_wait(segment, Waiting::Surely);
        });
    }

    fn resolve(&mut self, sink: &mut impl LatencySink) {
        self.resolve_until(sink, u64::MAX);
    }

    fn resolve_until(&mut self, sink: &mut impl LatencySink, now: u64) {
        let Some(children) = &mut self.children else { return };
        let is_over = children.have_all_ended_by(now);
        for mut child in children.resolve(now, |segment| self.router.keep(sink, segment)) {
            if !sink.is_in_block() {
                book_standalone(sink, &mut child);
            }
        }
        self.children.take_if(|_| is_over);
    }

    /// The work's time must be covered up to now. The same holds for entering and leaving a block.
    pub fn cross_capture(&mut self, sink: &mut impl LatencySink, is_entering: bool) {
        self.resolve(sink);
        let captures = &mut self.router.captures;
        *captures = captures.saturating_add_signed(if is_entering { 1 } else { -1 });
    }

    pub fn enter_block(&mut self, sink: &mut impl LatencySink, now: u64) {
        self.resolve(sink);
        self.router.blocks.push(now);
    }

    /// `sink` books to the partition inside the block. Returns the block's start, if the work is still timed.
    pub fn leave_block(&mut self, sink: &mut impl LatencySink) -> Option<u64> {
        self.resolve(sink);
        self.router.blocks.pop().filter(|_| self.router.is_timed())
    }

    /// Accounts for a block that the work has left. `sink` is the partition outside the block.
    pub fn spend_in_block(
        &mut self,
        sink: &mut impl LatencySink,
        logical: LogicalPathId,
        from: u64,
        until: u64,
    ) {
        let segment = Segment { logical, spent: Spent::InTag, from, until, time: until - from };
        self.router.keep(sink, segment);
    }

    /// Books the latency so far. A tag's waits are left for the block's end, unless recording stops first.
    pub fn settle(&mut self, sink: &mut impl LatencySink, is_last: bool) {
        if is_last || !sink.is_in_block() {
            self.resolve(sink);
        }
        let Some((child, _)) = &mut self.router.as_child else { return };
        if child.may_stand_alone && !sink.is_in_block() {
            book_standalone(sink, child);
        }
    }

    /// Nothing that the work does from now on counts.
    pub fn end(&mut self, sink: &mut impl LatencySink, now: u64) {
        // Children that have ended since were not waited for.
        self.resolve_until(sink, now);
        self.resolve(sink);
        self.router.has_ended = true;
        let Some((mut child, children)) = self.router.as_child.take() else { return };
        child.ended = now.max(child.began + 1);
        match children.upgrade() {
            Some(ended) => ended.lock().push(child),
            None => book_standalone(sink, &mut child),
        }
    }
}
