//! The operations that have been seen, so that each text is normalized once.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{Function, FunctionId};
use yrs_recorder::ledger::Catalog;

/// Any more are one for each built-in kind, and one for all the user's kinds.
const MOST_OPERATIONS: usize = 2000;
/// Statements that have their values in them are all different.
const MOST_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub struct Operations {
    /// By a hash of what was read, since that may hold secrets.
    ids: Mutex<FxHashMap<u64, FunctionId>>,
    count: AtomicUsize,
    /// What each function is to the search for an operation's caller.
    pub frames: DashMap<FunctionId, FrameKind, FxBuildHasher>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Users,
    /// Renders one node of a Django template.
    DjangoNode,
    JinjaTemplate,
    Other,
}

impl Operations {
    /// `describe` is called unless `raw` has been seen lately.
    pub fn intern(
        &self,
        catalog: &Catalog,
        raw: impl Hash,
        describe: impl FnOnce() -> Option<Function>,
    ) -> Option<FunctionId> {
        let hash = FxBuildHasher.hash_one(raw);
        if let Some(&known) = self.ids.lock().get(&hash) {
            return Some(known);
        }
        let mut function = describe()?;
        if !catalog.functions.has(&function) && self.count.fetch_add(1, Relaxed) >= MOST_OPERATIONS
        {
            let kind = if function.has_built_in_kind() {
                function.module.to_string()
            } else {
                "other".into()
            };
            function = Function::operation(&kind, "[too many to tell apart]", "");
        }
        let (id, mut ids) = (catalog.functions.intern(function), self.ids.lock());
        if ids.len() >= MOST_REMEMBERED {
            ids.clear();
        }
        Some(*ids.entry(hash).or_insert(id))
    }
}
