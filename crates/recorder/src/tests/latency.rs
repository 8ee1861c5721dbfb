//! Critical paths, percentiles and stalls that can be worked out by hand.

use std::collections::BTreeMap;

use yrs_model::{Cause, FunctionKind, Measure, Profile, Tag, TimelineKind};

use super::rig::{Rig, TICK, select_tag};
use crate::Entry::*;
use crate::Labels;
use crate::work::Kind;

/// Own time by path, in which `>` is a start, `~` is awaiting and `#` is another tag.
pub fn widths_in_nanoseconds(profile: &Profile) -> BTreeMap<String, u128> {
    let (latency, mut names) = (profile.as_latency().unwrap(), Vec::<String>::new());
    let mut found = BTreeMap::new();
    for node in latency.call_tree().unwrap().nodes {
        let above = names.get(node.parent as usize).map_or("", String::as_str);
        let name = match latency.function(node.function) {
            it if it.kind == FunctionKind::Awaiting => format!("{above}~"),
            it if it.kind == FunctionKind::InnerTag => format!("{above}#"),
            it => format!("{above}{}{}", if node.is_spawned { ">" } else { "" }, it.line),
        };
        let own = node.totals[Measure::WallOwn];
        found.extend((own > 0).then(|| (name.clone(), own)));
        names.push(name);
    }
    found
}

/// In ticks.
fn widths(profile: &Profile) -> BTreeMap<String, u128> {
    let mut widths = widths_in_nanoseconds(profile);
    for own in widths.values_mut() {
        assert_eq!(*own % u128::from(TICK), 0);
        *own /= u128::from(TICK);
    }
    widths
}

#[track_caller]
fn assert_widths(profile: &Profile, expected: &[(&str, u128)]) {
    assert_eq!(widths(profile), expected.iter().map(|it| (it.0.into(), it.1)).collect());
}

/// 1 starts 2 and 3, which await for 20 and for 100, and waits for both.
fn gather(rig: &mut Rig) -> &mut Rig {
    rig.begin(1).work(2).start(2).start(3).join(1).pass(1, 0);
    rig.begin(2).work(3).wait(2).begin(3).work(4).wait(3);
    rig.pass(16, 0).wake(2).work(1).end(2).pass(83, 0).wake(3).work(5).end(3);
    rig.pass(1, 0).wake(1).work(6).end(1)
}

#[test]
fn a_wait_goes_to_the_task_that_finished_last() {
    let mut rig = Rig::new(100);
    let profile = gather(&mut rig).profile();
    // Before 3 began, 1 awaited for 1, and then for the 3 of 2's step. It woke 1 late.
    assert_widths(&profile, &[("1", 8), ("1~", 5), ("1>3", 9), ("1>3~", 100)]);
    assert_eq!(rig.totals(1).get(Measure::WallTotal, profile.clock), Some(122));
}

#[test]
fn waits_one_after_the_other_each_go_to_their_own_task() {
    let mut rig = Rig::new(100);
    rig.begin(1).start(2).join(1).begin(2).wait(2).pass(30, 0).wake(2).end(2);
    rig.wake(1).start(3).join(1).begin(3).begin(4).wait(4).wait(3).pass(50, 0);
    rig.wake(3).wake(4).work(2).end(4).end(3).wake(1).end(1);
    assert_widths(&rig.profile(), &[("1>2~", 30), ("1>34", 2), ("1>34~", 50)]);
}

#[test]
fn a_task_that_ran_through_an_earlier_wait_has_that_too() {
    let mut rig = Rig::new(100);
    rig.begin(1).start(2).start(3).join(1).begin(2).wait(2).begin(3).wait(3);
    rig.pass(30, 0).wake(2).end(2).wake(1).join(1).pass(70, 0).wake(3).end(3).wake(1).end(1);
    assert_widths(&rig.profile(), &[("1>3~", 100)]);
}

#[test]
fn the_path_goes_on_through_a_grandchild() {
    let mut rig = Rig::new(100);
    rig.begin(1).start(2).join(1).begin(2).work(1).start(3).join(2).begin(3).wait(3).pass(40, 0);
    rig.wake(3).work(2).end(3).wake(2).work(3).end(2).wake(1).end(1);
    assert_widths(&rig.profile(), &[("1>2", 4), ("1>2>3", 2), ("1>2>3~", 40)]);
}

#[test]
fn a_task_that_ended_long_before_the_wait_did_stands_alone() {
    let mut rig = Rig::new(100);
    rig.begin(1).start(2).wait(1).begin(2).wait(2).pass(10, 0).wake(2).end(2);
    assert_widths(&rig.pass(90, 0).wake(1).end(1).profile(), &[("1~", 100), (">2~", 10)]);
}

