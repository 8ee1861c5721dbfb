//! Classifies each call path: which user function owns it, in which work, and whether it is idle.

use yrs_model::{
    CodeFilter, Function, FunctionId, IdleEffect, IdleState, Measure, NONE, Partition, Profile,
    Record, Role,
};

/// In [`PathInfo::work`]: the work was spawned, but the path has only reached a library's runner.
const UNNAMED: FunctionId = NONE - 1;

#[derive(Clone, Copy, Debug)]
pub struct PathInfo {
    /// The innermost of the user's functions on the logical path, or [`NONE`].
    pub owner: FunctionId,
    /// The user function that called or started the owner.
    pub caller: FunctionId,
    /// The outermost library function beneath the owner.
    pub entry: FunctionId,
    /// The function to name where there is no owner: the innermost of an installed package, or else the innermost.
    pub library: FunctionId,
    /// The function of the thread, job or task. [`NONE`] for work that nothing is known to have started.
    pub work: FunctionId,
    /// The innermost operation on the path, or [`NONE`].
    pub operation: FunctionId,
    pub idle_state: IdleState,
    /// Whether the path is in a call that lasts for most of the run, such as a polling loop, and not in a
    /// shorter call of a user function.
    pub is_long_lived: bool,
    /// Whether the logical path begins with spawned work, which means that nobody waited for the work.
    pub is_unawaited: bool,
    /// Whether a server's or a worker's loop is among the path's callers.
    pub is_in_server: bool,
    /// Whether the path is in an application's start-up or shutdown, and not in work that was spawned there.
    pub is_in_lifespan: bool,
    pub is_in_job: bool,
    /// Whether the path is that of work which a long-lived call waited for at a queue, an event or a condition.
    pub feeds_worker: bool,
    /// Whether the path is that of work which ended a join, as a process pool's own thread does when it brings a result.
    pub ends_join: bool,
    /// The owner has only waited for this work, and so is not the caller of the work's own functions.
    is_owner_waiting: bool,
    pub import: Option<Import>,
}

/// The outermost import in progress on a path.
#[derive(Clone, Copy, Debug)]
pub struct Import {
    pub importer: FunctionId,
    /// The first library module imported beneath `importer`, or else the innermost user module.
    pub module: FunctionId,
    /// Whether a user module that is being imported has called a user function.
    pub is_in_function: bool,
}

pub const ROOT: PathInfo = PathInfo {
    owner: NONE,
    caller: NONE,
    entry: NONE,
    library: NONE,
    work: NONE,
    operation: NONE,
    idle_state: IdleState::Working,
    is_long_lived: false,
    is_unawaited: false,
    is_in_server: false,
    is_in_lifespan: false,
    is_in_job: false,
    feeds_worker: false,
    ends_join: false,
    is_owner_waiting: false,
    import: None,
};

pub struct PathInfos {
    pub paths: Vec<PathInfo>,
    pub logical_paths: Vec<PathInfo>,
}

#[derive(Clone, Copy)]
pub struct FunctionInfo {
    /// The id that the function shares with its per-instance copies.
    pub whole: FunctionId,
    pub effect: IdleEffect,
    pub is_own: bool,
    pub is_long_lived: bool,
    /// For a long-lived function, how much of the run was outside its longest call.
    pub time_outside: f64,
    /// Whether the function calls a pool's job.
    runs_job: bool,
    runs_lifespan: bool,
    is_installed: bool,
    is_module: bool,
    is_importer: bool,
    is_operation: bool,
}

/// Indexed by function id.
pub struct FunctionTable(Vec<FunctionInfo>);

pub fn is_own(function: &Function, filter: &CodeFilter) -> bool {
    let is_chosen =
        if filter.packages.is_empty() { !function.is_library() } else { filter.allows(function) };
    function.is_code() && is_chosen && !function.is_comprehension()
}

/// A call still open at the end of a window has no `MaxCall`, so a lone call's total time is used.
fn longest_call(path: &Record) -> u64 {
    let get = |measure| path.values.get(measure);
    let time = get(Measure::OnStack).saturating_add(get(Measure::Awaited));
    get(Measure::MaxCall).max(if get(Measure::Calls) <= 1 { time } else { 0 })
}

