//! What the recorders of a store have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::budget::Budgets;
use super::timelines::Timelines;
use crate::work::Branches;

#[derive(Clone)]
pub struct Shared {
    pub budgets: Budgets,
    pub branches: Arc<Branches>,
    pub timelines: Arc<Timelines>,
    /// Whether any tag's block or request has been entered.
    pub has_blocks: Arc<AtomicBool>,
}

impl Shared {
    pub fn new(branches: Branches) -> Self {
        let (budgets, timelines, has_blocks) = Default::default();
        Self { budgets, branches: branches.into(), timelines, has_blocks }
    }
}
