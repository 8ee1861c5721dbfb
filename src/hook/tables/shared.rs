//! The tables that all of a store's threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use dashmap::DashSet;
use rustc_hash::FxBuildHasher;

use super::code_cache::CodeCache;
use super::instances::Instances;
use super::spawns::Spawns;
use crate::ledger::Catalog;
use crate::profile::ContextId;

pub struct Tables {
    pub catalog: Arc<Catalog>,
    pub codes: CodeCache,
    pub instances: Instances,
    pub spawns: Spawns,
    /// Contexts that the name callback has named.
    pub named: DashSet<ContextId, FxBuildHasher>,
    /// The interpreter is still starting up, which is no part of the program.
    pub before_program: AtomicBool,
    /// The store has been thrown away, and threads must move to the next.
    pub are_discarded: AtomicBool,
}

impl Tables {
    pub fn new(catalog: Arc<Catalog>, code_rules: u64) -> Self {
        let (instances, spawns, named, before_program, are_discarded) = Default::default();
        let codes = CodeCache::new(code_rules);
        Self { catalog, codes, instances, spawns, named, before_program, are_discarded }
    }

    pub fn heap_bytes(&self) -> usize {
        self.catalog.heap_bytes() + self.codes.heap_bytes() + self.instances.heap_bytes()
    }
}
