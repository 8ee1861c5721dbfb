//! Which waiting is only for work to arrive or to end, and so says nothing about what is slow.

use crate::{
    Cause, Clock, Function, IdleEffect, IdleState, Level, Measure, NONE, Partition, Profile,
    Record, Totals,
};

impl IdleState {
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Serving | Self::Joining | Self::Expecting)
    }

    /// That of a callee.
    pub fn then(self, effect: IdleEffect) -> Self {
        match (self, effect) {
            (_, IdleEffect::UserCode | IdleEffect::Starts(Self::Working)) => Self::Working,
            (Self::Serving, _) | (_, IdleEffect::Starts(Self::Serving)) => Self::Serving,
            (_, IdleEffect::Library) => Self::Working,
            (Self::Working, IdleEffect::Starts(idle_state)) => idle_state,
            _ => self,
        }
    }

    pub fn of_path<'a>(path: impl IntoIterator<Item = &'a Function>) -> Self {
        path.into_iter()
            .fold(Self::Working, |idle_state, function| idle_state.then(function.idle_effect()))
    }
}

impl Record {
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        totals.add_sparse(&self.values, Level::Outermost);
        totals
    }
}

/// Tells the idle waiting of a profile's paths.
pub struct Idleness<'a> {
    profile: &'a Profile,
    effects: Vec<IdleEffect>,
}

impl<'a> Idleness<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, effects: profile.functions.iter().map(Function::idle_effect).collect() }
    }

    /// For each path of the partition at `index`, the part of its own wait that is idle.
    pub fn times(&self, index: usize) -> Vec<u64> {
        let (key, Partition { paths, .. }) = &self.profile.partitions[index];
        let absent = self.profile.session(key.session).absent();
        let mut idle_states: Vec<IdleState> = Vec::with_capacity(paths.len());
        let time = |path: &Record| {
            let above = idle_states.get(path.link as usize).filter(|_| path.logical == NONE);
            let idle_state =
                above.copied().unwrap_or_default().then(self.effects[path.function as usize]);
            idle_states.push(idle_state);
            if !idle_state.is_idle() {
                return 0;
            }
            // A thread that has woken, and then waits for the GIL or a processor, is idle no more.
            let totals = Totals { absent, ..path.totals() };
            let [wait, gil, preempted] =
                [Measure::WaitOwn, Cause::Gil.own(), Cause::Preempted.own()]
                    .map(|it| totals.get(it, Clock::Wall).unwrap_or(0));
            (wait - gil - preempted) as u64
        };
        paths.iter().map(time).collect()
    }
}

impl Profile {
    /// With idle waiting taken out of the threads' times and the calls' own. Calls' totals keep it.
    pub fn less_idle(&self) -> Self {
        let (idleness, mut changed) = (Idleness::new(self), self.clone());
        for (index, (_, partition)) in changed.partitions.iter_mut().enumerate() {
            let idle = partition.paths.iter_mut().zip(idleness.times(index));
            for (Record { values, .. }, time) in idle.filter(|(_, time)| *time > 0) {
                let mut take = |own, total, time| {
                    partition.values[total] = partition.values[total].saturating_sub(time);
                    (own, time)
                };
                let causes = [Cause::Lock, Cause::Sleep, Cause::Parked, Cause::Io];
                let causes = causes.map(|it| take(it.own(), it.total(), values.get(it.own())));
                for (own, time) in
                    causes.into_iter().chain([take(Measure::WallOwn, Measure::OnStack, time)])
                {
                    values.lower(own, values.get(own) - time);
                }
            }
        }
        changed
    }

    /// What [`Self::less_idle`] has taken from some partitions to make `busy`.
    pub fn idle_time(&self, busy: &Self, partitions: impl IntoIterator<Item = u32>) -> u128 {
        let time = |profile: &Self, at: u32| {
            u128::from(profile.partitions[at as usize].1.values[Measure::OnStack])
        };
        partitions.into_iter().map(|at| time(self, at) - time(busy, at)).sum()
    }
}
