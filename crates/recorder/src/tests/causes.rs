//! How a wait is split, in cases that can be worked out by hand.

use yrs_model::Cause::*;
use yrs_model::Cause::{self};
use yrs_model::{Clock, Grouping, Measure, Totals};

use super::rig::{Reported, Rig, TICK, in_ticks};

/// The causes that are not zero.
fn split(totals: &Totals, form: fn(Cause) -> Measure) -> Vec<(Cause, u128)> {
    let parts = Cause::ALL.map(|cause| (cause, totals.get(form(cause), Clock::Wall).unwrap()));
    parts.into_iter().filter(|(_, time)| *time > 0).collect()
}

#[test]
fn what_was_not_timed_is_preemption_unless_the_thread_blocked() {
    let cases = [
        (false, 0, vec![(Gil, 20), (Preempted, 70)]),
        (true, 5, vec![(Gil, 20), (Io, 70)]),
        (true, 35, vec![(Gil, 20), (Preempted, 30), (Io, 40)]),
    ];
    for (has_blocked, run_delay, expected) in cases {
        let mut rig = Rig::new(100);
        rig.call(1, 1).timed(Gil, 20 * TICK).pass(100, 10);
        let mut reported = rig.reported.lock();
        // So much of the delay was inside the timed wait.
        reported.timed.late = 5 * TICK;
        (reported.has_blocked, reported.run_delay) = (has_blocked, run_delay * TICK);
        drop(reported);
        assert_eq!(split(&rig.exit(1, 1).totals(1), Cause::own), expected);
    }
}

#[test]
fn earlier_preemption_is_not_taken_off_a_later_block() {
    // Of 40 off the CPU, the kernel counts none that a virtual machine's host took.
    for counted in [40, 25, 0] {
        let mut rig = Rig::new(100);
        rig.call(1, 1).pass(50, 10).reported.lock().run_delay = counted * TICK;
        let mut reported = rig.exit(1, 1).call(2, 2).pass(30, 0).reported.lock();
        reported.has_blocked = true;
        reported.run_delay += 3 * TICK;
        drop(reported);
        assert_eq!(split(&rig.exit(2, 2).totals(2), Cause::own), [(Preempted, 3), (Io, 27)]);
    }
}

#[test]
fn timed_waits_shrink_to_the_time_off_the_cpu() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).timed(Lock, 75 * TICK).timed(Sleep, 25 * TICK).pass(100, 20).exit(1, 1);
    assert_eq!(split(&rig.totals(1), Cause::own), [(Lock, 60), (Sleep, 20)]);
    assert_eq!(rig.profile().contention(None)[0].1.time, 60 * TICK);
}

#[test]
fn waits_too_short_for_the_clock_to_notice_keep_their_cause() {
    let mut rig = Rig::new(100);
    for _ in 0..5_000 {
        rig.call(1, 1).timed(Lock, 7_000).pass_ns(10_000, 3_000).exit(1, 1);
    }
    let thread = rig.pass(5, 5).profile().groups(Grouping::Thread)[0].totals;
    assert_eq!(split(&thread, Cause::total), [(Lock, 35_000_000)]);
}

#[test]
fn each_open_line_has_the_wait_once_however_deep_the_recursion() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).line(1, 7).timed(Io, 2 * TICK).pass(2, 0);
    rig.call(1, 2).line(2, 7).timed(Sleep, 5 * TICK).pass(6, 1);
    rig.line(2, 8).timed(Gil, 3 * TICK).pass(3, 0).exit(1, 2).exit(1, 1);
    let lines = rig.profile().line_rows();
    let lines: Vec<_> = lines.iter().map(|it| split(&in_ticks(it.totals), Cause::total)).collect();
    assert_eq!(lines, [vec![(Gil, 3), (Sleep, 5), (Io, 2)], vec![(Gil, 3)]]);
}

#[test]
fn the_collector_has_its_cpu_time_but_not_its_finalizers() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).call(2, 2).pass(1, 1).collect(true).pass(9, 6).call(3, 3).pass(4, 4).exit(3, 3);
    for _ in 0..200 {
        rig.pass_ns(5_000, 5_000).with(|_, _| {});
    }
    rig.collect(false).pass(2, 2).exit(2, 2).exit(1, 1);
    let times =
        [1, 2, 3].map(|it| rig.totals(it)).map(|it| [it[Measure::GcOwn], it[Measure::GcTotal]]);
    assert_eq!(times, [[0, 7], [7, 7], [0, 0]]);
}

#[test]
fn many_short_blocks_do_not_hide_a_later_ones_preemption() {
    let mut rig = Rig::new(100);
    rig.call(1, 1);
    for _ in 0..1_000 {
        rig.pass_ns(TICK / 2, 0).reported.lock().has_blocked = true;
        rig.with(|_, _| {});
    }
    *rig.exit(1, 1).call(2, 2).pass(100, 0).reported.lock() =
        Reported { has_blocked: true, run_delay: 90 * TICK, ..Default::default() };
    assert_eq!(split(&rig.exit(2, 2).totals(2), Cause::own), [(Preempted, 90), (Io, 10)]);
}
