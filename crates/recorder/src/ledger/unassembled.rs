//! Work whose ids have yet to be looked up. The lookup needs neither the ledger's lock nor the GIL.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::{
    Context, ContextId, Gaps, Merger, PartialFunctions, PartitionKey, Profile, Result, Session,
    add_line,
};

use super::catalog::{Catalog, OwnedPartition};
use super::unrecorded::NO_CONTEXT;

#[derive(Default)]
pub struct Unassembled {
    pub gaps: Gaps,
    /// `None` for a subscriber that has no account.
    source: Option<(Arc<Catalog>, Arc<Session>)>,
    work: Vec<OwnedPartition>,
    /// Copied at the time of reading, because the catalog forgets finished contexts.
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

    /// A profile of the work, with only the contexts and functions that the work uses.
    pub fn assemble(self) -> Result<Profile> {
        let mut gaps = Gaps::default();
        let Some((catalog, session)) = self.source else {
            gaps.add(self.gaps);
            return Ok(Profile { gaps, ..Profile::default() });
        };
        if !session.partial.is_empty() {
            gaps.note(PartialFunctions::NOTE);
        }
        if session.is_sampled {
            gaps.note(Session::SAMPLE_NOTE);
        }
        gaps.add(self.gaps);
        let mut merger = Merger::default();
        let session = merger.session(Session::clone(&session));
        let mut ids = FxHashMap::default();
        let mut sources = BTreeMap::new();
        merger.expect_partitions(self.work.len());
        for OwnedPartition { context, tag, mut partition } in self.work {
            let mut with_lines: Vec<_> = partition.lines.iter().map(|line| line.function).collect();
            with_lines.dedup();
            for id in with_lines {
                let (file, lines) = (catalog.functions.get(id).file, catalog.sources.get(&id));
                for (&at, text) in lines.as_deref().into_iter().flatten() {
                    add_line(sources.entry((file.clone(), at)), text.clone());
                }
            }
            partition.fit_overhead();
            partition.renumber(|id| {
                *ids.entry(id).or_insert_with(|| merger.function(catalog.functions.get(id)))
            });
            let context =
                (context != NO_CONTEXT).then(|| merger.context(self.contexts[&context].clone()));
            merger.partition(PartitionKey { session, context, tag }, partition)?;
        }
        Ok(Profile { sources, gaps, ..merger.finish() })
    }
}
