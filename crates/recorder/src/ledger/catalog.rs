//! The functions, contexts and source lines that the ids in recorded work stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use indexmap::IndexSet;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::{
    Context, ContextId, ContextKind, FOLDED_CONTEXT, Function, FunctionId, PartialFunctions,
    Partition, SLOW_REQUESTS_CONTEXT, Session, Tag, Text, add_line,
};

use crate::{OVERFLOW, table_bytes};

/// A session's table of functions, which any thread may add to.
pub struct Functions(RwLock<Table>);

#[derive(Default)]
struct Table {
    functions: IndexSet<Function, FxBuildHasher>,
    /// File and module names, which many functions share.
    shared: FxHashSet<Text>,
    text_bytes: usize,
}

impl Default for Functions {
    fn default() -> Self {
        let functions = Self(RwLock::default());
        assert_eq!(functions.intern(Function::overflow("[paths over the budget]")), OVERFLOW);
        functions
    }
}

impl Functions {
    /// Code compiled again from the same source gets the same id.
    pub fn intern(&self, mut function: Function) -> FunctionId {
        const TEXT_HEADER: usize = 32;
        let mut table = self.0.write();
        if let Some(id) = table.functions.get_index_of(&function) {
            return id as FunctionId;
        }
        let mut bytes = TEXT_HEADER + function.qualname.as_bytes().len();
        for text in [&mut function.file, &mut function.module] {
            match table.shared.get(text) {
                Some(shared) => *text = shared.clone(),
                None => {
                    bytes += TEXT_HEADER + size_of::<Text>() + text.as_bytes().len();
                    table.shared.insert(text.clone());
                }
            }
        }
        table.text_bytes += bytes;
        table.functions.insert_full(function).0 as FunctionId
    }

    pub fn count(&self) -> usize {
        self.0.read().functions.len()
    }

    pub fn has(&self, function: &Function) -> bool {
        self.0.read().functions.contains(function)
    }

    pub fn get(&self, id: FunctionId) -> Function {
        self.0.read().functions[id as usize].clone()
    }

    pub fn heap_bytes(&self) -> usize {
        let table = self.0.read();
        table_bytes::<(Function, u64, usize)>(table.functions.capacity()) + table.text_bytes
    }
}

/// A partition that still uses the catalog's function ids.
pub struct OwnedPartition {
    pub context: ContextId,
    pub tag: Option<Tag>,
    pub partition: Partition,
}

#[derive(Default)]
pub struct Catalog {
    pub functions: Functions,
    pub contexts: DashMap<ContextId, Context, FxBuildHasher>,
    /// The source lines of functions chosen for line profiling.
    pub sources: DashMap<FunctionId, BTreeMap<u32, Text>, FxBuildHasher>,
    /// The functions that light mode has switched off at present.
    pub switched_off: Mutex<PartialFunctions>,
}

impl Catalog {
    /// Describes a context, or changes its description.
    pub fn describe(&self, id: ContextId, change: impl FnOnce(&mut Context)) {
        let mut context = self.contexts.entry(id).or_insert_with(|| unnamed(id));
        let before = context.clone();
        change(&mut context);
        context.revision += u32::from(*context != before);
    }

    /// A function that is loaded again after an edit keeps its id, and its lines keep their values.
    pub fn add_source(&self, id: FunctionId, lines: Vec<(u32, Text)>) {
        let mut known = self.sources.entry(id).or_default();
        for (number, text) in lines {
            add_line(known.entry(number), text);
        }
    }

    /// `session`, with the functions that are switched off at present marked as partial.
    pub(super) fn with_switched_off(&self, session: &Arc<Session>) -> Arc<Session> {
        match self.switched_off.lock().clone() {
            off if off.is_empty() => session.clone(),
            off => Session::clone(session).with_partial(&off).into(),
        }
    }

    pub(super) fn context(&self, id: ContextId) -> Context {
        self.contexts.get(&id).map_or_else(|| unnamed(id), |context| context.clone())
    }

    pub fn heap_bytes(&self) -> usize {
        const TWO_NAMES: usize = 96;
        self.functions.heap_bytes()
            + table_bytes::<(ContextId, Context)>(self.contexts.capacity())
            + self.contexts.len() * TWO_NAMES
    }
}

fn unnamed(id: ContextId) -> Context {
    let (kind, name, thread_name) = match id {
        FOLDED_CONTEXT => (ContextKind::Folded, "[folded]", "[older finished threads]".into()),
        SLOW_REQUESTS_CONTEXT => {
            (ContextKind::Folded, "[folded]", "[unusually slow requests]".into())
        }
        _ => (ContextKind::Thread, "Thread", format!("context-{id}")),
    };
    Context { id, kind, name: name.into(), thread_name: thread_name.into(), ..Context::default() }
}
