//! The logical paths of a store, which all its threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{
    Function, FunctionId, LogicalPath, LogicalPathKey, NONE, Role, StackTrace, interest,
};
use yrs_system::memory;

const MOST_LOGICAL_PATHS: usize = 1 << 18;
/// Work with this many starters above it becomes a sibling of its starter instead of a child.
const MOST_GENERATIONS: usize = 16;

const MOST_STACK_TRACES: usize = 1024;
const MOST_FRAMES: usize = 128;

pub type LogicalPathId = u32;

/// In [`LogicalPathRef::library_calls`]: the work has called none of the user's functions.
const NO_USERS: u16 = u16::MAX;

#[derive(Clone, Copy, Debug)]
pub struct LogicalPathRef {
    pub id: LogicalPathId,
    /// The innermost of the user's functions, which may be in the work's starter. Otherwise [`NONE`].
    pub owner: LogicalPathId,
    /// Whether the path has a function of the user's other than a comprehension, which is only a part of its caller.
    pub has_named_owner: bool,
    /// How many calls there are beneath the owner. See [`Self::calls_beneath_users`].
    library_calls: u16,
    /// The function's role, or the role of the wait that the call is part of.
    pub role: Role,
    pub is_inside_wait: bool,
    /// A wait here is for a lock, or for something from a pool.
    pub is_lock_wait: bool,
    pub is_lock_release: bool,
    /// The call is in an event loop's or a pool's own code, whose time belongs to the tasks or to nobody.
    pub is_in_loop: bool,
    /// Both the call and its caller are in such code.
    pub is_inside_loop: bool,
    /// The call is one of a library's layers beneath an operation.
    pub is_in_operation: bool,
    pub is_in_template: bool,
}

impl LogicalPathRef {
    pub const ROOT: Self = Self {
        id: NONE,
        owner: NONE,
        has_named_owner: false,
        library_calls: NO_USERS,
        role: Role::None,
        is_inside_wait: false,
        is_lock_wait: false,
        is_lock_release: false,
        is_in_loop: false,
        is_inside_loop: false,
        is_in_operation: false,
        is_in_template: false,
    };

