//! The requests and tagged blocks that a budget has only timed.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use yrs_model::{ContextId, FOLDED_CONTEXT, Histogram, Measure, Partition, Tag};

use super::catalog::OwnedPartition;

/// They are on no thread, since nothing is known of the threads between bursts. No id of the program's is this low.
pub const NO_CONTEXT: ContextId = FOLDED_CONTEXT - 1;
const MOST_TAGS: usize = 10_000;
const MOST_UNSUMMED: usize = 32;

#[derive(Default)]
struct Sums {
    count: u64,
    elapsed: u64,
    longest: u64,
    durations: Histogram,
}

#[derive(Default)]
struct Blocks {
    /// Summing these together spares most requests the cache misses of doing so.
    latest: Vec<(Tag, u64)>,
    by_tag: FxHashMap<Tag, Sums>,
}

impl Blocks {
    #[cold]
    fn sum_latest(&mut self) {
        for (tag, elapsed) in self.latest.drain(..) {
            let has_room = self.by_tag.len() < MOST_TAGS || self.by_tag.contains_key(&tag);
            let tag = if has_room { tag } else { Tag::Text("<other>".into()) };
            let sums = self.by_tag.entry(tag).or_default();
            sums.count += 1;
            sums.elapsed += elapsed;
            sums.longest = sums.longest.max(elapsed);
            sums.durations.note(elapsed);
        }
    }
}

/// It has a lock of its own, so that no request waits for a reader.
#[derive(Default)]
pub struct UnrecordedBlocks(Mutex<Blocks>);

impl UnrecordedBlocks {
    #[inline]
    pub fn add(&self, tag: Tag, elapsed: u64) {
        let mut blocks = self.0.lock();
        blocks.latest.push((tag, elapsed));
        if blocks.latest.len() == MOST_UNSUMMED {
            blocks.sum_latest();
        }
    }

    pub(super) fn take(&self) -> impl Iterator<Item = OwnedPartition> + use<> {
        let mut blocks = std::mem::take(&mut *self.0.lock());
        blocks.sum_latest();
        blocks.by_tag.into_iter().map(|(tag, Sums { count, elapsed, longest, durations })| {
            use Measure::*;
            let mut partition = Partition { block_durations: durations, ..Partition::default() };
            let values = &mut partition.values;
            (values[Blocks], values[Elapsed], values[MaxBlock]) = (count, elapsed, longest);
            (values[Unrecorded], values[UnrecordedTime]) = (count, elapsed);
            OwnedPartition { context: NO_CONTEXT, tag: Some(tag), partition }
        })
    }
}
