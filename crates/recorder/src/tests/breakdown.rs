//! Breakdowns that can be worked out by hand, and random ones that must add up.

use std::collections::BTreeMap;

use yrs_model::{Cause, NONE, Profile, Role, Scope, TimeKind};

use super::rig::{Rig, TICK, select_tag};
use crate::Entry::Thrown;
use crate::work::{Activity, Kind, Waker, Woken, Work};
use crate::{CallerFrame, WaitOn};

/// The time in a scope by kind, innermost function and holder's innermost function, as in `lock 2 by 3`.
fn parts(profile: &Profile, scope: Scope) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    for (_, partition) in &profile.partitions {
        for (part, time) in partition.breakdown.iter().filter(|it| it.0.scope == scope) {
            let path = partition.logical_paths.get(part.logical as usize);
            let function = path.map_or(NONE, |it| profile.function(it.key.function).line);
            let holder = part.holder.as_ref().and_then(|it| it.stack_trace.as_ref());
            let holder = holder.map_or(String::new(), |it| format!(" by {}", it.function().line));
            *found.entry(format!("{} {function}{holder}", part.kind.name())).or_default() += time;
        }
    }
    found
}

#[track_caller]
pub fn assert_parts(rig: &mut Rig, tag: i128, expected: &[(&str, u64)]) {
    let found = parts(&select_tag(&rig.profile(), tag), Scope::Block);
    assert_eq!(found, expected.iter().map(|it| (it.0.into(), it.1 * TICK)).collect());
}

fn for_lock(future: usize) -> WaitOn {
    WaitOn { object: Some(future), is_for_lock: true, ..WaitOn::default() }
}

fn for_timer(ticks: u64) -> WaitOn {
    WaitOn { role: Some(Role::Timer), delay: Some(ticks * TICK), ..WaitOn::default() }
}

#[test]
fn a_threads_time_is_split_by_its_causes() {
    let mut rig = Rig::new(100);
    rig.call(1, 1)
        .enter(1)
        .work(2)
        .call(2, 2)
        .timed(Cause::Sleep, 30 * TICK)
        .pass(37, 3)
        .exit(2, 2);
    rig.collect(true).work(5).collect(false).leave(None).work(9).exit(1, 1);
    let inside = [("cpu 1", 2), ("gc 1", 5), ("cpu 2", 3), ("sleep 2", 30), ("preempted 2", 4)];
    assert_parts(&mut rig, 1, &inside);
    assert_eq!(parts(&rig.profile(), Scope::Thread).values().sum::<u64>(), 53 * TICK);
}

#[test]
fn a_block_has_all_its_time_in_an_outermost_call_that_is_short() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).enter(1).pass_ns(5_000, 5_000).call(2, 2).pass_ns(45_000, 5_000).exit(2, 2);
    let found = parts(&select_tag(&rig.leave(None).exit(1, 1).profile(), 1), Scope::Block);
    assert_eq!(found, [("cpu 1".into(), 10_000), ("preempted 1".into(), 40_000)].into());
}

#[test]
fn a_threads_wait_is_where_it_was_timed_whatever_came_before_and_after() {
    let mut rig = Rig::new(100);
    let signal = WaitOn { object: Some(10), role: Some(Role::Signal), ..WaitOn::default() };
    rig.call(1, 1).enter(1).announce(signal).pass(5, 0).timed(Cause::Lock, 30 * TICK);
    let mut waker = Work::new(Kind::Thread, Scope::Unawaited, 0).wake(0, None, 35 * TICK);
    let activity = |kind| Activity::new(NONE, 0, kind, false);
    waker.segments.push(activity(TimeKind::Cpu).during(0, 5 * TICK));
    waker.segments.push(activity(TimeKind::Io).during(5 * TICK, 35 * TICK));
    rig.ledger.shared().wakeups.wake(10, Woken::ALL, &Waker::Work(waker.into()));
    assert_parts(rig.pass(32, 0).leave(None), 1, &[("io 1", 30), ("preempted 1", 7)]);
}