#[test]
fn a_task_that_its_starter_cancelled_has_only_its_last_moments() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).start(2).start(3).join(1).begin(2).wait(2).begin(3).wait(3).pass(90, 0);
    rig.wake(2).end(2).wake(1).join(1).step(3, 3, true, Thrown).work(4).end(3).wake(1).leave(None);
    assert_widths(&rig.profile(), &[("1>2~", 90), ("1>3", 4)]);
}

#[test]
fn a_task_that_a_siblings_end_cancelled_has_only_its_last_moments() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).start(2).start(3).join(1).begin(2).wait(2).begin(3).wait(3).pass(90, 0);
    rig.wake(2).end(2).pass(1, 0).step(3, 3, true, Thrown).work(4).end(3).wake(1).leave(None);
    assert_widths(&rig.profile(), &[("1>2~", 90), ("1>3", 4), ("1>3~", 1)]);
}

#[test]
fn a_task_that_hands_over_a_result_and_goes_on_has_the_wait_however_late_the_loop_is() {
    for delay in [0, 7, 500] {
        let mut rig = Rig::new(100);
        rig.begin(1).enter(1).start(2).on(9).wait(1).begin(2).begin(3).wait(3).wait(2).pass(90, 0);
        rig.wake(2).wake(3).end(3).complete(9).wait(2).pass(delay, 0).wake(1).work(2).leave(None);
        let expected = [("1", 2), ("1>23~", 90), ("1~", delay.into())];
        assert_widths(&rig.profile(), &expected[..if delay == 0 { 2 } else { 3 }]);
    }
}

#[test]
fn a_task_that_acts_just_before_a_wait_ends_is_not_taken_for_its_cause() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).start(2).on(9).wait(1).begin(2).wait(2).pass(50, 0).wake(2).end(2);
    assert_widths(&rig.complete(9).wake(1).leave(None).profile(), &[("1~", 50)]);
}

#[test]
fn an_inner_tags_time_counts_once_in_the_whole_and_once_in_the_outer_tag() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).work(2).start(2).join(1).begin(2).enter(2).wait(2).tag(None).pass(50, 0);
    rig.tag(Some(2)).wake(2).leave(Some(1)).end(2).wake(1).leave(None);
    let whole = rig.profile();
    assert_widths(&whole, &[("1", 2), ("1>2~", 50)]);
    assert_widths(&select_tag(&whole, 1), &[("1", 2), ("1>2#", 50)]);
}

#[test]
fn a_loop_of_thin_awaits_adds_up() {
    let mut rig = Rig::new(100);
    rig.begin(1).start(2).join(1).begin(2);
    for _ in 0..375 {
        rig.pass_ns(30_000, 30_000).begin(3).pass_ns(1_000, 1_000).wait(3).wait(2).pass(1, 0);
        rig.wake(2).wake(3).pass_ns(1_000, 1_000).end(3);
    }
    assert_widths(&rig.end(2).wake(1).end(1).profile(), &[("1>2", 12), ("1>23~", 375)]);
}

#[test]
fn a_job_has_the_wait_from_when_it_began() {
    let (mut rig, mut job) = (Rig::new(100), None);
    rig.begin(1).with(|it, now| job = Some(it.tasks().spawn(Kind::Job, now.wall)));
    rig.join(1).pass(7, 0);
    rig.with(|it, _| it.tasks().expect(job)).call(2, 2).work(1).call(3, 3).pass(20, 0).exit(3, 3);
    rig.exit(2, 2).wake(1).end(1);
    assert_widths(&rig.profile(), &[("1~", 7), ("1>2", 1), ("1>23", 20)]);
}

#[test]
fn a_tags_widths_are_the_same_in_any_windows() {
    for cut in 0..=80 {
        let mut rig = Rig::new(100);
        rig.begin(1).enter(1).work(2).start(2).start(3).join(1).begin(2).wait(2).begin(3).wait(3);
        let first = rig.pass(20, 0).wake(2).end(2).pass(cut, 0).take();
        let second = rig.pass(80 - cut, 0).wake(3).end(3).wake(1).end(1).take();
        assert_widths(&Profile::merge([first, second]).unwrap(), &[("1", 2), ("1>3~", 100)]);
    }
}

#[test]
fn a_window_in_which_a_task_only_awaits_has_its_whole_path() {
    let mut rig = Rig::new(100);
    rig.begin(1).work(1).begin(2).wait(2).wait(1).take();
    assert_widths(&rig.pass(30, 0).profile(), &[("12~", 30)]);
}

