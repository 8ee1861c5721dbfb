//! Who waited for whom, across partitions.

use std::cmp::Reverse;

use crate::{
    Blame, CallTree, Cause, Disposition, FunctionId, FxIndexMap, Measure, Participant, Profile,
    Tally, Totals,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Conflict {
    pub cause: Cause,
    pub waiter: Participant,
    pub holder: Option<Participant>,
}

/// The sums for each key, the largest first.
pub fn ranked<K: std::hash::Hash + Eq>(parts: impl Iterator<Item = (K, Tally)>) -> Vec<(K, Tally)> {
    let mut sums: FxIndexMap<K, Tally> = FxIndexMap::default();
    for (key, tally) in parts {
        *sums.entry(key).or_default() += tally;
    }
    sums.sorted_by(|_, a, _, b| b.time.cmp(&a.time)).collect()
}

impl Profile {
    /// Largest first. A session that lacks the causes adds nothing.
    pub fn contention(&self, cause: Option<Cause>) -> Vec<(Conflict, Tally)> {
        let has_causes = |session| !self.session(session).absent().has(Measure::GilOwn);
        let partitions = self.partitions.iter().filter(|(key, _)| has_causes(key.session));
        let all = partitions.flat_map(|(key, it)| it.contention.iter().map(move |row| (key, row)));
        let wanted = all.filter(|(_, (blame, _))| cause.is_none_or(|cause| cause == blame.cause));
        let mut rows = ranked(wanted.map(|(key, (blame, tally))| {
            let Blame { cause, waiter, holder } = blame.clone();
            let thread_name = key.context.map(|at| self.context(at).thread_name.clone());
            let waiter = Participant { thread_name, tag: key.tag.clone(), stack_trace: waiter };
            (Conflict { cause, waiter, holder }, tally)
        }));
        rows.sort_by(|(a, ours), (b, theirs)| theirs.time.cmp(&ours.time).then_with(|| a.cmp(b)));
        rows
    }

    /// Totals of the chosen functions, whose own times include those of unchosen callees.
    pub fn own_times_among(&self, is_chosen: &[bool], order: Measure) -> Vec<(FunctionId, Totals)> {
        let whole = self.whole_functions();
        let fate = |id: usize| {
            if is_chosen[id] { Disposition::Keep(whole[id]) } else { Disposition::Splice }
        };
        let tree = CallTree::of(self, &self.partitions).rebuild(|it, _| fate(it.function as usize));
        let mut sums: FxIndexMap<FunctionId, Totals> = FxIndexMap::default();
        for node in &tree.nodes {
            sums.entry(node.function).or_default().add(&node.totals);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_cached_key(|(_, totals)| Reverse(totals.get(order, self.clock)));
        sums
    }
}
