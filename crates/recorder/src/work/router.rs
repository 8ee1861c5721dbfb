//! Decides whose critical path a work's time is booked to.
//!
//! A tag's breakdown must add up to its blocks' elapsed time, so only the work that entered a block books to the tag.
//! Other work under the tag counts only where it was waited for.

use rustc_hash::FxHashMap;
use yrs_model::{NONE, Scope};

use super::{Activity, LogicalPathId, LogicalPaths, Segment};
use crate::Labels;

/// The enclosing blocks beyond these have an inner block's time at the call that entered it, so that deep nesting takes
/// space in proportion.
const MOST_DETAILED_BLOCKS: usize = 4;

/// A partition, by its relation to the one that the work is running in.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Current,
    /// The one with these labels.
    Outside(&'a Labels),
    /// The one that only the open captures will read.
    Captures,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Booking {
    Add,
    /// The time has turned out to be off the critical path.
    TakeBack,
}

pub trait Sink {
    fn book(&mut self, target: Target<'_>, scope: Scope, segment: &Segment, booking: Booking);
    /// Whether the current partition belongs to a tag's block or to a request.
    fn is_in_block(&self) -> bool;
    /// Whether it belongs to a request whose response has ended.
    fn is_answered(&self) -> bool;
    fn logical_paths(&self) -> &LogicalPaths;
}

pub struct Block {
    /// The path that entered it.
    pub path: LogicalPathId,
    /// The labels that were in force before.
    pub outside: Labels,
}

#[derive(Default)]
pub struct Router {
    /// The blocks that the work has entered and is still in, outermost first.
    pub blocks: Vec<Block>,
    /// How many captures the work has entered.
    pub captures: u32,
    /// The scope of its time outside blocks. `None` if its starter may wait for it, and books that time instead.
    pub scope: Option<Scope>,
}

impl Router {
    #[inline(always)]
    pub fn books_any(&self) -> bool {
        self.scope.is_some() || !self.blocks.is_empty() || self.captures > 0
    }

    #[inline(never)]
    pub fn book(&self, sink: &mut impl Sink, segment: &Segment, booking: Booking) {
        match self.scope {
            _ if !self.blocks.is_empty() => self.book_in_blocks(sink, segment, booking),
            Some(scope) if !sink.is_in_block() => {
                sink.book(Target::Current, scope, segment, booking)
            }
            _ if self.captures > 0 => {
                sink.book(Target::Captures, Scope::Unawaited, segment, booking)
            }
            _ => {}
        }
    }

    /// The time is also that of the enclosing blocks, and of the thread.
    fn book_in_blocks(&self, sink: &mut impl Sink, segment: &Segment, booking: Booking) {
        sink.book(Target::Current, Scope::Block, segment, booking);
        let mut outer = self.scope.filter(|&it| it == Scope::Thread);
        for (at, Block { path, outside }) in self.blocks.iter().enumerate() {
            if let Some(scope) = outer.replace(Scope::Block) {
                let mut activity = Activity { block: *path, ..segment.activity.clone() };
                if self.blocks.len() - at > MOST_DETAILED_BLOCKS {
                    (activity.logical, activity.line) = (*path, 0);
                }
                sink.book(
                    Target::Outside(outside),
                    scope,
                    &Segment { activity, ..*segment },
                    booking,
                );
            }
        }
    }
}

/// Books a work's segments as a root of the latency graph, so that they add nothing to its starter's latency. Those that
/// other work has waited for are booked there.
pub fn book_standalone(sink: &mut impl Sink, root: LogicalPathId, segments: &[Segment]) {
    let mut moved = FxHashMap::default();
    for segment in
        segments.iter().filter(|it| it.activity.logical != NONE && !it.activity.is_waited_for)
    {
        let Activity { logical, block, .. } = segment.activity;
        let [logical, block] = [logical, block].map(|it| match it {
            NONE => NONE,
            _ => sink.logical_paths().moved(it, root, NONE, &mut moved),
        });
        let activity = Activity { logical, block, ..segment.activity.clone() };
        sink.book(
            Target::Current,
            Scope::Unawaited,
            &Segment { activity, ..*segment },
            Booking::Add,
        );
    }
}
