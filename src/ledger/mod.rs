//! What a session's recorders have in common, and the way from recorders to a [`Profile`].

mod archive;
mod catalog;
mod functions;

use std::sync::Arc;

pub use archive::{Archive, Limits};
pub use catalog::{Catalog, OwnedStrand};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::clock::Stamp;
use crate::error::Result;
use crate::profile::{Merger, Profile, Session};
use crate::recorder::{Budget, Capture, Recorder, StrandId, Wanted};

/// Each open capture and its work so far, by its id. This outlives `clear_stats()`.
pub type Captures = Mutex<FxHashMap<u64, (Arc<Capture>, Merger)>>;

pub struct Ledger {
    pub session: Session,
    pub catalog: Arc<Catalog>,
    pub budget: Arc<Budget>,
    /// Held throughout a read, so that no work is seen both in a recorder and here, or in neither.
    pub archive: Mutex<Archive>,
    captures: Arc<Captures>,
}

impl Ledger {
    pub fn new(session: Session, limits: Limits, captures: Arc<Captures>) -> Self {
        Self {
            session,
            catalog: Arc::default(),
            budget: Budget::new(limits.paths),
            archive: Mutex::new(Archive::new(limits)),
            captures,
        }
    }

    pub fn set_limits(&self, limits: Limits) {
        let old = std::mem::replace(&mut self.archive.lock().limits, limits);
        self.budget.adjust(limits.paths as isize - old.paths as isize);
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

    pub fn assemble(&self, work: Vec<OwnedStrand>) -> Result<Profile> {
        self.catalog.assemble(&self.session, work)
    }

    pub fn heap_bytes(&self) -> usize {
        self.archive.lock().heap_bytes()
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
