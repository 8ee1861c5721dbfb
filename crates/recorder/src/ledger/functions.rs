//! A session's table of functions, which any thread may add to.

use indexmap::IndexSet;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::text::Text;
use yrs_model::{Function, FunctionId};

use crate::{OVERFLOW, table_bytes};

pub struct Functions {
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    functions: IndexSet<Function, FxBuildHasher>,
    /// File and module names, which many functions share.
    shared: FxHashSet<Text>,
    text_bytes: usize,
}

impl Default for Functions {
    fn default() -> Self {
        let functions = Self { table: RwLock::default() };
        assert_eq!(functions.intern(Function::overflow("[paths over the budget]")), OVERFLOW);
        functions
    }
}

impl Functions {
    /// Code compiled again from the same source gets the same id.
    pub fn intern(&self, mut function: Function) -> FunctionId {
        const TEXT_HEADER: usize = 32;
        let mut table = self.table.write();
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
        self.table.read().functions.len()
    }

    pub fn has(&self, function: &Function) -> bool {
        self.table.read().functions.contains(function)
    }

    pub fn get(&self, id: FunctionId) -> Function {
        self.table.read().functions[id as usize].clone()
    }

    pub fn heap_bytes(&self) -> usize {
        let table = self.table.read();
        table_bytes::<(Function, u64, usize)>(table.functions.capacity()) + table.text_bytes
    }
}