impl FunctionTable {
    /// `run_times` is by session.
    pub fn new(profile: &Profile, filter: &CodeFilter, run_times: &[f64]) -> Self {
        let info = |(function, whole): (&Function, FunctionId)| {
            let is_own = is_own(function, filter);
            FunctionInfo {
                whole,
                effect: if is_own { IdleEffect::UserCode } else { function.idle_effect() },
                is_own,
                is_long_lived: false,
                time_outside: f64::INFINITY,
                runs_job: function.role() == Role::Runner && function.package() != "threading",
                runs_lifespan: function.runs_lifespan(),
                is_installed: function.is_installed(),
                is_module: function.is_module(),
                is_importer: function.is_importer(),
                is_operation: function.is_operation(),
            }
        };
        let mut all: Vec<_> =
            profile.functions.iter().zip(profile.whole_functions()).map(info).collect();
        for (key, partition) in &profile.partitions {
            let run_time = run_times[key.session as usize];
            for path in &partition.paths {
                let longest = longest_call(path) as f64;
                if longest > run_time / 2.0 {
                    let whole = all[path.function as usize].whole;
                    let whole = &mut all[whole as usize];
                    whole.is_long_lived = true;
                    whole.time_outside = whole.time_outside.min(run_time - longest);
                }
            }
        }
        Self(all)
    }

    pub fn of(&self, function: FunctionId) -> FunctionInfo {
        self.0[self.0[function as usize].whole as usize]
    }

    pub fn is_long_lived(&self, work: FunctionId) -> bool {
        work < UNNAMED && self.of(work).is_long_lived
    }

    fn step(&self, above: Option<&PathInfo>, function: FunctionId, is_spawned: bool) -> PathInfo {
        let (mut info, it) = (*above.unwrap_or(&ROOT), self.of(function));
        if is_spawned {
            let PathInfo { owner, caller, operation, .. } = info;
            let is_unawaited = above.is_none_or(|it| it.is_unawaited);
            let is_worker = info.is_long_lived || owner == NONE;
            let feeds_worker = info.feeds_worker
                || is_worker
                    && matches!(info.idle_state, IdleState::Expecting | IdleState::Serving);
            let ends_join = info.idle_state == IdleState::Joining;
            let (work, is_owner_waiting) =
                (UNNAMED, info.is_owner_waiting || info.idle_state.is_idle());
            info = PathInfo {
                owner,
                caller,
                work,
                operation,
                is_unawaited,
                feeds_worker,
                ends_join,
                is_owner_waiting,
                ..ROOT
            };
        }
        if it.is_operation {
            return PathInfo { operation: function, ..info };
        }
        info.idle_state = info.idle_state.then(it.effect);
        info.is_in_server |= info.idle_state == IdleState::Serving;
        info.is_in_lifespan |= it.runs_lifespan;
        info.is_in_job |= it.runs_job;
        if it.is_installed || info.library == NONE || !self.of(info.library).is_installed {
            info.library = it.whole;
        }
        let is_runner = !matches!(it.effect, IdleEffect::UserCode | IdleEffect::Library);
        if info.work == UNNAMED && !is_runner {
            (info.work, info.is_long_lived) = (it.whole, it.is_long_lived);
        }
        if it.is_importer && info.import.is_none() {
            info.import =
                Some(Import { importer: info.owner, module: NONE, is_in_function: false });
        }
        if let Some(import) = &mut info.import {
            import.is_in_function =
                !it.is_importer && import.is_in_function || it.is_own && !it.is_module;
            if import.importer == NONE && it.is_own {
                import.importer = it.whole;
            } else if it.is_module && (import.module == NONE || self.of(import.module).is_own) {
                import.module = it.whole;
            }
        }
        if it.is_own {
            if std::mem::take(&mut info.is_owner_waiting) {
                info.caller = NONE;
            } else if info.owner != it.whole {
                info.caller = info.owner;
            }
            (info.owner, info.entry, info.is_long_lived) = (it.whole, NONE, it.is_long_lived);
        } else if info.entry == NONE
            && it.effect != IdleEffect::UserCode
            && it.effect != IdleEffect::Starts(IdleState::Working)
        {
            info.entry = it.whole;
        }
        info
    }

    pub fn infos(&self, partition: &Partition) -> PathInfos {
        let mut logical_paths = Vec::with_capacity(partition.logical_paths.len());
        for key in partition.logical_paths.iter().map(|it| it.key) {
            let above = logical_paths.get(key.parent as usize);
            logical_paths.push(self.step(above, key.function, key.is_spawned));
        }
        let mut paths = Vec::with_capacity(partition.paths.len());
        for path in &partition.paths {
            let root = partition.logical_paths.get(path.logical as usize);
            let above = match root {
                Some(root) => logical_paths.get(root.key.parent as usize),
                None => paths.get(path.link as usize),
            };
            paths.push(self.step(above, path.function, root.is_some()));
        }
        PathInfos { paths, logical_paths }
    }
}