#[test]
fn awaiting_is_the_own_time_of_the_innermost_coroutine_that_awaits() {
    let mut rig = Rig::new(100);
    rig.begin(1).begin(2).wait(2).wait(1).pass(10, 0).wake(1).wake(2).end(2);
    // 1 steps 3 by hand, runs on, and then awaits something else.
    rig.begin(3).wait(3).call(4, 4).work(1).exit(4, 4).wait(1).pass(200, 0).wake(1).end(1);
    let profile = rig.profile();
    let rows = profile.function_rows().into_iter();
    let own = rows.map(|it| (profile.function(it.function).line, it.totals[Measure::AwaitedOwn]));
    let own: BTreeMap<_, _> = own.map(|(line, time)| (line, time / u128::from(TICK))).collect();
    assert_eq!(own, [(1, 200), (2, 10), (3, 201), (4, 0)].into());
}

/// Each row's coroutine and culprit, and its longest stall.
fn stalls(rig: &mut Rig) -> Vec<(u32, u32, u64)> {
    let profile = rig.profile();
    let line = |id| profile.function(id).line;
    let rows = profile.stalls().into_iter();
    rows.map(|it| (line(it.coroutine), line(it.culprit), it.stalls.longest / TICK)).collect()
}

#[test]
fn a_stall_is_blamed_on_the_call_that_had_half_of_the_step() {
    let mut rig = Rig::new(100);
    rig.begin(1).begin(2).work(3).call(3, 3).work(1).call(4, 4);
    rig.timed(Cause::Sleep, 20 * TICK).pass(20, 0).exit(4, 4).exit(3, 3);
    rig.wait(2).wait(1).wake(1).wake(2).work(9).call(3, 3).work(2).exit(3, 3).end(2).end(1);
    assert_eq!(stalls(&mut rig), [(2, 4, 24), (2, 2, 11)]);
}

#[test]
#[cfg(not(windows))]
fn waiting_for_a_processor_is_no_part_of_a_stall() {
    let mut rig = Rig::new(100);
    rig.begin(1).pass(7, 1);
    for _ in 0..3 {
        rig.call(2, 2).pass(100, 1).exit(2, 2).call(3, 3).pass(15, 10).exit(3, 3);
    }
    assert_eq!(stalls(rig.end(1)), [(1, 3, 34)]);
}

#[test]
fn a_functions_calls_in_one_step_add_up() {
    let mut rig = Rig::new(100);
    rig.begin(1).work(5);
    for _ in 0..3 {
        rig.call(2, 2).work(10).exit(2, 2);
    }
    assert_eq!(stalls(rig.end(1)), [(1, 2, 35)]);
}

/// The middle of the bucket that begins at a power of two.
fn middle(power: u32) -> Option<u64> {
    Some((1 << power) + (1 << power) / 32)
}

#[test]
fn short_calls_count_in_a_functions_percentiles() {
    let mut rig = Rig::new(100);
    for (times, length) in [(60, 1_000), (30, 1 << 20), (9, 1 << 23), (1, 1 << 30)] {
        for _ in 0..times {
            rig.call(1, 1).pass_ns(length, length).exit(1, 1);
        }
    }
    let row = &rig.profile().function_rows()[0];
    assert_eq!(row.totals.percentiles, [None, middle(20), middle(23)]);
}

#[test]
fn a_tag_has_the_count_and_percentiles_of_its_blocks() {
    let (mut rig, labels) = (Rig::new(100), Labels { tag: Some(Tag::Int(1)), capture: None });
    for power in 20..30 {
        rig.recorder().sums.count_block(&labels, 1 << power);
    }
    let totals = rig.profile().tag_rows()[0].totals;
    assert_eq!([totals[Measure::Blocks], totals[Measure::Elapsed]], [10, (1 << 30) - (1 << 20)]);
    assert_eq!(totals.percentiles, [middle(24), middle(28), Some(1 << 29)]);
}

#[test]
fn the_timeline_has_each_call_and_wait_that_is_long_enough() {
    let mut rig = Rig::new(100);
    rig.recorder().sums.set_timeline(Some(TICK));
    rig.call(1, 1).work(2).call(2, 2).pass_ns(TICK - 1, TICK - 1).exit(2, 2).pass_ns(1, 1);
    rig.call(3, 3).timed(Cause::Sleep, 40 * TICK).pass(40, 0).exit(3, 3).exit(1, 1);
    let profile = rig.profile();
    let mut events = profile.partitions[0].1.timeline.events.clone();
    events.sort_by_key(|it| (it.began, it.what));
    // Reading moves them to the real clock, whose rate may differ by a thousandth.
    let ticks = |time: u64| (time + TICK / 2) / TICK;
    let described = events.iter().map(|it| {
        let line = if let TimelineKind::Call(id) = it.what { profile.function(id).line } else { 0 };
        (line, ticks(it.began - events[0].began), ticks(it.length))
    });
    assert_eq!(described.collect::<Vec<_>>(), [(1, 0, 43), (3, 3, 40), (0, 3, 40)]);
    assert_eq!(events[2].what, TimelineKind::Wait(Cause::Sleep, false));
}
