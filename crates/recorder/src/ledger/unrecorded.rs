//! The requests and tagged blocks that a budget has only timed.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use yrs_model::{ContextId, FOLDED_CONTEXT, Histogram, Measure, Partition, Tag};

use super::catalog::OwnedPartition;

/// They are on no thread, since nothing is known of the threads between bursts. No id of the program's is this low.
pub const NO_CONTEXT: ContextId = FOLDED_CONTEXT - 1;
const MOST_TAGS: usize = 10_000;

#[derive(Default)]
struct Sums {
    count: u64,
    elapsed: u64,
    longest: u64,
    durations: Histogram,
}

/// It has a lock of its own, so that no request waits for a reader.
#[derive(Default)]
pub struct UnrecordedBlocks(Mutex<FxHashMap<Tag, Sums>>);

impl UnrecordedBlocks {
    pub fn add(&self, tag: &Tag, elapsed: u64) {
        let mut by_tag = self.0.lock();
        let has_room = by_tag.len() < MOST_TAGS || by_tag.contains_key(tag);
        let blocks = by_tag
            .entry(if has_room { tag.clone() } else { Tag::Text("<other>".into()) })
            .or_default();
        blocks.count += 1;
        blocks.elapsed += elapsed;
        blocks.longest = blocks.longest.max(elapsed);
        blocks.durations.note(elapsed);
    }

    pub(super) fn take(&self) -> impl Iterator<Item = OwnedPartition> + use<> {
        let by_tag = std::mem::take(&mut *self.0.lock());
        by_tag.into_iter().map(|(tag, Sums { count, elapsed, longest, durations })| {
            use Measure::*;
            let mut partition = Partition { block_durations: durations, ..Partition::default() };
            let values = &mut partition.values;
            (values[Blocks], values[Elapsed], values[MaxBlock]) = (count, elapsed, longest);
            (values[Unrecorded], values[UnrecordedTime]) = (count, elapsed);
            OwnedPartition { context: NO_CONTEXT, tag: Some(tag), partition }
        })
    }
}
