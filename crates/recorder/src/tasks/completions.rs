//! The tasks and greenlets that have lately ended, and the futures that have lately been given results.
//!
//! A loop tells their callbacks within one turn, and a callback that wakes other work acts for whoever did that.

use crate::work::{Generations, Waker};

const LEAST_KEPT: usize = 32;

/// By address: when it happened, and who did it.
#[derive(Default)]
pub struct Completions(Generations<usize, (u64, Waker)>);

impl Completions {
    /// `waiting` is about how many works may be waiting, and so how many completions one turn of the loop may have.
    pub fn add(&mut self, object: usize, waker: Waker, waiting: usize, now: u64) {
        let bytes = waker.heap_bytes();
        self.0.insert(object, (now, waker), bytes, LEAST_KEPT + 2 * waiting);
    }

    /// Who was the last to complete any of these, if that was not before a moment.
    pub fn latest(&self, objects: impl Iterator<Item = usize>, since: u64) -> Option<&Waker> {
        let found = objects.filter_map(|it| self.0.get(&it));
        let (at, waker) = found.max_by_key(|it| it.0)?;
        (*at >= since && !waker.is_before(since)).then_some(waker)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}
