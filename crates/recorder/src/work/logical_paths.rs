//! The logical paths of a store, which all its threads share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{FunctionId, LogicalPath, LogicalPathKey, NONE, Role};
use yrs_system::memory;

const MOST_LOGICAL_PATHS: usize = 1 << 18;
/// Work with this many starters above it becomes a sibling of its starter instead of a child.
const MOST_GENERATIONS: usize = 16;

pub type LogicalPathId = u32;

/// Whether a wait is for work that the waiter started, given that such work ended meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    Never,
    /// If the wait ended soon afterwards.
    IfPrompt,
    /// As `IfPrompt`, or if the work was a pool's job.
    ForFuture,
    Surely,
}

#[derive(Clone, Copy, Debug)]
pub struct LogicalPathRef {
    pub id: LogicalPathId,
    /// The function's role, or the role of the wait that the call is part of.
    pub role: Role,
    pub is_inside_wait: bool,
    /// The call is in an event loop's or a pool's own code, whose time belongs to the tasks or to nobody.
    pub(super) is_in_loop: bool,
    /// Both the call and its caller are in such code.
    pub(super) is_inside_loop: bool,
}

impl LogicalPathRef {
    pub const ROOT: Self = Self {
        id: NONE,
        role: Role::None,
        is_inside_wait: false,
        is_in_loop: false,
        is_inside_loop: false,
    };

    fn child(self, id: LogicalPathId, role: Role, is_spawned: bool) -> Self {
        let above = if is_spawned { Self::ROOT } else { self };
        let is_inside_wait = matches!(above.role, Role::Join | Role::Signal | Role::Outside)
            && !matches!(role, Role::None | Role::Outside);
        let is_in_loop = role == Role::Loop || above.is_in_loop && role != Role::Runner;
        let is_inside_loop = is_in_loop && above.is_in_loop;
        let role = if is_inside_wait { above.role } else { role };
        Self { id, role, is_inside_wait, is_in_loop, is_inside_loop }
    }

    /// `by_default` is the answer for code outside the known concurrency libraries.
    pub fn waiting(self, by_default: Waiting) -> Waiting {
        match self.role {
            Role::None => by_default,
            Role::Join => Waiting::Surely,
            Role::Signal => Waiting::IfPrompt,
            _ => Waiting::Never,
        }
    }
}

#[derive(Default)]
struct Table {
    all: IndexMap<LogicalPathKey, LogicalPathRef, FxBuildHasher>,
    starters: FxHashMap<LogicalPathId, LogicalPathId>,
}

impl Table {
    fn get(&self, id: LogicalPathId) -> Option<(&LogicalPathKey, &LogicalPathRef)> {
        self.all.get_index(id as usize)
    }

    fn outwards(&self, id: LogicalPathId) -> impl Iterator<Item = (LogicalPathId, LogicalPathKey)> {
        let entry = |id| Some((id, *self.get(id)?.0));
        std::iter::successors(entry(id), move |(_, key)| entry(key.parent))
    }

    /// A task that keeps rescheduling itself would nest ever deeper. So if the calls from the last root to
    /// this spawn point already occur earlier on the path, the earlier spawn point is used instead.
    fn without_repeat(&self, id: LogicalPathId) -> LogicalPathId {
        let path: Vec<_> = self.outwards(id).collect();
        let stretches: Vec<_> = path.split_inclusive(|(_, key)| key.is_spawned).collect();
        let [last, earlier @ ..] = &stretches[..] else { return id };
        let steps = |it: &(_, LogicalPathKey)| (it.1.function, it.1.is_spawned);
        let same = earlier.iter().find(|it| it.iter().map(steps).eq(last.iter().map(steps)));
        same.or(earlier.first().filter(|_| earlier.len() >= MOST_GENERATIONS))
            .map_or(id, |it| it[0].0)
    }
}

pub struct LogicalPaths {
    table: Mutex<Table>,
    role_of: Box<dyn Fn(FunctionId) -> Role + Send + Sync>,
    have_been_cut: AtomicBool,
}

