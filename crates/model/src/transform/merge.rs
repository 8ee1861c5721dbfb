//! Adds profiles up. Contexts of different sessions are never combined.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::map::Entry;

use crate::stats::lines::add_line;
use crate::{
    Clock, Context, ContextId, Error, Function, FunctionId, FxIndexMap, FxIndexSet, Gaps,
    Partition, PartitionKey, PartitionSum, Profile, Result, Session, SessionId, Text,
};

/// Where two inputs describe one thing differently, the result does not depend on their order.
#[derive(Default)]
pub struct Merger {
    clock: Clock,
    sessions: FxIndexMap<SessionId, Session>,
    contexts: FxIndexMap<(u32, ContextId), Context>,
    functions: FxIndexSet<Function>,
    partitions: FxIndexMap<PartitionKey, PartitionSum>,
    sources: BTreeMap<(Text, u32), Text>,
    gaps: Gaps,
}

impl Merger {
    pub fn add(&mut self, profile: Profile) -> Result<()> {
        self.clock = self.clock.max(profile.clock);
        self.gaps.add(profile.gaps);
        let sessions: Vec<u32> = profile.sessions.into_iter().map(|s| self.session(s)).collect();
        let contexts: Vec<u32> = (profile.contexts.into_iter())
            .map(|c| self.context(Context { session: sessions[c.session as usize], ..c }))
            .collect();
        let functions: Vec<_> = profile.functions.into_iter().map(|f| self.function(f)).collect();
        for (key, mut partition) in profile.partitions {
            partition.renumber(|id| functions[id as usize]);
            let session = sessions[key.session as usize];
            let context = key.context.map(|index| contexts[index as usize]);
            self.partition(PartitionKey { session, context, tag: key.tag }, partition)?;
        }
        for (place, text) in profile.sources {
            add_line(self.sources.entry(place), text);
        }
        Ok(())
    }

    pub fn session(&mut self, session: Session) -> u32 {
        let entry = self.sessions.entry(session.id);
        let index = entry.index() as u32;
        entry.and_modify(|known| *known = known.and(&session)).or_insert(session);
        index
    }

    pub fn context(&mut self, context: Context) -> u32 {
        let entry = self.contexts.entry((context.session, context.id));
        let index = entry.index() as u32;
        entry.and_modify(|known| *known = context.clone().max(known.clone())).or_insert(context);
        index
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        if let Some((index, known)) = self.functions.get_full(&function)
            && (&known.module, known.lacks_self) >= (&function.module, function.lacks_self)
        {
            return index as FunctionId;
        }
        self.functions.replace_full(function).0 as FunctionId
    }

    pub fn expect_partitions(&mut self, count: usize) {
        self.partitions.reserve(count);
    }

    /// Adds a partition whose key and records already use this merger's indices.
    pub fn partition(&mut self, key: PartitionKey, partition: Partition) -> Result<()> {
        match self.partitions.entry(key) {
            Entry::Occupied(sum) => sum.into_mut().add(&partition)?,
            Entry::Vacant(slot) => drop(slot.insert(partition.into())),
        }
        Ok(())
    }

    pub fn finish(self) -> Profile {
        Profile {
            clock: self.clock,
            sessions: self.sessions.into_values().collect(),
            contexts: self.contexts.into_values().collect(),
            functions: self.functions.into_iter().collect(),
            partitions: self.partitions.into_iter().map(|(key, sum)| (key, sum.finish())).collect(),
            sources: self.sources,
            gaps: self.gaps,
            ..Profile::default()
        }
    }
}

impl Profile {
    pub fn merge(profiles: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut merger = Merger::default();
        for profile in profiles {
            merger.add(profile)?;
        }
        Ok(merger.finish())
    }

    /// Refuses to add the thread rows of profiles from different sessions.
    pub fn require_same_sessions(&self, other: &Self) -> Result<()> {
        let ids = |profile: &Self| -> BTreeSet<SessionId> {
            profile.contexts.iter().map(|context| profile.session(context.session).id).collect()
        };
        let (ours, theirs) = (ids(self), ids(other));
        match ours.iter().find_map(|a| Some((a, theirs.iter().find(|b| *b != a)?))) {
            None => Ok(()),
            Some((a, b)) => Err(Error::CrossSession(format!(
                "cannot add threads of session {a} to threads of session {b}: equal ids or names \
                 do not make them the same thread. Add their function stats instead, or use \
                 yappi_rs.merge(), which keeps the threads as separate rows"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Measure;
    use crate::format::to_bytes;
    use crate::testing::{edges_of, random_profile, totals_of};

    fn sum(a: &Profile, b: &Profile) -> Profile {
        Profile::merge([a.clone(), b.clone()]).unwrap()
    }

    #[test]
    fn merging_is_commutative_and_associative() {
        for seed in 0..200 {
            let [a, b, c] = [0, 1, 2].map(|offset| random_profile(seed * 3 + offset));
            let bytes = |profile: Profile| to_bytes(&profile).unwrap();
            assert_eq!(bytes(sum(&a, &b)), bytes(sum(&b, &a)), "seed {seed}");
            assert_eq!(bytes(sum(&sum(&a, &b), &c)), bytes(sum(&a, &sum(&b, &c))), "seed {seed}");
        }
    }

    #[test]
    fn overflow_is_an_error() {
        let mut profile = random_profile(1);
        profile.partitions[0].1.values[Measure::OnStack] = u64::MAX;
        assert!(matches!(Profile::merge([profile.clone(), profile]), Err(Error::Format(_))));
    }

    #[test]
    fn capping_paths_keeps_totals_edges_and_time() {
        for seed in 0..100 {
            let whole = random_profile(seed);
            let mut capped = whole.clone();
            capped.functions.push(Function::overflow("capped"));
            let marker = capped.functions.len() as u32 - 1;
            let own_time = |partition: &Partition| -> u64 {
                partition.paths.iter().map(|path| path.values.get(Measure::WallOwn)).sum()
            };
            for (_, partition) in &mut capped.partitions {
                let before = own_time(partition);
                *partition = partition.clone().cap_paths(3, marker).unwrap();
                assert!(partition.paths.len() <= 7);
                assert_eq!(own_time(partition), before);
            }
            assert_eq!(totals_of(&capped), totals_of(&whole));
            assert_eq!(edges_of(&capped), edges_of(&whole));
        }
    }
}
