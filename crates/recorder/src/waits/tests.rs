use std::collections::BTreeMap;
use std::sync::Arc;

use yrs_model::Cause::{self, Gil, Lock};
use yrs_model::Text;

use super::{Outcome, WaitRegistry, WaitStateId};
use crate::{Holder, Timed};

const CROWD: WaitStateId = WaitStateId::MAX;

/// A registry, and a holder for each thread. A thread is identified by its wait state's id.
struct Table(WaitRegistry, Vec<Arc<Holder>>);

impl Table {
    fn of(threads: usize) -> Self {
        let mut registry = WaitRegistry::default();
        let holder = |_| {
            let name = Text::from(registry.add_wait_state().to_string());
            Arc::new(Holder { thread_name: Some(Arc::new(name.into())), ..Holder::default() })
        };
        let holders = (0..threads).map(holder).collect();
        Self(registry, holders)
    }

    fn wait(&mut self, state: WaitStateId, on: (Cause, usize), now: u64) -> &mut Self {
        self.0.begin(state, on, || None, now);
        self
    }

    fn release(&mut self, state: WaitStateId, address: usize, now: u64) -> &mut Self {
        self.0.release(state, address, &self.1[state], now);
        self
    }

    fn end(&mut self, state: WaitStateId, outcome: Outcome, now: u64) -> &mut Self {
        self.0.end(state, outcome, now);
        self
    }

    /// The time and the count for each holder.
    fn take(&mut self, state: WaitStateId, now: u64) -> BTreeMap<Option<WaitStateId>, (u64, u64)> {
        let wait_state_of = |holder| self.1.iter().position(|it| *it == holder).unwrap_or(CROWD);
        let parts = self.0.take(state, now).parts.into_iter();
        parts.map(|(blame, it)| (blame.holder.map(wait_state_of), (it.time, it.count))).collect()
    }
}

#[test]
fn a_wait_is_blamed_on_whoever_ends_it_and_a_timeout_on_nobody() {
    let mut table = Table::of(3);
    table.wait(1, (Lock, 7), 10).release(2, 8, 50).release(0, 7, 100).end(1, Outcome::Woken, 103);
    table.wait(1, (Lock, 7), 200).release(0, 7, 210).end(1, Outcome::TimedOut(1), 230);
    assert_eq!(table.take(1, 999), [(Some(0), (93, 1)), (None, (30, 1))].into());
    assert!(!table.0.is_awaited(7));
}

#[test]
fn a_convoy_is_blamed_on_its_head_however_long_it_is() {
    const THREADS: u64 = 600;
    // Some locks have one semaphore, and some have one for each waiter.
    for is_shared in [true, false] {
        let (mut table, address) =
            (Table::of(THREADS as usize), |state| if is_shared { 0 } else { state });
        for state in 1..THREADS as usize {
            table.wait(state, (Lock, address(state)), 0);
        }
        for state in 1..THREADS as usize {
            let now = 100_000 + state as u64;
            table.release(state - 1, address(state), now).end(state, Outcome::Woken, now);
        }
        assert_eq!(table.take(2, 0), [(Some(0), (100_001, 1)), (Some(1), (1, 1))].into());
        let last = table.take(THREADS as usize - 1, 0);
        assert_eq!(last[&Some(0)], (100_001, 1));
        assert_eq!(last.values().map(|it| it.0).sum::<u64>(), 100_000 + THREADS - 1);
    }
}

#[test]
fn a_releaser_passes_on_only_the_part_in_which_it_waited() {
    let mut table = Table::of(3);
    table.wait(2, (Lock, 2), 0).wait(1, (Lock, 1), 30).release(0, 1, 70).end(1, Outcome::Woken, 70);
    table.release(1, 2, 100).end(2, Outcome::Woken, 100);
    assert_eq!(table.take(2, 100), [(Some(0), (40, 1)), (Some(1), (60, 1))].into());
}

#[test]
fn the_gil_is_blamed_on_each_thread_that_ran_and_one_wait_counts_once() {
    let mut table = Table::of(3);
    table.wait(2, (Gil, 1), 0).end(2, Outcome::Unfinished, 5).wait(2, (Gil, 1), 5).release(0, 1, 6);
    table.release(1, 1, 8).release(0, 1, 20).end(2, Outcome::Woken, 21);
    assert_eq!(table.take(2, 30), [(Some(0), (19, 1)), (Some(1), (2, 1))].into());
}

#[test]
fn time_that_a_reading_or_a_signal_has_cut_off_finds_its_holder_later() {
    let mut table = Table::of(2);
    assert_eq!(table.wait(1, (Lock, 1), 0).take(1, 40), [(None, (40, 0))].into());
    assert_eq!(table.end(1, Outcome::Interrupted, 50).take(1, 55), [(None, (10, 0))].into());
    table.wait(1, (Lock, 1), 60).release(0, 1, 100).end(1, Outcome::Woken, 101);
    let Timed { parts, settled, .. } = table.0.take(1, 200);
    let found = [parts, settled].map(|it| (it.len(), it[0].0.holder.is_some(), it[0].1.time));
    assert_eq!(found, [(1, true, 41), (1, true, 50)]);
}

#[test]
fn spinning_on_a_lock_and_then_blocking_on_it_is_one_wait() {
    const MS: u64 = 1_000_000;
    for (pause, count) in [(3 * MS, 1), (90 * MS, 2)] {
        let (mut table, later) = (Table::of(2), MS + pause);
        table.wait(1, (Lock, 0), 0).end(1, Outcome::Unfinished, MS);
        table.wait(1, (Gil, 2), later).end(1, Outcome::Unfinished, later);
        table.wait(1, (Lock, 1), later).release(0, 1, later + 5).end(1, Outcome::Woken, later + 5);
        let Timed { parts, settled, .. } = table.0.take(1, later + 5);
        let blamed = parts.iter().chain(&settled).filter(|(blame, _)| blame.holder.is_some());
        assert_eq!(blamed.map(|it| it.1.time).sum::<u64>(), if count == 1 { MS + 5 } else { 5 });
        assert_eq!(parts.iter().map(|it| it.1.count).sum::<u64>(), count);
    }
}

#[test]
fn a_presumed_wait_lasts_until_the_thread_is_heard_from_and_never_replaces_a_timed_one() {
    let mut table = Table::of(2);
    table.wait(1, (Gil, 9), 5);
    table.0.presume(0, Some((Lock, 7)), None, 10);
    table.0.presume(1, Some((Lock, 7)), None, 10);
    let present = [0, 1]
        .map(|state| table.0.present_wait(state, 40).map(|it| (it.cause, it.time, it.is_presumed)));
    assert_eq!(present, [Some((Lock, 30, true)), Some((Gil, 35, false))]);
    table.0.close(0, 100);
    assert_eq!(table.take(0, 999), [(None, (90, 1))].into());
    table.0.presume(0, Some((Lock, 7)), None, 1000);
    assert_eq!(table.release(1, 7, 1020).take(0, 9999), [(Some(1), (20, 1))].into());
}
