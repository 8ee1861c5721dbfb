//! Remembers the nodes that calls have led to, for when the guess is wrong. It saves looking up the path.

use yrs_model::NONE;

use super::node::Origin;
use crate::NodeId;

/// A larger cache would be as slow to reach as the paths are.
const MOST_SLOTS: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Slot {
    /// Of the node's origin. It rules out most wrong nodes, which would be slow to fetch from memory.
    hash: u32,
    node: NodeId,
}

/// Direct-mapped, so what it gives must be checked. The number of slots is zero or a power of two.
#[derive(Default)]
pub struct NodeCache(Vec<Slot>);

#[inline(always)]
fn hash(Origin { parent, partition, site }: Origin) -> u32 {
    let key = u64::from(parent) << 32 | u64::from(site ^ partition.rotate_right(12));
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

impl NodeCache {
    #[inline(always)]
    fn index(&self, hash: u32) -> usize {
        (hash >> 16) as usize & self.0.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get(&self, origin: Origin) -> NodeId {
        let hash = hash(origin);
        self.0.get(self.index(hash)).filter(|it| it.hash == hash).map_or(NONE, |it| it.node)
    }

    #[inline(always)]
    pub fn put(&mut self, origin: Origin, node: NodeId) {
        if self.0.len() <= (2 * node as usize).min(MOST_SLOTS - 1) {
            self.grow();
        }
        let hash = hash(origin);
        let index = self.index(hash);
        self.0[index] = Slot { hash, node };
    }

    /// Each entry is copied to both slots that it may have now.
    #[cold]
    fn grow(&mut self) {
        self.0.extend_from_within(..);
        self.0.resize(self.0.len().max(16), Slot { hash: 0, node: NONE });
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Slot>()
    }
}