impl LogicalPaths {
    pub fn new(role_of: impl Fn(FunctionId) -> Role + Send + Sync + 'static) -> Self {
        Self { table: Mutex::default(), role_of: Box::new(role_of), have_been_cut: false.into() }
    }

    /// Returns the parent itself once the table is full or memory is tight.
    pub(crate) fn child(
        &self,
        parent: LogicalPathId,
        function: FunctionId,
        is_spawned: bool,
    ) -> LogicalPathRef {
        let (mut table, key) = (self.table.lock(), LogicalPathKey { parent, function, is_spawned });
        if let Some(&known) = table.all.get(&key) {
            return known;
        }
        let parent = table.get(parent).map_or(LogicalPathRef::ROOT, |(_, it)| *it);
        if table.all.len() >= MOST_LOGICAL_PATHS || memory::is_tight() {
            self.have_been_cut.store(true, Relaxed);
            return parent;
        }
        let child =
            parent.child(table.all.len() as LogicalPathId, (self.role_of)(function), is_spawned);
        *table.all.entry(key).or_insert(child)
    }

    pub fn get(&self, id: LogicalPathId) -> LogicalPathRef {
        self.table.lock().get(id).map_or(LogicalPathRef::ROOT, |(_, it)| *it)
    }

    /// The functions of the path's ancestors, outermost first.
    pub(crate) fn functions_above(&self, id: LogicalPathId) -> Vec<FunctionId> {
        let path: Vec<_> = self.table.lock().outwards(id).skip(1).collect();
        path.iter().rev().map(|(_, key)| key.function).collect()
    }

    /// The parent path for work that is started at `id`.
    pub(crate) fn starter(&self, id: LogicalPathId) -> LogicalPathId {
        let mut table = self.table.lock();
        table.starters.get(&id).copied().unwrap_or_else(|| {
            let starter = table.without_repeat(id);
            *table.starters.entry(id).or_insert(starter)
        })
    }

    /// The same path without the part above `root`. `moved` caches the results for that root.
    pub(super) fn cut_at(
        &self,
        id: LogicalPathId,
        root: LogicalPathId,
        moved: &mut FxHashMap<LogicalPathId, LogicalPathId>,
    ) -> LogicalPathId {
        let (mut missing, mut above) = (Vec::new(), NONE);
        for (id, key) in self.table.lock().outwards(id) {
            if let Some(&known) = moved.get(&id) {
                above = known;
                break;
            }
            missing.push((id, key));
            if id == root {
                break;
            }
        }
        missing.into_iter().rfold(above, |parent, (id, key)| {
            *moved.entry(id).or_insert(self.child(parent, key.function, key.is_spawned).id)
        })
    }

    /// The path's index in a partition's `logical_paths`, after adding it and any missing ancestors.
    /// With `fold`, if the partition has none of the ancestors, that one function stands for them all.
    pub(crate) fn place(
        &self,
        (id, fold): (LogicalPathId, Option<FunctionId>),
        places: &mut FxHashMap<LogicalPathId, u32>,
        logical_paths: &mut Vec<LogicalPath>,
    ) -> u32 {
        if id != NONE && !places.contains_key(&id) {
            let is_missing = |it: &(LogicalPathId, _)| !places.contains_key(&it.0);
            let mut missing: Vec<_> =
                self.table.lock().outwards(id).take_while(is_missing).collect();
            if let (Some(function), [_, above, .., (_, LogicalPathKey { parent: NONE, .. })]) =
                (fold, &mut missing[..])
            {
                above.1 = LogicalPathKey { parent: NONE, function, is_spawned: false };
                missing.truncate(2);
            }
            for (id, key) in missing.into_iter().rev() {
                let parent = places.get(&key.parent).copied().unwrap_or(NONE);
                places.insert(id, logical_paths.len() as u32);
                let key = LogicalPathKey { parent, ..key };
                logical_paths.push(LogicalPath { key, latency: Default::default() });
            }
        }
        places.get(&id).copied().unwrap_or(NONE)
    }

    pub fn have_been_cut(&self) -> bool {
        self.have_been_cut.load(Relaxed)
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.lock().all.capacity() * size_of::<(LogicalPathKey, LogicalPathRef, [u64; 2])>()
    }
}
