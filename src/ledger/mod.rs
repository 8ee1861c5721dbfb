//! What a session's recorders have in common, and the way from recorders to a [`Profile`].

mod archive;
mod functions;

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use archive::Archive;
pub use functions::Functions;

use crate::clock::Stamp;
use crate::error::Result;
use crate::profile::{
    Context, ContextId, ContextKind, FOLDED_CONTEXT, FunctionId, Merger, Profile, Session, Strand,
    StrandKey, Tag,
};
use crate::recorder::{Capture, PathBudget, Recorder, StrandId, Wanted, table_bytes};
use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub paths: usize,
    pub finished_contexts: usize,
}

/// A strand that still uses the session's function ids.
pub struct OwnedStrand {
    pub context: ContextId,
    pub tag: Option<Tag>,
    pub strand: Strand,
}

/// Each open capture and its work so far, by its id. This outlives `clear_stats()`.
pub type Captures = Mutex<FxHashMap<u64, (Arc<Capture>, Merger)>>;

pub struct Ledger {
    pub session: Session,
    pub functions: Functions,
    pub contexts: DashMap<ContextId, Context, FxBuildHasher>,
    /// The source lines of functions chosen for line profiling.
    pub sources: DashMap<FunctionId, Vec<(u32, Text)>, FxBuildHasher>,
    pub budget: Arc<PathBudget>,
    /// Held throughout a read, so that no work is seen both in a recorder and here, or in neither.
    pub archive: Mutex<Archive>,
    captures: Arc<Captures>,
}

impl Ledger {
    pub fn new(session: Session, limits: Limits, captures: Arc<Captures>) -> Self {
        Self {
            session,
            functions: Functions::default(),
            contexts: DashMap::default(),
            sources: DashMap::default(),
            budget: PathBudget::new(limits.paths),
            archive: Mutex::new(Archive::new(limits)),
            captures,
        }
    }

    pub fn set_limits(&self, limits: Limits) {
        let old = std::mem::replace(&mut self.archive.lock().limits, limits);
        self.budget.adjust(limits.paths as isize - old.paths as isize);
    }

    /// Describes a context, or changes its description.
    pub fn describe(&self, id: ContextId, change: impl FnOnce(&mut Context)) {
        let mut context = self.contexts.entry(id).or_insert_with(|| unnamed(id));
        let before = context.clone();
        change(&mut context);
        context.revision += u32::from(*context != before);
    }

    /// Copies the wanted work out of a recorder.
    pub fn copy(&self, recorder: &mut Recorder, wanted: &Wanted, now: Stamp) -> Vec<OwnedStrand> {
        let strands = recorder.strands(wanted);
        work(recorder, &strands, now)
    }

    /// Moves the wanted work out of a recorder. Open captures get their share on the way.
    pub fn take(
        &self,
        recorder: &mut Recorder,
        wanted: &Wanted,
        now: Stamp,
    ) -> Result<Vec<OwnedStrand>> {
        let mut strands = recorder.strands(wanted);
        if matches!(wanted, Wanted::All) && !recorder.is_paused() {
            // A request that has no route yet waits for the next window, where it will have one.
            strands.retain(|&strand| !recorder.owner(strand).1.awaits_tag());
        }
        let work = work(recorder, &strands, now);
        for &strand in &strands {
            for capture in recorder.owner(strand).1.captures() {
                if let Some((_, sum)) = self.captures.lock().get_mut(&capture.id) {
                    let share = owned(recorder, strand, capture.depth);
                    sum.add(self.assemble(share.into_iter().collect())?)?;
                }
            }
        }
        recorder.empty(&strands);
        Ok(work)
    }

    /// A profile of the work, with only the contexts and functions that they use.
    pub fn assemble(&self, work: Vec<OwnedStrand>) -> Result<Profile> {
        let mut merger = Merger::default();
        let session = merger.session(self.session.clone());
        let mut ids: FxHashMap<FunctionId, FunctionId> = FxHashMap::default();
        let mut sources = BTreeMap::new();
        for OwnedStrand { context, tag, mut strand } in work {
            let mut with_lines: Vec<_> = strand.lines.iter().map(|line| line.function).collect();
            with_lines.dedup();
            for id in with_lines {
                let (file, lines) = (self.functions.get(id).file, self.sources.get(&id));
                let lines = lines.iter().flat_map(|lines| lines.iter());
                sources.extend(lines.map(|(number, text)| ((file.clone(), *number), text.clone())));
            }
            strand.renumber(|id| {
                *ids.entry(id).or_insert_with(|| merger.function(self.functions.get(id)))
            });
            let context =
                self.contexts.get(&context).map_or_else(|| unnamed(context), |c| c.clone());
            let context = Some(merger.context(context));
            merger.strand(StrandKey { session, context, tag }, strand)?;
        }
        Ok(Profile { sources, ..merger.finish() })
    }

    pub fn heap_bytes(&self) -> usize {
        const TWO_NAMES: usize = 96;
        self.functions.heap_bytes()
            + table_bytes::<(ContextId, Context)>(self.contexts.capacity())
            + self.contexts.len() * TWO_NAMES
            + self.archive.lock().heap_bytes()
    }
}

fn work(recorder: &mut Recorder, strands: &[StrandId], now: Stamp) -> Vec<OwnedStrand> {
    recorder.settle(Some(strands), now);
    strands.iter().filter_map(|&strand| owned(recorder, strand, 0)).collect()
}

fn owned(recorder: &Recorder, strand: StrandId, capture_depth: u8) -> Option<OwnedStrand> {
    let (context, marks) = recorder.owner(strand);
    if capture_depth == 0 && marks.capture.as_ref().is_some_and(|capture| capture.is_private()) {
        return None;
    }
    let read = recorder.read(strand, capture_depth)?;
    Some(OwnedStrand { context, tag: marks.effective_tag().cloned(), strand: read })
}

fn unnamed(id: ContextId) -> Context {
    let (kind, name, thread_name) = match id {
        FOLDED_CONTEXT => (ContextKind::Folded, "[folded]", "[older finished threads]".into()),
        _ => (ContextKind::Thread, "Thread", format!("context-{id}")),
    };
    Context { id, kind, name: name.into(), thread_name: thread_name.into(), ..Context::default() }
}
