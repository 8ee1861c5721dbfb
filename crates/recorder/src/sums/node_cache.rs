//! Remembers the nodes that calls have led to, for when the guess is wrong. It saves looking up the path.

use yrs_model::NONE;

use super::node::Origin;
use crate::NodeId;

/// A larger cache would be as slow to reach as the paths are.
const MOST_SLOTS: usize = 1 << 15;

/// Direct-mapped, so what it gives must be checked. The number of slots is zero or a power of two.
#[derive(Default)]
pub struct NodeCache(Vec<NodeId>);

impl NodeCache {
    #[inline(always)]
    fn slot(&self, Origin { parent, partition, site }: Origin) -> usize {
        let key = u64::from(parent) << 32 | u64::from(site ^ partition.rotate_right(12));
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize & self.0.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get(&self, origin: Origin) -> NodeId {
        self.0.get(self.slot(origin)).copied().unwrap_or(NONE)
    }

    #[inline(always)]
    pub fn put(&mut self, origin: Origin, node: NodeId) {
        if self.0.len() <= (2 * node as usize).min(MOST_SLOTS - 1) {
            self.grow();
        }
        let slot = self.slot(origin);
        self.0[slot] = node;
    }

    /// Each entry is copied to both slots that it may have now.
    #[cold]
    fn grow(&mut self) {
        self.0.extend_from_within(..);
        self.0.resize(self.0.len().max(16), NONE);
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<NodeId>()
    }
}
