//! One request's partition goes to the next.

use yrs_model::{Measure, Tag};

use super::rig::{Rig, select_tag, totals};
use crate::{Entry, Labels};

fn request(rig: &mut Rig, route: i128, work: impl FnOnce(&mut Rig)) {
    let capture = rig.open(&Labels::default(), true).capture.unwrap();
    work(rig);
    capture.set_pending_tag(Tag::Int(route));
    rig.set_labels(&Labels::default()).close(&capture);
}

/// A function's calls and time on the stack, under a route.
fn booked(rig: &mut Rig, route: i128, function: u32) -> [u128; 2] {
    let found = totals(&select_tag(&rig.profile(), route)).remove(&function).unwrap_or_default();
    [found[Measure::Calls], found[Measure::OnStack]]
}

#[test]
fn later_requests_build_no_nodes_and_keep_their_own_routes() {
    let mut rig = Rig::new(100);
    for number in 0..5 {
        request(&mut rig, number % 2, |it| {
            _ = it.call(1, 1).call(2, 2).pass(3, 3).exit(2, 2).exit(1, 1)
        });
        assert_eq!(rig.recorder().sums.tree.len(), 2);
    }
    assert_eq!([0, 1].map(|route| booked(&mut rig, route, 2)), [[3, 9], [2, 6]]);
}

#[test]
fn a_coroutine_that_outlives_its_request_keeps_the_route() {
    for is_awaiting in [true, false] {
        let mut rig = Rig::new(100);
        request(&mut rig, 0, |it| {
            _ = it.step(5, 1, true, Entry::First).pass(1, 1).suspend(5, 1, is_awaiting)
        });
        request(&mut rig, 1, |it| _ = it.step(5, 1, true, Entry::Resumed).pass(2, 2).exit(5, 1));
        assert_eq!([0, 1].map(|route| booked(&mut rig, route, 5)), [[1, 3], [0, 0]]);
    }
}

#[test]
fn a_call_that_outlives_its_request_keeps_the_route_though_its_greenlet_is_parked() {
    for is_parked in [false, true] {
        let mut rig = Rig::new(100);
        let switch = |rig: &mut Rig, stack| _ = is_parked.then(|| rig.switch_stack(stack));
        request(&mut rig, 0, |it| switch(it.call(1, 1).set_labels(&Labels::default()), 1));
        request(&mut rig, 1, |it| {
            switch(it.call(2, 2).pass(4, 4).exit(2, 2), 0);
            it.exit(1, 1);
        });
        assert_eq!([0, 1].map(|route| booked(&mut rig, route, 1)), [[1, 4], [0, 0]]);
    }
}

#[test]
fn a_generator_that_ends_unseen_adds_nothing_to_a_later_request() {
    let mut rig = Rig::new(100);
    request(&mut rig, 0, |it| {
        _ = it.step(4, 1, false, Entry::First).pass(2, 2).suspend(4, 1, false)
    });
    request(&mut rig, 1, |it| {
        let inside = it.recorder().sums.current().labels.clone();
        it.call(1, 2).exit(1, 2).set_labels(&Labels::default()).exit(4, 1).set_labels(&inside);
    });
    assert!(!totals(&select_tag(&rig.profile(), 1)).contains_key(&4));
}
