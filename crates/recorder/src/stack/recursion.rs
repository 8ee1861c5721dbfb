//! Works out whether a call is recursive.
//!
//! Recursion is a property of the path, so it is decided once, when a node is created. Ordinary calls
//! and returns do no work for it: the index catches up with the stack only when it is queried.

use rustc_hash::FxHashMap;
use yrs_model::{FunctionId, NONE};

use crate::sums::{Enclosure, Enclosures, Partitions, Reach, Tree};
use crate::{Call, Callee, PartitionId, flag, table_bytes};

type Key = u64;

/// A call's keys for the three views of recursion: by function, by edge and, if any, by instance.
fn keys(caller: FunctionId, callee: Callee) -> [Option<Key>; 3] {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    [
        Some(pair(NONE, callee.function)),
        (caller != NONE).then(|| pair(caller, callee.function)),
        (callee.site != callee.function).then(|| pair(NONE, callee.site)),
    ]
}

/// A copy of the stack as of the last query, indexed by key.
#[derive(Default)]
pub struct RecursionIndex {
    calls: Vec<IndexedCall>,
    innermost: FxHashMap<Key, u32>,
    /// The caller of the first of `calls`, if they are only part of a stack.
    first_caller: Option<FunctionId>,
}

struct IndexedCall {
    function: FunctionId,
    partition: PartitionId,
    /// Each key, with the depth of the next call outwards that has it.
    links: [Option<(Key, u32)>; 3],
}

impl RecursionIndex {
    pub fn begin_again(&mut self, first_caller: Option<FunctionId>) {
        self.truncate(0);
        self.first_caller = first_caller;
    }

    /// For a call of a function that no query will be about.
    pub fn push_unindexed(&mut self, Callee { function, .. }: Callee, partition: PartitionId) {
        self.calls.push(IndexedCall { function, partition, links: [None; 3] });
    }

    fn caller(&self) -> FunctionId {
        self.calls.last().map(|call| call.function).or(self.first_caller).unwrap_or(NONE)
    }

    pub fn push(&mut self, callee: Callee, partition: PartitionId) {
        let (depth, keys) = (self.calls.len() as u32, keys(self.caller(), callee));
        let mut link = |key| (key, self.innermost.insert(key, depth).unwrap_or(NONE));
        let links = keys.map(|key| key.map(&mut link));
        self.calls.push(IndexedCall { function: callee.function, partition, links });
    }

    fn truncate(&mut self, depth: usize) {
        for call in self.calls.drain(depth..).rev() {
            for (key, outer) in call.links.into_iter().flatten() {
                match outer {
                    NONE => self.innermost.remove(&key),
                    _ => self.innermost.insert(key, outer),
                };
            }
        }
    }

    fn enclosure(
        &self,
        view: usize,
        key: Key,
        partition: PartitionId,
        partitions: &Partitions,
    ) -> Enclosure {
        let mut found = Enclosure::default();
        let mut depth = self.innermost.get(&key).copied().unwrap_or(NONE);
        while let Some(call) = self.calls.get(depth as usize) {
            let (ours, theirs) = (&partitions[partition].owner, &partitions[call.partition].owner);
            let reach = Reach {
                captures: ours.labels.shared_captures(&theirs.labels).saturating_add(1),
                subscriptions: ours.subscriptions.shared_with(&theirs.subscriptions),
            };
            found.anywhere.widen(reach);
            match (ours.context == theirs.context, ours.labels.has_same_tag(&theirs.labels)) {
                (true, true) => found.in_partition.widen(reach),
                (true, false) => found.kin.context = true,
                (false, true) => found.kin.tag = true,
                (false, false) => {}
            }
            // Without this early exit, a recursion with a tag for each level would scan every level each time.
            let has_every_reader = reach.captures > ours.labels.shared_captures(&ours.labels)
                && reach.subscriptions == ours.subscriptions.shared_with(&ours.subscriptions);
            let is_enough =
                has_every_reader && found.kin.context && partitions.is_tag_unused(partition);
            if call.partition == partition || is_enough {
                break;
            }
            depth = call.links[view].map_or(NONE, |(_, outer)| outer);
        }
        found
    }

    /// The enclosures of a call of `callee` made from the innermost of `calls`.
    pub fn enclosures(
        &mut self,
        calls: &mut [Call],
        (callee, partition): (Callee, PartitionId),
        tree: &Tree,
        partitions: &Partitions,
    ) -> Enclosures {
        let unchanged =
            calls.iter().rposition(|call| call.has(flag::INDEXED)).map_or(0, |at| at + 1);
        self.truncate(unchanged);
        for call in &mut calls[unchanged..] {
            self.push(tree.paths[call.path].callee(), tree[call.node].partition);
            call.flags |= flag::INDEXED;
        }
        self.around(callee, partition, partitions)
    }

    /// The enclosures of a call of `callee` made from the call that was pushed last.
    pub fn around(
        &self,
        callee: Callee,
        partition: PartitionId,
        partitions: &Partitions,
    ) -> Enclosures {
        let keys = keys(self.caller(), callee);
        let enclosure =
            |view: usize| Some(self.enclosure(view, keys[view]?, partition, partitions));
        Enclosures::new(std::array::from_fn(|view| enclosure(view).unwrap_or_default()))
    }

    pub fn heap_bytes(&self) -> usize {
        self.calls.capacity() * size_of::<IndexedCall>()
            + table_bytes::<(Key, u32)>(self.innermost.capacity())
    }
}
