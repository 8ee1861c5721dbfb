//! Tasks that are parked as a whole.

use yrs_model::{Measure, Profile};

use super::latency::widths_in_nanoseconds;
use super::rig::{Rig, TICK, at};
use crate::Entry;

const LOOP: u32 = 1;
const HELPER: u32 = 2;
const COROUTINES: std::ops::RangeInclusive<u32> = 3..=7;

/// An event loop whose tasks call, await, are cancelled and are dropped at random.
struct EventLoop {
    random: fastrand::Rng,
    rig: Rig,
    /// Whether the recorder is looked at after every event, so that no chain of events is ever whole.
    is_watched: bool,
    /// Each task's coroutines, the root first.
    tasks: [Vec<u32>; 4],
    windows: Vec<Profile>,
    most_parked: usize,
}

fn frame(task: usize, depth: usize) -> usize {
    100 * (task + 1) + depth
}

impl EventLoop {
    fn after_event(&mut self) {
        if self.is_watched {
            let recorder = self.rig.recorder();
            recorder.suspensions.split_parked_tasks(&mut recorder.sums);
        }
    }

    fn work(&mut self) {
        let wall =
            self.random.u64(1..[3_000, 3_000, 90_000, 3 * TICK][self.random.clone().usize(..4)]);
        let cpu = if self.random.u8(..8) == 0 { wall / 2 } else { wall };
        self.rig.pass_ns(wall, cpu);
        match self.random.u8(..60) {
            0 => self.windows.push(self.rig.take()),
            1 => _ = self.rig.tag(Some(self.random.i128(0..2))),
            2..20 => _ = self.rig.call(HELPER, 2).pass_ns(70, 70).exit(HELPER, 2),
            _ => {}
        }
    }

    /// A coroutine that steps another by hand does something between the two events.
    fn seldom_work(&mut self) {
        if self.random.u8(..30) == 0 {
            self.rig.pass_ns(2_001, 2_001);
            self.work();
        }
    }

    fn enter(&mut self, task: usize, depth: usize, entry: Entry) {
        self.rig.step(self.tasks[task][depth], frame(task, depth), true, entry);
        self.after_event();
    }

    fn exit(&mut self, task: usize) {
        let function = self.tasks[task].pop().unwrap();
        self.rig.exit(function, frame(task, self.tasks[task].len()));
    }

    fn begin_coroutine(&mut self, task: usize) {
        let function = if self.random.u8(..20) == 0 { LOOP } else { self.random.u32(COROUTINES) };
        self.tasks[task].push(function);
        self.enter(task, self.tasks[task].len() - 1, Entry::First);
    }

    fn cancel(&mut self, task: usize) {
        for depth in (0..self.tasks[task].len()).rev() {
            self.enter(task, depth, Entry::Thrown);
            self.work();
            self.exit(task);
        }
    }

    fn step(&mut self, task: usize) {
        if self.tasks[task].is_empty() {
            self.rig
                .with(|recorder, now| recorder.tasks().spawn_task(at(0, frame(task, 0)), now.wall));
            self.begin_coroutine(task);
        } else {
            for depth in 0..self.tasks[task].len() {
                self.enter(task, depth, Entry::Resumed);
                self.seldom_work();
            }
        }
        while !self.tasks[task].is_empty() {
            self.work();
            match self.random.u8(..10) {
                0..4 if self.tasks[task].len() < 9 => self.begin_coroutine(task),
                0..7 => self.exit(task),
                _ => break,
            }
        }
        for depth in (0..self.tasks[task].len()).rev() {
            self.rig.suspend(self.tasks[task][depth], frame(task, depth), true);
            self.after_event();
            self.seldom_work();
        }
    }

    fn play(seed: u64, is_watched: bool) -> Self {
        let (random, rig) =
            (fastrand::Rng::with_seed(seed), Rig::new([30, 99_999][seed as usize % 2]));
        let (tasks, windows, most_parked) = Default::default();
        let mut it = Self { random, rig, is_watched, tasks, windows, most_parked };
        it.rig
            .with(|recorder, _| recorder.sums.set_timeline(seed.is_multiple_of(5).then_some(TICK)));
        for _ in 0..300 {
            let task = it.random.usize(..it.tasks.len());
            it.rig.call(LOOP, 1);
            if it.random.u8(..15) == 0 {
                it.cancel(task)
            } else {
                it.step(task)
            }
            it.rig.exit(LOOP, 1).pass(1, 0);
            it.most_parked =
                it.most_parked.max(it.rig.recorder().suspensions.parked_tasks.values().count());
        }
        it.windows.push(it.rig.profile());
        it
    }
}

#[test]
fn a_parked_task_is_booked_as_its_single_steps_are() {
    for seed in 0..60 {
        let [mut parked, mut single] = [false, true].map(|it| EventLoop::play(seed, it));
        assert_eq!((parked.most_parked > 0 || seed % 2 == 0, single.most_parked), (true, 0));
        let finished = |it: &mut EventLoop| it.rig.recorder().sums.tree.finished_calls.clone();
        assert_eq!(finished(&mut parked), finished(&mut single), "seed {seed}");
        for (ours, theirs) in parked.windows.iter().zip(&single.windows) {
            let sums = |profile: &Profile| {
                let rows = profile.function_rows().into_iter().chain(profile.edge_rows());
                let mut sums: Vec<_> = rows.map(|row| format!("{:?}", row.totals)).collect();
                sums.sort();
                let stalls = profile.stalls().into_iter();
                let mut stalls: Vec<_> = stalls
                    .map(|it| (profile.function(it.culprit).line, it.stalls.longest))
                    .collect();
                stalls.sort();
                (sums, stalls, widths_in_nanoseconds(profile))
            };
            assert_eq!(sums(ours), sums(theirs), "seed {seed}");
        }
    }
}

fn parked_for_two_ticks() -> Rig {
    let mut rig = Rig::new(100);
    rig.step(3, 3, true, Entry::First).pass(1, 1).step(4, 4, true, Entry::First).pass(4, 4);
    rig.suspend(4, 4, true).suspend(3, 3, true).pass(2, 0);
    assert_eq!(rig.recorder().suspensions.parked_tasks.values().count(), 1);
    rig
}

#[test]
fn another_thread_can_take_a_call_out_of_a_parked_task() {
    parked_for_two_ticks().with(|recorder, now| {
        let elapsed = recorder.release(at(4, 4), now).map(|it| it.elapsed);
        assert_eq!(elapsed, Some(6 * TICK));
    });
}

#[test]
fn a_parked_task_that_ends_without_an_event_keeps_its_time_and_awaits_no_longer() {
    let mut rig = parked_for_two_ticks();
    rig.step(5, 3, true, Entry::First).exit(5, 3).pass(9, 0);
    let measures = [Measure::OnStack, Measure::WallOwn, Measure::Awaited, Measure::Open];
    let found = [3, 4].map(|function| measures.map(|it| rig.totals(function)[it]));
    assert_eq!(found, [[5, 1, 0, 0], [4, 4, 0, 0]]);
}
