//! Where a work's pieces go.
//!
//! A tag's latency must add up to its blocks' elapsed time. So only the work that entered a block books
//! to it. All other work under the tag counts only as far as that one has waited for it.

use std::sync::Weak;

use rustc_hash::FxHashMap;

use super::children::{Child, Ended};
use super::history::Segment;
use super::logical_paths::LogicalPaths;

/// Where latency goes once it is known to be on a critical path.
pub trait LatencySink {
    fn add(&mut self, segment: Segment);
    fn add_for_captures_only(&mut self, segment: Segment);
    /// Whether they are those of a tag's block or a request.
    fn are_a_blocks(&self) -> bool;
    fn logical_paths(&self) -> &LogicalPaths;
}

/// As a graph of its own, so that it adds nothing to its starter's.
pub fn book_alone(sink: &mut impl LatencySink, child: &mut Child) {
    let mut moved = FxHashMap::default();
    for segment in child.history.segments.drain(..).filter(|_| child.may_stand_alone) {
        let logical = sink.logical_paths().cut_at(segment.logical, child.root, &mut moved);
        sink.add(Segment { logical, ..segment });
    }
}

#[derive(Default)]
pub struct LatencyRouter {
    /// When it entered each block that it is in.
    pub blocks: Vec<u64>,
    /// How many captures it has entered.
    pub captures: u32,
    pub is_shut: bool,
    /// Itself as a child, if its starter may wait for it.
    pub as_child: Option<(Child, Weak<Ended>)>,
}

impl LatencyRouter {
    /// Whether somebody needs all of its time to be accounted for.
    pub fn is_timed(&self) -> bool {
        !self.blocks.is_empty() || self.as_child.is_some()
    }

    #[inline(always)]
    pub fn keep(&mut self, sink: &mut impl LatencySink, segment: Segment) {
        match &mut self.as_child {
            _ if self.is_shut || segment.time == 0 => return,
            _ if !self.blocks.is_empty() => return sink.add(segment),
            Some((child, _)) => child.history.add(segment),
            None if !sink.are_a_blocks() => return sink.add(segment),
            None => {}
        }
        if self.captures > 0 {
            sink.add_for_captures_only(segment);
        }
    }
}
