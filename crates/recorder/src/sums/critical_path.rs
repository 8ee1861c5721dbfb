//! A partition's time on critical paths while it is being recorded, when a holder's name or tag may still be unknown.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::{LogicalPath, MOST_HELD_PARTS, NONE, Part, Partition, Scope, Spent};

use crate::work::{Activity, LogicalPathId};

#[derive(Default)]
pub struct CriticalPathSums {
    times: FxHashMap<(Scope, Activity), u64>,
    /// How many entries with a holder have been made since they were last bounded.
    new_holders: usize,
}

impl CriticalPathSums {
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn clear(&mut self) {
        self.times.clear();
        self.new_holders = 0;
    }

    pub fn add(&mut self, scope: Scope, activity: &Activity, time: u64) {
        let sum = self.times.entry(key(scope, activity)).or_default();
        self.new_holders += usize::from(*sum == 0 && activity.holder.is_some());
        *sum += time;
        if self.new_holders > MOST_HELD_PARTS {
            self.bound_holders();
        }
    }

    /// The time may since have lost its holder, or a part of that, to [`Self::bound_holders`].
    pub fn take_back(&mut self, scope: Scope, activity: &Activity, mut time: u64) {
        let with_tag_only = activity.holder.as_ref().and_then(|it| it.with_tag_only());
        for holder in [activity.holder.clone(), with_tag_only.map(Arc::new), None] {
            let key = key(scope, &Activity { holder, ..activity.clone() });
            if let Entry::Occupied(mut sum) = self.times.entry(key) {
                let taken = time.min(*sum.get());
                (*sum.get_mut(), time) = (*sum.get() - taken, time - taken);
                if *sum.get() == 0 {
                    sum.remove();
                }
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for ((scope, activity), &time) in &other.times {
            self.add(*scope, activity, time);
        }
    }

    /// Joins the holders that are requests of one route. Past that the smaller entries lose their holders.
    #[cold]
    fn bound_holders(&mut self) {
        let mut held = FxHashMap::<_, u64>::default();
        for (mut key, time) in self.times.extract_if(|key, _| key.1.holder.is_some()) {
            key.1.holder = key.1.holder.map(|it| it.with_tag_only().map_or(it, Arc::new));
            *held.entry(key).or_default() += time;
        }
        let mut held = Vec::from_iter(held);
        held.sort_unstable_by_key(|it| Reverse(it.1));
        for (rank, (mut key, time)) in held.into_iter().enumerate() {
            key.1.holder.take_if(|_| rank >= MOST_HELD_PARTS / 2);
            *self.times.entry(key).or_default() += time;
        }
        self.new_holders = 0;
    }

    /// Adds the latency and the breakdown. `place` gives a path's index among the partition's logical paths.
    pub fn read_into(
        &self,
        partition: &mut Partition,
        mut place: impl FnMut(LogicalPathId, &mut Vec<LogicalPath>) -> u32,
    ) {
        let mut callers_first = Vec::from_iter(&self.times);
        callers_first.sort_unstable_by_key(|((_, activity), _)| activity.logical);
        for (&(scope, ref activity), &time) in callers_first {
            let Activity { line, kind, is_awaiting, block, .. } = *activity;
            let logical = place(activity.logical, &mut partition.logical_paths);
            let (at, spent) = match block {
                NONE => (logical, if is_awaiting { Spent::Awaiting } else { Spent::OnStack }),
                _ => (place(block, &mut partition.logical_paths), Spent::InTag),
            };
            if let Some(path) = partition.logical_paths.get_mut(at as usize) {
                path.latency.0[spent as usize] += time;
            }
            let holder = activity.holder.as_ref().map(|it| it.participant().into());
            let is_in_inner_tag = block != NONE;
            let part = Part { scope, logical, line, kind, is_awaiting, is_in_inner_tag, holder };
            partition.breakdown.add(part, time);
        }
    }
}

fn key(scope: Scope, activity: &Activity) -> (Scope, Activity) {
    (
        scope,
        Activity {
            is_followed: false,
            is_waited_for: false,
            is_own_block: false,
            ..activity.clone()
        },
    )
}
