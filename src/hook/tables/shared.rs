//! The tables that all of a store's threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use dashmap::DashSet;
use rustc_hash::FxBuildHasher;
use yrs_model::ContextId;
use yrs_recorder::ledger::Catalog;

use super::call_statistics::CallStatisticsTable;
use super::code_cache::CodeCache;
use super::folding::Folding;
use super::instances::Instances;
use super::operations::Operations;
use super::options::Options;
use super::spawns::Spawns;

#[derive(Default)]
pub struct Tables {
    pub catalog: Arc<Catalog>,
    pub codes: CodeCache,
    pub folding: Folding,
    pub instances: Instances,
    pub operations: Operations,
    pub spawns: Spawns,
    pub call_statistics: CallStatisticsTable,
    /// Contexts that the name callback has named.
    pub named: DashSet<ContextId, FxBuildHasher>,
    /// The interpreter is still starting up, which is no part of the program.
    pub before_program: AtomicBool,
    /// The store has been thrown away, and threads must move to the next.
    pub are_discarded: AtomicBool,
}

impl Tables {
    pub fn new(options: &Options) -> Self {
        let tables = Self::default();
        tables.follow(options);
        tables
    }

    /// Prepares for recording with these options.
    pub fn follow(&self, options: &Options) {
        self.codes.follow(options.code_rules);
        self.codes.follow_light_mode(options.is_light);
        if options.is_light {
            self.call_statistics.open();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.catalog.heap_bytes() + self.codes.heap_bytes() + self.instances.heap_bytes()
    }
}
