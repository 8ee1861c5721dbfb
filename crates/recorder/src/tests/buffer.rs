//! Events that wait in the buffer, and the time that applying them takes.

use yrs_model::Measure::{self, *};

use super::rig::{HIDDEN, Rig};
use crate::Entry;
use crate::work::Kind;

fn values<const N: usize>(rig: &mut Rig, function: u32, of: [Measure; N]) -> [u128; N] {
    let profile = rig.profile();
    let mut rows = profile.function_rows().into_iter();
    let row = rows.find(|row| profile.function(row.function).line == function).unwrap();
    of.map(|it| row.totals[it])
}

/// 1 is on the stack, and has called 2 briefly. That calls 3, which takes no time, until the buffer is applied.
fn applied_in_a_brief_call(wall: u64, cpu: u64) -> Rig {
    let mut rig = Rig::new(100);
    rig.set_price(0).call(1, 1).recorder();
    rig.call(2, 2).pass_ns(700, 700);
    let has_applied = (0..100).any(|_| {
        let applied = [
            rig.with_slow_batch(wall, cpu, |it| _ = it.call(3, 3)),
            rig.with_slow_batch(wall, cpu, |it| _ = it.exit(3, 3)),
        ];
        applied.contains(&true)
    });
    assert!(has_applied);
    rig
}

#[test]
fn applying_a_full_buffer_is_overhead_of_the_innermost_call() {
    let mut rig = applied_in_a_brief_call(4_000, 4_000);
    rig.exit(2, 2).exit(1, 1);
    let of = [OnStack, OverheadTotal];
    assert_eq!([1, 2].map(|it| values(&mut rig, it, of)), [[4_700, 4_000]; 2]);
    assert_eq!(values(&mut rig, 1, [WallOwn]), [0]);
}

#[test]
fn a_long_batch_makes_no_brief_call_long() {
    let mut rig = applied_in_a_brief_call(40_000, 40_000);
    rig.exit(2, 2).pass_ns(90_000, 90_000).exit(1, 1);
    let of = [OnStack, CpuTotal, OverheadOwn, MaxCall];
    assert_eq!(values(&mut rig, 1, of), [130_700, 130_700, 40_000, 130_700]);
    assert_eq!(values(&mut rig, 2, of), [700, 700, 0, 700]);
    assert_eq!(values(&mut rig, 3, of), [0; 4]);
}

#[test]
fn being_preempted_while_applying_the_buffer_takes_nothing_off_what_the_program_computes_next() {
    let mut rig = applied_in_a_brief_call(9_000_000, 30_000);
    rig.pass_ns(20_000_000, 20_000_000).exit(2, 2).exit(1, 1);
    let of = [OnStack, CpuTotal, OverheadTotal];
    assert_eq!(values(&mut rig, 1, of), [29_000_700, 20_030_700, 30_000]);
}

#[test]
fn a_task_is_parked_whole_after_a_wait_and_where_the_buffer_fills() {
    const DEPTH: usize = 6;
    let mut rig = Rig::new(100);
    for frame in 1..=DEPTH {
        rig.step(frame as u32, frame, true, Entry::First);
    }
    for step in 0..2_000 {
        rig.call(7, 7).exit(7, 7).pass_ns(step % 97 / 96 * 50_000, 0);
        for frame in (1..=DEPTH).rev() {
            rig.suspend(frame as u32, frame, true);
        }
        rig.pass_ns(step % 89 / 88 * 50_000, 0);
        for frame in 1..=DEPTH {
            rig.step(frame as u32, frame, true, Entry::Resumed);
        }
    }
    let single_steps = rig.recorder().suspensions.by_frame.slots();
    assert_eq!((single_steps, values(&mut rig, 1, [Calls, Resumes])), (0, [1, 2_000]));
}

#[test]
fn a_coroutine_that_works_before_it_steps_another_keeps_that_time() {
    let mut rig = Rig::new(100);
    rig.pass(1, 1).step(1, 1, true, Entry::First).step(2, 2, true, Entry::First);
    rig.suspend(2, 2, true).suspend(1, 1, true).pass_ns(500, 500);
    rig.step(1, 1, true, Entry::Resumed).pass_ns(9_000, 9_000).step(2, 2, true, Entry::Resumed);
    rig.pass_ns(30, 30).exit(2, 2).exit(1, 1);
    assert_eq!([1, 2].map(|it| values(&mut rig, it, [CpuOwn])), [[9_000], [30]]);
}

#[test]
fn the_exit_of_hidden_code_leaves_parked_tasks_parked() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).suspend(1, 1, true).exit(HIDDEN, 5);
    assert_eq!(rig.recorder().suspensions.parked_tasks.values().count(), 1);
}

#[test]
fn the_buffer_shows_a_call_to_be_tiny_only_if_nothing_else_has_happened_in_it() {
    let begun = || {
        let mut rig = Rig::new(100);
        rig.set_price(10).call(1, 1).call(2, 2).pass_ns(100, 100).call(3, 3).pass_ns(200, 200);
        rig.exit(3, 3).pass_ns(400, 400);
        rig
    };
    assert_eq!(begun().exit_if_tiny(2, 2), Some(670));
    assert_eq!(begun().pass_ns(20_000, 0).exit_if_tiny(2, 2), None);
    assert_eq!(begun().tag(Some(1)).exit_if_tiny(2, 2), None);
    assert_eq!(begun().step(4, 4, true, Entry::First).exit(4, 4).exit_if_tiny(2, 2), None);
}

#[test]
fn a_job_reports_its_end_even_if_its_thread_has_no_further_event() {
    let mut starter = Rig::new(100);
    for pause in [0, 50_000] {
        let job = starter.recorder().tasks().spawn(Kind::Job, 0);
        let ended = job.children.as_ref().unwrap().upgrade().unwrap();
        let before = ended.lock().len();
        let mut worker = Rig::new(100);
        worker.call(1, 1).expect_root(job).tag(Some(1)).call(2, 2).call(3, 3).exit(3, 3);
        worker.pass_ns(pause, 0).exit(2, 2);
        assert_eq!(ended.lock().len(), before + 1);
    }
}
