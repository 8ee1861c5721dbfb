//! Which waiting is only for work to arrive or to end, and so says nothing about what is slow.

use crate::{Cause, Clock, Duty, Function, Level, Measure, NONE, Profile, Record, Strand, Totals};

/// What a function means for the waits in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Users,
    Library,
    /// Part of a library for concurrency, with no meaning of its own.
    Machinery,
    Starts(Stance),
}

/// What the waits on a call path are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stance {
    #[default]
    Working,
    /// For a semaphore, which waits as an idle worker does but is no more idle than a lock.
    Acquiring,
    /// For a job, an event or a connection to arrive.
    Serving,
    Joining,
    /// On an event, a condition or a queue.
    Expecting,
}

impl Stance {
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Serving | Self::Joining | Self::Expecting)
    }

    /// That of a callee.
    pub fn then(self, role: Role) -> Self {
        match (self, role) {
            (_, Role::Users | Role::Starts(Self::Working)) => Self::Working,
            (Self::Serving, _) | (_, Role::Starts(Self::Serving)) => Self::Serving,
            (_, Role::Library) => Self::Working,
            (Self::Working, Role::Starts(stance)) => stance,
            _ => self,
        }
    }

    pub fn of_path<'a>(path: impl IntoIterator<Item = &'a Function>) -> Self {
        path.into_iter().fold(Self::Working, |stance, function| stance.then(function.role()))
    }
}

impl Function {
    pub fn role(&self) -> Role {
        use Stance::*;
        if !self.is_python() {
            return Role::Machinery;
        } else if !self.is_library() {
            return Role::Users;
        }
        let (package, qualname) = (self.package(), self.qualname.to_unicode());
        let name = qualname.rsplit('.').next().unwrap_or_default();
        Role::Starts(match (&*package, name, self.duty()) {
            (_, "serve_forever" | "main_loop" | "mainloop" | "accept", _)
            // All that is seen of a loop that was already running when recording began.
            | ("asyncio", "_run_once", _)
            | ("gunicorn", "run", _)
            | ("multiprocessing", "worker" | "_feed" | "_handle_workers", _)
            | ("multiprocessing", "_handle_tasks" | "_handle_results", _)
            | ("concurrent", "_process_worker" | "wait_result_broken_or_wakeup", _)
            | (.., Duty::Loop) => Serving,
            ("asyncio", "_run", _) | (.., Duty::Runner) => Working,
            ("multiprocessing", "join" | "get" | "wait" | "next", _) | (.., Duty::Join) => Joining,
            ("threading", ..) if qualname == "Barrier.wait" => Joining,
            (_, "acquire", Duty::Other) => Acquiring,
            (.., Duty::Signal) => Expecting,
            ("multiprocessing" | "selectors", ..) | (.., Duty::Other) => return Role::Machinery,
            (.., Duty::None | Duty::Outside) => return Role::Library,
        })
    }
}

impl Record {
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        totals.add_sparse(&self.figures, Level::Outermost);
        totals
    }
}

/// Tells the idle waiting of a profile's paths.
pub struct Idleness<'a> {
    profile: &'a Profile,
    roles: Vec<Role>,
}

impl<'a> Idleness<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, roles: profile.functions.iter().map(Function::role).collect() }
    }

    /// For each path of the strand at `index`, the part of its own wait that is idle.
    pub fn times(&self, index: usize) -> Vec<u64> {
        let (key, Strand { paths, .. }) = &self.profile.strands[index];
        let absent = self.profile.session(key.session).absent();
        let mut stances: Vec<Stance> = Vec::with_capacity(paths.len());
        let time = |path: &Record| {
            let above = stances.get(path.link as usize).filter(|_| path.branch == NONE);
            let stance =
                above.copied().unwrap_or_default().then(self.roles[path.function as usize]);
            stances.push(stance);
            if !stance.is_idle() {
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
        for (index, (_, strand)) in changed.strands.iter_mut().enumerate() {
            let idle = strand.paths.iter_mut().zip(idleness.times(index));
            for (Record { figures, .. }, time) in idle.filter(|(_, time)| *time > 0) {
                let mut take = |own, total, time| {
                    strand.figures[total] = strand.figures[total].saturating_sub(time);
                    (own, time)
                };
                let causes = [Cause::Lock, Cause::Sleep, Cause::Parked, Cause::Io];
                let causes = causes.map(|it| take(it.own(), it.total(), figures.get(it.own())));
                for (own, time) in
                    causes.into_iter().chain([take(Measure::WallOwn, Measure::OnStack, time)])
                {
                    figures.lower(own, figures.get(own) - time);
                }
            }
        }
        changed
    }

    /// What [`Self::less_idle`] has taken from some strands to make `busy`.
    pub fn idle_time(&self, busy: &Self, strands: impl IntoIterator<Item = u32>) -> u128 {
        let time = |profile: &Self, at: u32| {
            u128::from(profile.strands[at as usize].1.figures[Measure::OnStack])
        };
        strands.into_iter().map(|at| time(self, at) - time(busy, at)).sum()
    }
}
