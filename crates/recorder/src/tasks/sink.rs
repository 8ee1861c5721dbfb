//! Books latency to a partition.

use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{Latency, NONE};

use crate::Subscriptions;
use crate::call::PartitionId;
use crate::sums::Sums;
use crate::work::{LatencySink, LogicalPaths, Segment};

pub struct PartitionSink<'a> {
    pub sums: &'a mut Sums,
    pub partition: PartitionId,
}

impl LatencySink for PartitionSink<'_> {
    fn add(&mut self, segment: Segment) {
        let partition = &mut self.sums.partitions[self.partition];
        let answered = partition.owner.labels.tagger().and_then(|request| request.answered_at());
        let segment = answered.map_or(Some(segment), |at| segment.within(0, at));
        if let Some(segment) = segment.filter(|it| it.logical != NONE) {
            let mut latency = Latency::default();
            latency.0[segment.spent as usize] = segment.time;
            partition.notes().latency.entry(segment.logical).or_default().add(latency);
        }
    }

    fn add_for_captures_only(&mut self, segment: Segment) {
        let partition = self
            .sums
            .partitions
            .variant(self.partition, |owner| owner.subscriptions = Subscriptions::default());
        PartitionSink { sums: self.sums, partition }.add(segment);
    }

    /// The tags of a program that enters no blocks come from a callback.
    fn are_a_blocks(&self) -> bool {
        self.sums.partitions[self.partition].owner.labels.is_tagged()
            && self.sums.shared.has_blocks.load(Relaxed)
    }

    fn logical_paths(&self) -> &LogicalPaths {
        &self.sums.shared.logical_paths
    }
}