#[test]
fn a_wait_is_followed_through_a_reader_task_to_the_network() {
    let mut rig = Rig::new(100);
    rig.begin(2).on(20).wait(2).pass(500, 0).begin(1).enter(1).work(1).on(10).wait(1).pass(40, 0);
    rig.complete(20).wake(2).pass_ns(TICK / 2, TICK / 2).complete(10).on(21).wait(2);
    rig.pass_ns(TICK / 2, 0).wake(1).leave(None);
    let found = parts(&select_tag(&rig.profile(), 1), Scope::Block);
    let expected = [("cpu 1", 2), ("io 2", 80), ("cpu 2", 1), ("loop 1", 1)];
    assert_eq!(found, expected.map(|it| (it.0.into(), it.1 * TICK / 2)).into());
}

#[test]
fn a_queue_for_a_lock_is_blamed_on_its_head() {
    let mut rig = Rig::new(100);
    rig.begin(3).wait(3).begin(2).announce(for_lock(20)).wait(2);
    rig.begin(1).enter(1).announce(for_lock(10)).wait(1).tag(None).pass(70, 0);
    rig.wake(3).complete(20).end(3).wake(2).wait(2).pass(5, 0).wake(2).complete(10).end(2);
    assert_parts(
        rig.tag(Some(1)).wake(1).leave(None),
        1,
        &[("lock 1 by 3", 70), ("lock 1 by 2", 5)],
    );
}

#[test]
fn only_an_item_that_is_given_back_makes_a_queue_a_pool() {
    for (item, expected) in [(77, "lock 1 by 2"), (78, "sleep 2")] {
        let mut rig = Rig::new(100);
        rig.begin(2).with(|it, _| it.tasks().take(5, 77)).announce(for_timer(30)).wait(2);
        rig.begin(1).enter(1).on(10).wait(1).tag(None).pass(30, 0).wake(2);
        let put = CallerFrame { arguments: [5, item, 0], ..CallerFrame::default() };
        rig.with(|it, now| it.tasks().complete(10, &[put], now.wall)).end(2);
        assert_parts(rig.tag(Some(1)).wake(1).leave(None), 1, &[(expected, 30)]);
    }
}

#[test]
fn a_timer_that_a_stall_makes_late_is_blamed_on_the_stall_from_its_deadline() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).announce(for_timer(10)).wait(1).tag(None).pass(4, 0);
    rig.begin(2).call(3, 3).work(50).exit(3, 3).end(2);
    assert_parts(rig.tag(Some(1)).wake(1).leave(None), 1, &[("sleep 1", 10), ("loop 1 by 3", 44)]);
}

#[test]
fn a_loop_that_is_slow_to_poll_after_a_stall_leaves_the_blame_with_the_stall() {
    let mut rig = Rig::new(100);
    rig.begin(1).enter(1).on(10).wait(1).tag(None);
    rig.begin(2).call(3, 3).work(500).exit(3, 3).end(2).work(40).complete(10);
    assert_parts(rig.tag(Some(1)).wake(1).leave(None), 1, &[("loop 1 by 3", 500), ("loop 1", 40)]);
}

#[test]
fn a_stall_that_is_over_before_the_network_answers_takes_nothing_from_it() {
    let mut rig = Rig::new(100);
    rig.begin(1)
        .enter(1)
        .on(10)
        .wait(1)
        .tag(None)
        .begin(2)
        .work(50)
        .end(2)
        .pass(20, 0)
        .complete(10);
    assert_parts(rig.tag(Some(1)).wake(1).leave(None), 1, &[("io 1", 70)]);
}

#[test]
fn a_job_is_queued_behind_what_its_worker_ran_before() {
    let (mut rig, mut jobs) = (Rig::new(100), Vec::new());
    for task in [2, 3, 1] {
        rig.begin(task)
            .enter(task.into())
            .with(|it, now| jobs.push(it.tasks().spawn(Kind::Job, now.wall)));
        rig.join(task).tag(None);
    }
    for (job, (function, ticks)) in jobs.into_iter().zip([(4, 60), (5, 20), (6, 1)]) {
        rig.with(|it, _| it.tasks().expect(Some(job)))
            .call(function, 9)
            .work(ticks)
            .exit(function, 9);
    }
    let expected = [("queued 1 by 4", 60), ("queued 1 by 5", 20), ("cpu 6", 1)];
    assert_parts(rig.tag(Some(1)).wake(1).leave(None), 1, &expected);
}

