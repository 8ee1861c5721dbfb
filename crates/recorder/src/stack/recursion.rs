//! Works out whether a call is recursive.
//!
//! Recursion is a property of the path, so it is decided once, when a node is created. Ordinary calls
//! and returns do no work for it: the index catches up with the stack only when it is queried.

use yrs_model::{FunctionId, NONE, Relation};

use crate::sums::{Enclosure, Enclosures, Partitions, Reach, Tree};
use crate::{Call, Callee, NodeId, PartitionId, flag};

/// Two function ids. A call has a key for each of the three views of recursion.
type Key = u64;
const NO_KEY: Key = Key::MAX;

/// By function, by edge and, if any, by instance.
#[inline(always)]
fn keys(caller: FunctionId, callee: Callee) -> [Key; 3] {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    [
        pair(NONE, callee.function),
        if caller == NONE { NO_KEY } else { pair(caller, callee.function) },
        if callee.site == callee.function { NO_KEY } else { pair(NONE, callee.site) },
    ]
}

const BUCKETS: usize = 256;

#[inline(always)]
fn bucket(key: Key) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (Key::BITS - BUCKETS.ilog2())) as usize
}

/// A copy of the stack as of the last query, indexed by key. Entries leave in the reverse of their order, as in
/// a compiler's table of scopes, so each bucket is a list that changes only at its head.
pub struct RecursionIndex {
    calls: Vec<IndexedCall>,
    entries: Vec<Entry>,
    /// Each bucket's latest entry, or [`NONE`].
    heads: [u32; BUCKETS],
    /// The caller of the first of `calls`, if they are only part of a stack.
    first_caller: Option<FunctionId>,
}

struct IndexedCall {
    function: FunctionId,
    first_entry: u32,
    /// Only for a brief call, which has no flag to say that it is in the index. Otherwise [`NONE`].
    node: NodeId,
}

#[derive(Clone, Copy)]
struct Entry {
    key: Key,
    partition: PartitionId,
    /// The bucket's previous entry.
    previous: u32,
    /// The bucket's latest earlier entry with another key, so that a search skips a long recursion in one step.
    previous_other: u32,
}

impl Default for RecursionIndex {
    fn default() -> Self {
        Self { calls: Vec::new(), entries: Vec::new(), heads: [NONE; _], first_caller: None }
    }
}

impl RecursionIndex {
    pub fn begin_again(&mut self, first_caller: Option<FunctionId>) {
        self.truncate(0);
        self.first_caller = first_caller;
    }

    /// For a call of a function that no query will be about.
    pub fn push_unindexed(&mut self, Callee { function, .. }: Callee) {
        let first_entry = self.entries.len() as u32;
        self.calls.push(IndexedCall { function, first_entry, node: NONE });
    }

    fn caller(&self) -> FunctionId {
        self.calls.last().map(|call| call.function).or(self.first_caller).unwrap_or(NONE)
    }

    pub fn push(&mut self, callee: Callee, partition: PartitionId) {
        let keys = keys(self.caller(), callee);
        self.push_unindexed(callee);
        for key in keys.into_iter().filter(|&key| key != NO_KEY) {
            let previous =
                std::mem::replace(&mut self.heads[bucket(key)], self.entries.len() as u32);
            let same = self.entries.get(previous as usize).filter(|it| it.key == key);
            let previous_other = same.map_or(previous, |it| it.previous_other);
            self.entries.push(Entry { key, partition, previous, previous_other });
        }
    }

    fn truncate(&mut self, depth: usize) {
        let Some(first) = self.calls.get(depth).map(|it| it.first_entry as usize) else { return };
        for entry in self.entries[first..].iter().rev() {
            self.heads[bucket(entry.key)] = entry.previous;
        }
        self.entries.truncate(first);
        self.calls.truncate(depth);
    }

    /// The latest entry with this key, from the entry `at` back.
    #[inline(always)]
    fn find(&self, key: Key, mut at: u32) -> Option<&Entry> {
        loop {
            let entry = self.entries.get(at as usize)?;
            if entry.key == key {
                return Some(entry);
            }
            at = entry.previous_other;
        }
    }

