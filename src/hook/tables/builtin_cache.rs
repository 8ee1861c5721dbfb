//! From a builtin to its function id, for one thread.

use rustc_hash::FxHashMap;
use yrs_model::FunctionId;
use yrs_recorder::table_bytes;

use crate::hook::cpython::{Builtin, BuiltinKey};

/// Nothing reports a builtin's end, so a cache this large starts afresh.
const MOST_ENTRIES: usize = 1 << 14;

struct Entry {
    /// `None` for yappi_rs's own builtins.
    id: Option<FunctionId>,
    /// Only for a builtin that can be freed: the names tell it from a later one with the same key.
    names: Option<[Box<[u8]>; 2]>,
}

#[derive(Default)]
pub struct BuiltinCache(FxHashMap<BuiltinKey, Entry>);

impl BuiltinCache {
    /// The inner `None` is for yappi_rs's own builtins.
    #[inline(always)]
    pub fn get(&self, builtin: Builtin<'_, '_>) -> Option<Option<FunctionId>> {
        let entry = self.0.get(&builtin.key())?;
        let is_same = |[a, b]: &[Box<[u8]>; 2]| builtin.with_names(|names| names == [&**a, &**b]);
        entry.names.as_ref().is_none_or(is_same).then_some(entry.id)
    }

    pub fn insert(&mut self, builtin: Builtin<'_, '_>, id: Option<FunctionId>) {
        if self.0.len() >= MOST_ENTRIES {
            self.0.clear();
        }
        let names = (!builtin.is_permanent()).then(|| builtin.with_names(|it| it.map(Box::from)));
        self.0.insert(builtin.key(), Entry { id, names });
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<(BuiltinKey, Entry)>(self.0.capacity())
    }
}
