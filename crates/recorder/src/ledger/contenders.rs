//! How slow a block must be for its profile to be worth making.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use yrs_model::Tag;

const MOST_TAGS: usize = 10_000;

/// The times of each tag's slowest blocks, of those that every account still has.
#[derive(Default)]
pub struct Contenders(FxHashMap<Tag, BinaryHeap<Reverse<u64>>>);

impl Contenders {
    /// Says whether a block is `among` so many slowest, and if so remembers it.
    pub fn admit(&mut self, tag: &Tag, elapsed: u64, among: u32) -> bool {
        if self.0.len() >= MOST_TAGS && !self.0.contains_key(tag) {
            return false;
        }
        let times = self.0.entry(tag.clone()).or_default();
        times.push(Reverse(elapsed));
        times.len() <= among as usize || times.pop() != Some(Reverse(elapsed))
    }
}