    fn child(self, id: LogicalPathId, function: &Function, is_spawned: bool) -> Self {
        let Self { owner, has_named_owner, is_in_operation, .. } = self;
        let above = if is_spawned {
            Self { owner, has_named_owner, is_in_operation, ..Self::ROOT }
        } else {
            self
        };
        // An operation's frame stands for no call. The user's own kinds may have others inside them.
        if function.is_operation() {
            return Self { id, is_in_operation: function.has_built_in_kind(), ..above };
        }
        let (role, is_users) = (function.role(), function.is_python() && !function.is_library());
        let is_inside_wait =
            above.role.is_wait() && !matches!(role, Role::None | Role::Timer | Role::Outside);
        let is_in_loop = role == Role::Loop
            || above.is_in_loop && role != Role::Runner && !function.is_importer();
        Self {
            id,
            owner: if is_users { id } else { above.owner },
            has_named_owner: has_named_owner || is_users && !function.is_comprehension(),
            library_calls: if is_users { 0 } else { above.library_calls.saturating_add(1) },
            role: if is_inside_wait { above.role } else { role },
            is_inside_wait,
            is_lock_wait: !is_users && (above.is_lock_wait || function.is_lock_wait()),
            is_lock_release: !is_users && (above.is_lock_release || function.is_lock_release()),
            is_in_loop,
            is_inside_loop: is_in_loop && above.is_in_loop,
            is_in_operation: is_in_operation && !is_users,
            is_in_template: above.is_in_template || function.renders_template(),
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// How many calls the path has beneath the innermost of the user's functions in the same work, if there is one.
    #[inline(always)]
    pub fn calls_beneath_users(self) -> Option<usize> {
        (self.library_calls != NO_USERS).then_some(self.library_calls.into())
    }
}

#[derive(Default)]
struct Table {
    all: IndexMap<LogicalPathKey, LogicalPathRef, FxBuildHasher>,
    starters: FxHashMap<LogicalPathId, LogicalPathId>,
    stack_traces: FxHashMap<(LogicalPathId, u32), Option<Arc<StackTrace>>>,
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
    function_of: Box<dyn Fn(FunctionId) -> Function + Send + Sync>,
    have_been_cut: AtomicBool,
}

impl LogicalPaths {
    pub fn new(function_of: impl Fn(FunctionId) -> Function + Send + Sync + 'static) -> Self {
        Self {
            table: Mutex::default(),
            function_of: Box::new(function_of),
            have_been_cut: false.into(),
        }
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
        let child = parent.child(
            table.all.len() as LogicalPathId,
            &(self.function_of)(function),
            is_spawned,
        );
        *table.all.entry(key).or_insert(child)
    }

    pub fn get(&self, id: LogicalPathId) -> LogicalPathRef {
        self.table.lock().get(id).map_or(LogicalPathRef::ROOT, |(_, it)| *it)
    }

    /// The user's innermost function on the path, or [`NONE`].
    pub(crate) fn owner_function(&self, id: LogicalPathId) -> FunctionId {
        let table = self.table.lock();
        let owner = table.get(id).map_or(NONE, |(_, it)| it.owner);
        let mut outwards = table.outwards(owner).map(|(_, key)| key.function);
        let is_users = |it: Function| it.is_python() && !it.is_library() && !it.is_comprehension();
        outwards.find(|&it| is_users((self.function_of)(it))).unwrap_or(NONE)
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

    /// The owner of the path that started the work with this root.
    pub(super) fn starting_owner(&self, root: LogicalPathId) -> LogicalPathId {
        let table = self.table.lock();
        let starter = table.get(root).and_then(|(key, _)| table.get(key.parent));
        starter.map_or(NONE, |(_, it)| it.owner)
    }

    /// Whether a path has one of the user's functions at or beneath its ancestor `root`.
    pub(super) fn has_users_below(&self, id: LogicalPathId, root: LogicalPathId) -> bool {
        self.get(id).owner != self.starting_owner(root)
    }

    /// The path's functions, as if a thread had been stopped there with its owner at `line`.
    pub fn stack_trace(&self, id: LogicalPathId, line: u32) -> Option<Arc<StackTrace>> {
        let mut table = self.table.lock();
        if let Some(known) = table.stack_traces.get(&(id, line)) {
            return known.clone();
        }
        let functions = table.outwards(id).map(|(_, key)| (self.function_of)(key.function));
        let functions = functions.filter(Function::is_python).take(MOST_FRAMES);
        let mut path: Vec<_> = functions.map(|it| Arc::new(it.without_instance())).collect();
        path.reverse();
        let focus = (0..path.len()).max_by_key(|&at| interest(&path[at]));
        let found = focus.and_then(|at| StackTrace::new(path.into(), at, line)).map(Arc::new);
        if table.stack_traces.len() >= MOST_STACK_TRACES {
            table.stack_traces.clear();
        }
        table.stack_traces.entry((id, line)).or_insert(found).clone()
    }

    /// The part of a path from `root` on, as work that was started `under` another path, or under none. A work with no
    /// known root is moved whole. `moved` caches the results for that root and that place.
    pub(super) fn moved(
        &self,
        id: LogicalPathId,
        root: LogicalPathId,
        under: LogicalPathId,
        moved: &mut FxHashMap<LogicalPathId, LogicalPathId>,
    ) -> LogicalPathId {
        let (mut missing, mut above, mut generations) = (Vec::new(), under, 0);
        for (id, key) in self.table.lock().outwards(id) {
            if let Some(&known) = moved.get(&id) {
                above = known;
                break;
            }
            generations += usize::from(key.is_spawned);
            // Works that wake each other in a ring would otherwise nest ever deeper.
            let is_root = id == root || key.parent == NONE || generations > MOST_GENERATIONS;
            missing.push((id, key.function, key.is_spawned || is_root));
            if is_root {
                break;
            }
        }
        missing.into_iter().rfold(above, |parent, (id, function, is_spawned)| {
            *moved.entry(id).or_insert(self.child(parent, function, is_spawned).id)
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
