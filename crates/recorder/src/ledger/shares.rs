//! The work of the open captures that will be asked for a profile.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use yrs_model::{Clock, Merger, Profile, Result};

use super::Unassembled;

#[derive(Default)]
pub struct CaptureWork {
    /// The work that left the recorders while the capture was open. It is summed as it arrives, so that a
    /// capture that stays open through many readings does not grow with their number.
    earlier: Option<Box<Merger>>,
    last: Option<Unassembled>,
}

impl CaptureWork {
    pub fn of(profile: Profile) -> Result<Self> {
        let mut sum = Box::<Merger>::default();
        sum.add(profile).map(|()| Self { earlier: Some(sum), last: None })
    }

    pub fn into_profile(self, clock: Clock) -> Result<Profile> {
        let last = self.last.map(Unassembled::assemble).transpose()?.unwrap_or_default();
        let profile = match self.earlier {
            Some(mut sum) => sum.add(last).map(|()| sum.finish())?,
            None => last,
        };
        Ok(Profile { clock, ..profile })
    }
}

/// By capture id. This outlives `clear_stats()`.
#[derive(Default)]
pub struct OpenCaptures(Mutex<FxHashMap<u64, CaptureWork>>);

impl OpenCaptures {
    pub fn open(&self, capture: u64) {
        self.0.lock().entry(capture).or_default();
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn has(&self, capture: u64) -> bool {
        self.0.lock().contains_key(&capture)
    }

    pub(super) fn add(&self, capture: u64, work: Unassembled) -> Result<()> {
        let profile = work.assemble()?;
        let mut all = self.0.lock();
        all.get_mut(&capture).map_or(Ok(()), |it| it.earlier.get_or_insert_default().add(profile))
    }

    pub(super) fn add_to_all(&self, work: Unassembled) -> Result<()> {
        let (profile, mut all) = (work.assemble()?, self.0.lock());
        all.values_mut().try_for_each(|it| it.earlier.get_or_insert_default().add(profile.clone()))
    }

    pub(super) fn add_last(&self, capture: u64, work: Unassembled) {
        // A forked child may inherit a request, but not the parent's share of its work.
        self.0.lock().entry(capture).or_default().last = Some(work);
    }

    pub fn close(&self, capture: u64) -> CaptureWork {
        self.0.lock().remove(&capture).unwrap_or_default()
    }
}
