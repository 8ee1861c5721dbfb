//! One partition's waits for the GIL and for locks, by where it waited and who made it wait.

use std::cmp::Reverse;
use std::ops::AddAssign;
use std::sync::Arc;

use crate::{Cause, FxIndexMap, StackTrace, Tag, Text};

/// Past this many rows, the rows with the least time lose detail.
const MOST_ROWS: usize = 512;

/// A thread that waited, or that made another wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Participant {
    pub thread_name: Option<Text>,
    pub tag: Option<Tag>,
    /// `None` for a thread with no Python frames, such as one that is ending.
    pub stack_trace: Option<Arc<StackTrace>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Blame<Holder = Participant> {
    pub cause: Cause,
    pub waiter: Option<Arc<StackTrace>>,
    /// `None` after a timeout, or if it is not known.
    pub holder: Option<Holder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub time: u64,
    /// The number of waits that added to `time`. One wait may have several holders.
    pub count: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        // Saturating is safe: the partition's value for the cause sums these, and a merge refuses its overflow.
        self.time = self.time.saturating_add(other.time);
        self.count = self.count.saturating_add(other.count);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contention(Option<Box<FxIndexMap<Blame, Tally>>>);

impl Contention {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |rows| rows.len())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Blame, Tally)> {
        self.0.iter().flat_map(|rows| rows.iter()).map(|(blame, tally)| (blame, *tally))
    }

    pub fn add(&mut self, blame: Blame, tally: Tally) {
        *self.0.get_or_insert_default().entry(blame).or_default() += tally;
    }

    pub fn add_all(&mut self, other: &Self) {
        for (blame, tally) in other.iter() {
            self.add(blame.clone(), tally);
        }
    }

    /// Bounds the number of rows, keeping each cause's time. The smaller rows lose details step by step.
    pub fn fold_if_due(&mut self) {
        let steps: [fn(&mut Blame); 4] = [
            |it| {
                let holder = it.holder.as_mut().and_then(|holder| holder.stack_trace.as_mut());
                for stack_trace in holder.into_iter().chain(&mut it.waiter) {
                    *stack_trace = stack_trace.without_path().into();
                }
            },
            |it| {
                if let Some(holder) = &mut it.holder {
                    (holder.thread_name, holder.tag) = (None, None);
                }
            },
            |it| it.waiter = None,
            |it| it.holder = None,
        ];
        let is_due = self.len() > MOST_ROWS;
        for step in steps {
            let Some(mut rows) = self.0.take_if(|it| is_due && it.len() > MOST_ROWS * 3 / 4) else {
                return;
            };
            rows.sort_by_cached_key(|_, tally| Reverse(tally.time));
            let smaller = rows.split_off(MOST_ROWS / 4);
            self.0 = Some(rows);
            for (mut blame, tally) in smaller {
                step(&mut blame);
                self.add(blame, tally);
            }
        }
    }

    /// An estimate, since rows share their stack traces.
    pub fn bytes_for(rows: usize) -> usize {
        rows * 2 * size_of::<(Blame, Tally)>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::stack_trace;

    #[test]
    fn folding_bounds_the_rows_and_keeps_the_time_and_the_largest_holder() {
        for functions in [3, 100_000] {
            let (mut random, mut contention) = (fastrand::Rng::with_seed(1), Contention::default());
            let blame = |thread: u32, path: [u32; 2]| {
                let thread_name = Some(thread.to_string().into());
                let holder =
                    Participant { thread_name, tag: None, stack_trace: stack_trace(&path) };
                Blame { cause: Cause::Gil, waiter: stack_trace(&path), holder: Some(holder) }
            };
            contention.add(blame(0, [0, 0]), Tally { time: 1_000_000, count: 1 });
            for _ in 0..5_000 {
                let path = [random.u32(1..), random.u32(1..=functions)];
                contention.add(blame(random.u32(..), path), Tally { time: 3, count: 1 });
                contention.fold_if_due();
                assert!(contention.len() <= MOST_ROWS);
            }
            assert_eq!(contention.iter().map(|(_, it)| it.time).sum::<u64>(), 1_015_000);
            assert!(contention.iter().any(|(it, _)| *it == blame(0, [0, 0])));
            assert_eq!(contention.iter().all(|(it, _)| it.holder.is_some()), functions == 3);
        }
    }
}
