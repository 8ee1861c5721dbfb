//! Work whose ids have yet to be looked up, which needs neither the ledger's lock nor the GIL.

use std::sync::Arc;

use super::catalog::{Catalog, OwnedStrand};
use crate::error::Result;
use crate::profile::{Context, Gaps, Profile, Session};

#[derive(Default)]
pub struct Unassembled {
    pub gaps: Gaps,
    /// `None` for a user that has no account.
    source: Option<(Arc<Catalog>, Arc<Session>)>,
    /// Each with its context as it was then. The catalog forgets those that have finished.
    work: Vec<(Context, OwnedStrand)>,
}

impl Unassembled {
    pub(super) fn new(
        catalog: &Arc<Catalog>,
        session: Arc<Session>,
        work: Vec<OwnedStrand>,
    ) -> Self {
        let work = work.into_iter().map(|it| (catalog.context(it.context), it)).collect();
        Self { gaps: Gaps::default(), source: Some((catalog.clone(), session)), work }
    }

    pub fn records(&self) -> usize {
        self.work.iter().map(|(_, it)| it.strand.paths.len() + it.strand.edges.len()).sum()
    }

    pub fn assemble(self) -> Result<Profile> {
        let profile = self.source.map(|(catalog, session)| catalog.assemble(&session, self.work));
        let mut profile = profile.transpose()?.unwrap_or_default();
        profile.gaps.add(self.gaps);
        Ok(profile)
    }
}
