//! Who waited for whom, across partitions.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::{CallTree, Cause, Fate, FunctionId, Measure, Participant, Profile, Tally, Totals};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Conflict {
    pub cause: Cause,
    pub waiter: Participant,
    pub holder: Option<Participant>,
}

/// The sums for each key, the largest first.
pub fn ranked<K: std::hash::Hash + Eq>(parts: impl Iterator<Item = (K, Tally)>) -> Vec<(K, Tally)> {
    let mut sums: IndexMap<K, Tally, FxBuildHasher> = IndexMap::default();
    parts.for_each(|(key, tally)| *sums.entry(key).or_default() += tally);
    sums.sorted_by(|_, a, _, b| b.time.cmp(&a.time)).collect()
}

impl Profile {
    /// Largest first. A session that lacks the causes adds nothing.
    pub fn contention(&self, cause: Option<Cause>) -> Vec<(Conflict, Tally)> {
        let partitions = self.partitions.iter();
        let partitions =
            partitions.filter(|(key, _)| !self.session(key.session).absent().has(Measure::GilOwn));
        let mut rows = ranked(partitions.flat_map(|(key, partition)| {
            let wanted = partition.contention.iter();
            wanted.filter(move |(it, _)| cause.is_none_or(|cause| cause == it.cause)).map(
                |(it, tally)| {
                    let thread_name = key.context.map(|at| self.context(at).thread_name.clone());
                    let waiter = Participant {
                        thread_name,
                        tag: key.tag.clone(),
                        stack_trace: it.waiter.clone(),
                    };
                    (Conflict { cause: it.cause, waiter, holder: it.holder.clone() }, tally)
                },
            )
        }));
        rows.sort_by(|(a, ours), (b, theirs)| theirs.time.cmp(&ours.time).then_with(|| a.cmp(b)));
        rows
    }

    /// The own times of the chosen functions, with those of the other functions that they call.
    pub fn own_times_among(&self, is_chosen: &[bool], order: Measure) -> Vec<(FunctionId, Totals)> {
        let whole = self.whole_functions();
        let tree = CallTree::of(self, &self.partitions).rebuild(|node, _| {
            match is_chosen[node.function as usize] {
                true => Fate::Keep(whole[node.function as usize]),
                false => Fate::Splice,
            }
        });
        let mut sums: IndexMap<FunctionId, Totals, FxBuildHasher> = IndexMap::default();
        tree.nodes.iter().for_each(|it| sums.entry(it.function).or_default().add(&it.totals));
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_cached_key(|(_, totals)| Reverse(totals.get(order, self.clock)));
        sums
    }
}
