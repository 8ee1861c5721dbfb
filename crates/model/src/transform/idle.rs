//! Idle time: waiting for work to arrive or to end, which says nothing about what is slow.

use crate::{
    Cause, Clock, Function, IdleEffect, IdleState, Level, Measure, NONE, Partition, Profile,
    Record, Totals,
};

impl IdleState {
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Serving | Self::Joining | Self::Expecting)
    }

    /// The state in a callee that has this `effect`.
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
        path.into_iter().map(Function::idle_effect).fold(Self::Working, Self::then)
    }
}

impl Record {
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        totals.add_sparse(&self.values, Level::Outermost);
        totals
    }
}

impl Profile {
    /// For each path of a partition, the part of its own wait that is idle. `effects` is by function.
    fn idle_times(&self, session: u32, paths: &[Record], effects: &[IdleEffect]) -> Vec<u64> {
        let absent = self.session(session).absent();
        let mut states: Vec<IdleState> = Vec::with_capacity(paths.len());
        let time = |path: &Record| {
            let above = states.get(path.link as usize).filter(|_| path.logical == NONE);
            let state = above.copied().unwrap_or_default().then(effects[path.function as usize]);
            states.push(state);
            if !state.is_idle() {
                return 0;
            }
            // A thread that has woken, and then waits for the GIL or a processor, is no longer idle.
            let totals = Totals { absent, ..path.totals() };
            let get = |measure| totals.get(measure, Clock::Wall).unwrap_or(0);
            (get(Measure::WaitOwn) - get(Measure::GilOwn) - get(Measure::PreemptedOwn)) as u64
        };
        paths.iter().map(time).collect()
    }

    /// A copy without idle waiting in threads' times and calls' own times. Calls' totals keep it.
    pub fn less_idle(&self) -> Self {
        let effects: Vec<_> = self.functions.iter().map(Function::idle_effect).collect();
        let mut changed = self.clone();
        for (key, Partition { paths, values: sums, .. }) in &mut changed.partitions {
            let times = self.idle_times(key.session, paths, &effects);
            for (Record { values, .. }, time) in paths.iter_mut().zip(times).filter(|it| it.1 > 0) {
                for cause in [Cause::Lock, Cause::Sleep, Cause::Parked, Cause::Io] {
                    sums[cause.total()] =
                        sums[cause.total()].saturating_sub(values.get(cause.own()));
                    values.lower(cause.own(), 0);
                }
                sums[Measure::OnStack] = sums[Measure::OnStack].saturating_sub(time);
                values.lower(Measure::WallOwn, values.get(Measure::WallOwn) - time);
            }
        }
        changed
    }

    /// The time that [`Self::less_idle`] removed from these partitions. `busy` is its result.
    pub fn idle_time(&self, busy: &Self, partitions: impl IntoIterator<Item = u32>) -> u128 {
        let time = |of: &Self, at: u32| of.partitions[at as usize].1.values[Measure::OnStack];
        partitions.into_iter().map(|at| u128::from(time(self, at) - time(busy, at))).sum()
    }
}
