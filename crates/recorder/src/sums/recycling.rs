//! Gives a finished request's partition, with its emptied nodes, to the next request.
//!
//! Requests take much the same paths, so the next one builds no nodes, and their predictions hold. A node's
//! enclosures hold too, because each request is related to the work around it in the same way.

use yrs_model::{ContextId, Result};

use super::Sums;
use crate::{Labels, PartitionId};

/// After a burst of requests, the partitions past this many are freed.
const MOST_SPARE: usize = 64;
/// With so many spare partitions, a request takes another route's instead of making its own.
const MOST_KEPT_FOR_OTHER_ROUTES: usize = 16;
/// Passing over this many nodes that a request did not use costs about as much as making one.
const MOST_NODES_FOR_EACH_USED: usize = 16;

impl Sums {
    /// The partition for these labels, which is a spare one if they are a new request's.
    #[inline]
    pub(super) fn partition_to_enter(
        &mut self,
        context: ContextId,
        labels: &Labels,
    ) -> PartitionId {
        let known = self.partitions.find(context, labels, &self.subscriptions);
        known.unwrap_or_else(|| self.new_partition(context, labels))
    }

    fn new_partition(&mut self, context: ContextId, labels: &Labels) -> PartitionId {
        let is_request = labels.is_only_a_request();
        while is_request && let Some(id) = self.take_spare(labels) {
            let owner = self.owner(id);
            if owner.context == context && owner.subscriptions == self.subscriptions {
                self.partitions.relabel(id, labels);
                return id;
            }
            self.count_as_garbage(id);
        }
        let id = self.partitions.intern(context, labels, &self.subscriptions);
        self.partitions[id].is_recyclable = is_request;
        id
    }

    /// Absorbing a partition visits all of its nodes, so it is best if they are all of one route.
    fn take_spare(&mut self, labels: &Labels) -> Option<PartitionId> {
        let shape = |labels: &Labels| labels.capture.as_ref().map(|it| it.path_shape());
        let is_alike = |&id: &PartitionId| shape(&self.owner(id).labels) == shape(labels);
        let oldest = (self.spare_partitions.len() >= MOST_KEPT_FOR_OTHER_ROUTES).then_some(0);
        let at = self.spare_partitions.iter().rposition(is_alike).or(oldest)?;
        Some(self.spare_partitions.remove(at))
    }

    /// Absorbs a closed capture's only partition, which no call on the running stack is in, and keeps it as a
    /// spare if nothing else can add to it. A generator that it has suspended will work for its next consumer.
    pub(crate) fn recycle(&mut self, id: PartitionId) -> Result<()> {
        let it = &self.partitions[id];
        let is_free = it.is_recyclable
            && (it.suspended, it.parked, it.lines.len()) == (0, 0, 0)
            && id != self.partition
            && self.spare_partitions.len() < MOST_SPARE
            && !it.owner.is_unwanted()
            && self.tree.has_budget_to_spare();
        if !is_free {
            return self.absorb_if_closed(id);
        }
        let used = self.absorb(id)?;
        if self.partitions[id].nodes.len() > used * MOST_NODES_FOR_EACH_USED {
            self.count_as_garbage(id);
        } else {
            self.partitions.unlist(id);
            self.spare_partitions.push(id);
        }
        Ok(())
    }
}