    #[inline(never)]
    fn enclosure(&self, key: Key, partition: PartitionId, partitions: &Partitions) -> Enclosure {
        let (mut found, mut at) = (Enclosure::default(), self.heads[bucket(key)]);
        while let Some(call) = self.find(key, at) {
            let (ours, theirs) = (&partitions[partition].owner, &partitions[call.partition].owner);
            if call.partition == partition {
                let reach = Reach::of_all_readers(&ours.labels, &ours.subscriptions);
                found.anywhere.widen(reach);
                found.in_partition.widen(reach);
                break;
            }
            let reach = Reach {
                captures: ours.labels.shared_captures(&theirs.labels).saturating_add(1),
                subscriptions: ours.subscriptions.shared_with(&theirs.subscriptions),
            };
            found.anywhere.widen(reach);
            match (ours.context == theirs.context, ours.labels.has_same_tag(&theirs.labels)) {
                (true, true) => found.in_partition.widen(reach),
                (true, false) => found.kin = Relation::new(true, found.kin.shares_tag()),
                (false, true) => found.kin = Relation::new(found.kin.shares_context(), true),
                (false, false) => {}
            }
            // Without this early exit, a recursion with a tag for each level would scan every level each time.
            let has_every_reader =
                reach == Reach::of_all_readers(&ours.labels, &ours.subscriptions);
            if has_every_reader && found.kin.shares_context() && partitions.is_tag_unused(partition)
            {
                break;
            }
            at = call.previous;
        }
        found
    }

    /// Catches up with the stack, and with the `count` brief calls above it, of which the innermost has this node.
    pub fn catch_up(&mut self, calls: &mut [Call], (node, count): (NodeId, usize), tree: &Tree) {
        let unchanged =
            calls.iter().rposition(|call| call.has(flag::INDEXED)).map_or(0, |at| at + 1);
        if unchanged < calls.len() {
            self.truncate(unchanged);
        }
        for call in &mut calls[unchanged..] {
            self.push(tree.paths.callee(call.place.path), tree[call.place.node].partition);
            call.flags |= flag::INDEXED;
        }
        self.catch_up_with_brief(node, calls.len(), calls.len() + count, tree);
    }

    /// Leaves `length` calls, of which the first `on_stack` are right already. A brief call's node stands for the
    /// nodes of the brief calls beneath it too.
    fn catch_up_with_brief(&mut self, node: NodeId, on_stack: usize, length: usize, tree: &Tree) {
        if length == on_stack || self.calls.get(length - 1).is_some_and(|it| it.node == node) {
            return self.truncate(length);
        }
        self.catch_up_with_brief(tree.parent(node), on_stack, length - 1, tree);
        self.push(tree.paths.callee(tree[node].path), tree[node].partition);
        self.calls[length - 1].node = node;
    }

    /// The nodes' ids are about to change.
    pub fn forget_nodes(&mut self) {
        for call in &mut self.calls {
            call.node = NONE;
        }
    }

    /// The enclosures of a call of `callee` made from the call that was pushed last.
    pub fn around(
        &self,
        callee: Callee,
        partition: PartitionId,
        partitions: &Partitions,
    ) -> Enclosures {
        let view = |key: Key| {
            let nearest = self.find(key, self.heads[bucket(key)]).filter(|_| key != NO_KEY)?;
            let owner = &partitions[partition].owner;
            Some(match nearest.partition == partition {
                true => Enclosure::by_own_partition(&owner.labels, &owner.subscriptions),
                false => self.enclosure(key, partition, partitions),
            })
        };
        let [function, edge, instance] = keys(self.caller(), callee);
        // A call along the same edge, or on the same instance, is of the same function.
        let Some(function) = view(function) else { return Enclosures::default() };
        Enclosures::new([
            function,
            view(edge).unwrap_or_default(),
            view(instance).unwrap_or_default(),
        ])
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.calls.capacity() * size_of::<IndexedCall>()
            + self.entries.capacity() * size_of::<Entry>()
    }
}
