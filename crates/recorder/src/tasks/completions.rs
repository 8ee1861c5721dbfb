//! The tasks and greenlets that have lately ended, and the futures that have lately been given results.
//!
//! A loop tells their callbacks within one turn, and a callback that wakes other work acts for whoever did that.

use rustc_hash::FxHashMap;

use crate::table_bytes;
use crate::work::Waker;

const LEAST_KEPT: usize = 32;
/// For each half, however many works are waiting.
const MOST_BYTES: usize = 8 << 20;

/// When it happened, and who did it.
type Completion = (u64, Waker);

/// By address. The older half is dropped as the newer one fills.
#[derive(Default)]
pub struct Completions {
    newer: FxHashMap<usize, Completion>,
    older: FxHashMap<usize, Completion>,
    /// What the wakers of the newer half take, and those of the older.
    bytes: [usize; 2],
}

impl Completions {
    /// `waiting` is about how many works may be waiting, and so how many completions one turn of the loop may have.
    pub fn add(&mut self, object: usize, waker: Waker, waiting: usize, now: u64) {
        if self.newer.len() >= LEAST_KEPT + 2 * waiting || self.bytes[0] > MOST_BYTES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.bytes = [0, self.bytes[0]];
        }
        self.bytes[0] += waker.heap_bytes();
        self.newer.insert(object, (now, waker));
    }

    /// Who was the last to complete any of these, if that was not before a moment.
    pub fn latest(&self, objects: impl Iterator<Item = usize>, since: u64) -> Option<&Waker> {
        let found = objects.filter_map(|it| self.newer.get(&it).or_else(|| self.older.get(&it)));
        let (at, waker) = found.max_by_key(|it| it.0)?;
        (*at >= since && !waker.is_before(since)).then_some(waker)
    }

    pub fn heap_bytes(&self) -> usize {
        let entries = self.newer.capacity() + self.older.capacity();
        table_bytes::<(usize, Completion)>(entries) + self.bytes[0] + self.bytes[1]
    }
}
