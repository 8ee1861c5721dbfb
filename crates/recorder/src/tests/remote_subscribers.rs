//! A subscriber that arrives while calls are open, and the calls that a dump shows.

use std::collections::BTreeMap;

use yrs_model::Measure::*;

use super::rig::{FIRST_SUBSCRIBER, Rig, TICK, edges, totals};
use crate::ledger::{Reading, SubscriberId};
use crate::*;

const REMOTE_SUBSCRIBER: SubscriberId = 7;

/// Each function's calls, total time and own time.
fn values(rig: &mut Rig, subscriber: SubscriberId) -> BTreeMap<u32, [u128; 3]> {
    let totals = totals(&rig.read(subscriber, &Wanted::All, Reading::Copy)).into_iter();
    totals.map(|(function, it)| (function, [it[Calls], it[OnStack], it[WallOwn]])).collect()
}

#[test]
fn a_remote_subscriber_has_running_calls_from_its_arrival_and_nobody_else_gains_or_loses() {
    let mut rig = Rig::new(100);
    rig.call(3, 30).pass(100, 100).admit(REMOTE_SUBSCRIBER, &[(1, 10), (2, 20), (3, 30)]);
    rig.pass(1, 1).call(4, 40).pass(2, 2).exit(4, 40).exit(3, 30).pass(4, 4).exit(2, 20).pass(8, 8);
    let expected = [(1, [0, 15, 8]), (2, [0, 7, 4]), (3, [0, 3, 1]), (4, [1, 2, 2])];
    assert_eq!(values(&mut rig, REMOTE_SUBSCRIBER), expected.into());
    assert_eq!(values(&mut rig, FIRST_SUBSCRIBER), [(3, [1, 103, 101]), (4, [1, 2, 2])].into());
}

#[test]
fn a_recursion_that_began_before_a_subscriber_is_still_whole_for_it_beside_a_remote_subscriber() {
    let mut rig = Rig::new(100);
    rig.admit(REMOTE_SUBSCRIBER, &[(1, 10)]).pass(1, 1).call(1, 11).pass(10, 10).exit(1, 11);
    assert_eq!(values(&mut rig, REMOTE_SUBSCRIBER), [(1, [1, 11, 11])].into());
    assert_eq!(values(&mut rig, FIRST_SUBSCRIBER), [(1, [1, 10, 10])].into());
}

#[test]
fn the_calls_that_were_taken_over_go_with_the_remote_subscriber() {
    let mut rig = Rig::new(100);
    rig.call(2, 20).pass(1, 1).admit(REMOTE_SUBSCRIBER, &[(1, 10), (2, 20)]);
    rig.pass(2, 2).end_subscription(REMOTE_SUBSCRIBER).end_takeover().take();
    rig.pass(4, 4).call(3, 30).pass(8, 8).exit(3, 30).exit(2, 20).exit(1, 10);
    assert_eq!(values(&mut rig, FIRST_SUBSCRIBER), [(2, [0, 12, 4]), (3, [1, 8, 8])].into());
    assert_eq!(edges(&rig.profile()).into_keys().collect::<Vec<_>>(), [(2, 3)]);
}

#[test]
fn a_reading_does_not_change_how_long_calls_have_been_open_or_away() {
    let mut rig = Rig::new(100);
    rig.call(2, 20).pass(1, 1).admit(REMOTE_SUBSCRIBER, &[(1, 10), (2, 20)]).pass(2, 2);
    rig.step(5, 50, true, Entry::First).pass(4, 4).step(6, 60, true, Entry::First).pass(8, 8);
    rig.suspend(6, 60, true).suspend(5, 50, true).pass(16, 0).profile();
    rig.pass(32, 0).with(|recorder, now| {
        let times = |calls: &[OpenCall]| -> Vec<_> {
            calls.iter().map(|it| (it.function, it.elapsed / TICK, it.is_older)).collect()
        };
        assert_eq!(times(&recorder.open_calls(now.wall)), [(1, 62, true), (2, 63, false)]);
        let [task] = &recorder.suspended_work(now.wall)[..] else { panic!("one task") };
        assert_eq!(times(&task.calls), [(5, 60, true), (6, 56, true)]);
        assert_eq!(task.suspended_for, 48 * TICK);
    });
}
