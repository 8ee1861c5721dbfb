//! Work whose ids have yet to be looked up, which needs neither the ledger's lock nor the GIL.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::error::Result;
use yrs_model::{Context, ContextId, Gaps, Profile, Session};

use super::catalog::{Catalog, OwnedPartition};

#[derive(Default)]
pub struct Unassembled {
    pub gaps: Gaps,
    /// `None` for a user that has no account.
    source: Option<(Arc<Catalog>, Arc<Session>)>,
    work: Vec<OwnedPartition>,
    /// As they were then. The catalog forgets those that have finished.
    contexts: FxHashMap<ContextId, Context>,
}

impl Unassembled {
    pub(super) fn new(
        catalog: &Arc<Catalog>,
        session: Arc<Session>,
        work: Vec<OwnedPartition>,
    ) -> Self {
        let mut contexts = FxHashMap::default();
        for &OwnedPartition { context, .. } in &work {
            contexts.entry(context).or_insert_with(|| catalog.context(context));
        }
        Self { gaps: Gaps::default(), source: Some((catalog.clone(), session)), work, contexts }
    }

    pub fn records(&self) -> usize {
        self.work.iter().map(|it| it.partition.paths.len() + it.partition.edges.len()).sum()
    }

    pub fn assemble(self) -> Result<Profile> {
        let mut profile = match self.source {
            Some((catalog, session)) => catalog.assemble(&session, &self.contexts, self.work)?,
            None => Profile::default(),
        };
        profile.gaps.add(self.gaps);
        Ok(profile)
    }
}
