//! Each event, and each reading, costs one tick here, which the time between events includes.

use std::sync::Arc;

use yrs_model::Measure::*;
use yrs_model::Measure::{self};
use yrs_model::{Clock, Grouping, Profile, Weight};

use super::rig::{Rig, TICK, totals};
use crate::Entry;

fn priced(paths: usize) -> Rig {
    let mut rig = Rig::new(paths);
    rig.set_price(TICK);
    rig
}

fn values<const N: usize>(profile: &Profile, function: u32, of: [Measure; N]) -> [u128; N] {
    of.map(|it| totals(profile)[&function].get(it, Clock::Cpu).unwrap())
}

/// 1 calls 2 twice, and the second call sleeps.
fn two_calls(rig: &mut Rig) -> Arc<Profile> {
    rig.pass(1, 1).call(1, 1).pass(11, 11).call(2, 2).pass(3, 3).exit(2, 2).pass(1, 1);
    rig.call(2, 2).pass(54, 4).exit(2, 2).pass(2, 2).exit(1, 1).pass(1, 1).profile().into()
}

#[test]
fn each_event_is_charged_to_the_call_whose_time_it_fell_in() {
    for paths in [100, 1, 0] {
        let profile = two_calls(&mut priced(paths));
        let of = [OverheadOwn, OverheadTotal, CpuOwn, CpuTotal];
        assert_eq!(values(&profile, 1, of), [3, 5, 14, 21]);
        assert_eq!(values(&profile, 2, of), [2, 2, 7, 7]);
    }
}

#[test]
fn taking_overhead_off_leaves_the_waits_and_a_tree_that_adds_up() {
    for paths in [100, 1] {
        let profile = two_calls(&mut priced(paths)).for_reading(false).for_reading(false);
        let of = [CpuOwn, CpuTotal, WallOwn, WallTotal, WaitTotal];
        assert_eq!(values(&profile, 1, of), [11, 16, 11, 66, 50]);
        assert_eq!(values(&profile, 2, of), [5, 5, 55, 55, 50]);
        assert_eq!(profile.call_tree().unwrap().total(Weight::Cpu), u128::from(16 * TICK));
        assert_eq!(profile.groups(Grouping::Thread)[0].totals[CpuTotal], u128::from(16 * TICK));
        assert_eq!(profile.overhead_taken_off(), Some(u128::from(7 * TICK)));
    }
}

#[test]
fn less_is_charged_than_was_computed() {
    let mut rig = priced(100);
    rig.set_price(9 * TICK);
    rig.pass(9, 9).call(1, 1).pass(90, 5).call(2, 2).pass(16, 16).exit(2, 2).pass(3, 3).exit(1, 1);
    let profile = Arc::new(rig.profile());
    assert_eq!(values(&profile, 1, [OverheadOwn, OverheadTotal]), [7, 16]);
    assert_eq!(values(&profile.for_reading(false), 1, [CpuOwn, CpuTotal, WaitOwn]), [1, 8, 85]);
}

#[test]
fn a_suspended_generator_and_a_parked_greenlet_pay_for_nobody_else() {
    let mut rig = priced(100);
    rig.pass(2, 2).step(1, 1, false, Entry::First).pass(2, 2).suspend(1, 1, false);
    rig.pass(2, 2).call(2, 2).pass(2, 2).switch_stack(7);
    rig.pass(2, 2).call(3, 3).pass(2, 2).exit(3, 3).pass(2, 2).switch_stack(0);
    rig.pass(2, 2).exit(2, 2).pass(2, 2).step(1, 1, false, Entry::Resumed).pass(2, 2).exit(1, 1);
    let profile = rig.profile();
    assert_eq!([1, 2, 3].map(|it| values(&profile, it, [OverheadTotal])), [[2], [2], [1]]);
}

#[test]
fn a_caller_is_charged_for_callees_under_other_tags_and_windows_add_up() {
    let mut rig = priced(100);
    rig.pass(2, 2).call(1, 1).pass(2, 2).tag(Some(7)).pass(2, 2).call(2, 2).pass(2, 2).exit(2, 2);
    let first = rig.pass(2, 2).tag(None).pass(2, 2).take();
    let second = rig.pass(2, 2).exit(1, 1).profile();
    assert_eq!(values(&second, 1, [OverheadOwn, OverheadTotal]), [1, 1]);
    let sum = Profile::merge([first, second]).unwrap();
    assert_eq!(values(&sum, 1, [OverheadOwn, OverheadTotal]), [5, 6]);
}
