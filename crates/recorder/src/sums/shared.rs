//! What the recorders of a store have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::budget::Budgets;
use super::timelines::Timelines;
use crate::work::LogicalPaths;

#[derive(Clone)]
pub struct Shared {
    pub budgets: Budgets,
    pub logical_paths: Arc<LogicalPaths>,
    pub timelines: Arc<Timelines>,
    /// Whether any tag's block or request has been entered.
    pub has_blocks: Arc<AtomicBool>,
}

impl Shared {
    pub fn new(logical_paths: LogicalPaths) -> Self {
        let (budgets, timelines, has_blocks) = Default::default();
        Self { budgets, logical_paths: logical_paths.into(), timelines, has_blocks }
    }
}