#[test]
fn a_pipelines_time_goes_to_its_slowest_stage() {
    let mut rig = Rig::new(100);
    let receive =
        |future| WaitOn { object: Some(future), role: Some(Role::Receive), ..WaitOn::default() };
    rig.begin(2)
        .announce(for_timer(50))
        .wait(2)
        .begin(1)
        .enter(1)
        .announce(receive(10))
        .wait(1)
        .pass(50, 0);
    for item in 10..14 {
        rig.wake(2).complete(item).announce(for_timer(50)).wait(2);
        rig.wake(1).announce(for_timer(30)).wait(1).pass(30, 0);
        rig.wake(1).announce(receive(item + 1)).wait(1).pass(20, 0);
    }
    rig.wake(2).complete(14).end(2);
    assert_parts(rig.wake(1).leave(None), 1, &[("sleep 2", 250)]);
}

/// Task 1 is in a block throughout. It and the others wait for each other in every way, at random.
fn play(seed: u64) -> (Profile, u64) {
    let (mut random, mut rig, mut elapsed) = (fastrand::Rng::with_seed(seed), Rig::new(100), 0);
    let (mut is_alive, mut windows) = ([false; 6], Vec::new());
    rig.begin(1).enter(1).take_turn(1);
    is_alive[1] = true;
    for _ in 0..600 {
        let mut pass = |rig: &mut Rig, random: &mut fastrand::Rng, cpu_part: u64| {
            let wall = random.u64(..[3_000, 90_000, 5 * TICK][random.clone().usize(..3)]);
            elapsed += wall;
            rig.pass_ns(wall, wall * cpu_part / 2);
        };
        pass(&mut rig, &mut random, 0);
        let task = random.u32(1..6);
        match random.u8(..40) {
            _ if !is_alive[task as usize] => continue,
            0 => windows.push(rig.take()),
            1..4 => _ = rig.complete(random.usize(10..13)),
            _ => {}
        }
        if random.u8(..12) == 0 {
            rig.step(task, task as usize, true, Thrown)
        } else {
            rig.wake(task)
        };
        let cpu_part = random.u64(1..=2);
        pass(rig.call(7, 7), &mut random, cpu_part);
        rig.exit(7, 7).complete(random.usize(10..13));
        if let Some(child) = (2..6).find(|&it| !is_alive[it as usize]).filter(|_| random.bool()) {
            rig.start(child).join(task).begin(child).take_turn(child);
            is_alive[child as usize] = true;
            continue;
        }
        let future = random.usize(10..13);
        match random.u8(..7) {
            0 if task != 1 => {
                is_alive[task as usize] = rig.end(task).recorder().innermost().is_some()
            }
            0 | 1 => _ = rig.take_turn(task),
            2 => _ = rig.join(task),
            3 => _ = rig.announce(for_lock(future)).wait(task),
            4 => _ = rig.announce(for_timer(1)).wait(task),
            5 => {
                _ = rig
                    .announce(WaitOn {
                        role: Some(Role::Receive),
                        is_for_lock: false,
                        ..for_lock(future)
                    })
                    .wait(task)
            }
            _ => _ = rig.on(future).wait(task),
        }
    }
    windows.push(rig.wake(1).leave(None).profile());
    (Profile::merge(windows).unwrap(), elapsed)
}

#[test]
fn every_moment_of_a_block_is_in_exactly_one_part() {
    let mut kinds = BTreeMap::new();
    for seed in 0..100 {
        let (profile, elapsed) = play(seed);
        let mut sum = 0;
        for (part, time) in profile.partitions.iter().flat_map(|it| it.1.breakdown.iter()) {
            sum += if part.scope == Scope::Block { time } else { 0 };
            *kinds.entry(part.kind).or_insert(0) += time;
        }
        assert_eq!(sum, elapsed, "seed {seed}");
    }
    use TimeKind::*;
    assert_eq!(Vec::from_iter(kinds.into_keys()), [Cpu, Io, Sleep, Preempted, Lock, Loop, Unknown]);
}
