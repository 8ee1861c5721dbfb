//! Each of the recorder's parts by itself, with given timestamps.

use yrs_model::{Cause, Function, Measure, NONE, Tag};
use yrs_system::clock::{Stamp, Wait};

use super::rig::{Reported, at};
use crate::stack::Stack;
use crate::suspensions::{Suspension, Suspensions};
use crate::tasks::{TaskTracker, Tasks};
use crate::work::LogicalPaths;
use crate::{Labels, NodeRef, Shared, Sums, Waits, flag};

const COROUTINE: u16 = flag::RESUMABLE | flag::AWAITS;

fn time(wall: u64) -> Stamp {
    Stamp::new(wall, 0)
}

fn running_sums() -> Sums {
    let shared = Shared::new(LogicalPaths::new(|_| Function::default()));
    shared.budgets.change_limit(0, 100);
    let mut sums = Sums::new(0, 0, &shared);
    sums.resume(time(0));
    sums
}

/// The function's frame has the function's own number.
fn push(stack: &mut Stack, sums: &mut Sums, function: u32, flags: u16, wall: u64) -> NodeRef {
    let place = stack.locate(sums, function.into(), sums.partition);
    stack.push_step(place, at(function, function as usize), flags, 0, time(wall));
    place
}

#[test]
fn the_sums_book_time_to_the_partition_that_was_current() {
    let (mut sums, tagged) = (running_sums(), Labels { tag: Some(Tag::Int(1)), capture: None });
    let untagged = sums.partition;
    sums.set_partition(0, &tagged, None, time(3));
    let partitions = [untagged, sums.partition];
    sums.set_partition(0, &Labels::default(), None, time(10));
    assert_eq!(partitions.map(|it| sums.partitions[it].values[Measure::OnStack]), [3, 7]);
    assert_eq!(sums.partition, untagged);
}

#[test]
fn the_stack_gives_a_node_to_each_path_and_books_open_calls_once() {
    let (mut stack, mut sums) = (Stack::default(), running_sums());
    let nodes = [(1, 0), (1, 2)].map(|(it, wall)| push(&mut stack, &mut sums, it, 0, wall).node);
    for wall in [5, 9] {
        stack.settle(&mut sums, time(wall));
    }
    let times = nodes.map(|it| sums.tree.entry(it).2.wall);
    assert_eq!(times, [[9, 2], [7, 7]]);
    assert_eq!(nodes.map(|it| sums.tree.is_nested(it)), [false, true]);
}

#[test]
fn a_suspension_books_its_awaiting_unless_other_code_has_its_frame() {
    for (function, awaited) in [(1, 6), (2, 0)] {
        let (mut stack, mut sums) = (Stack::default(), running_sums());
        let place = push(&mut stack, &mut sums, 1, COROUTINE, 0);
        let mut all = Suspensions::default();
        all.by_frame.insert(1, Suspension::of(&stack.calls[0], true, 4));
        sums.partitions[sums.partition].suspended += 1;
        let elapsed = all.take(at(function, 1), &mut sums, 10).map(|it| it.progress.elapsed);
        assert_eq!(elapsed, (function == 1).then_some(10));
        assert_eq!(sums.tree.rare(place.node)[Measure::Awaited], awaited);
        assert_eq!((all.iter().count(), sums.partitions[sums.partition].suspended), (0, 0));
    }
}

#[test]
fn a_task_is_known_by_its_frame_unless_a_coroutine_awaits_that_directly() {
    let (mut stack, mut sums, mut tasks) = (Stack::default(), running_sums(), Tasks::default());
    for (flags, is_task) in [(0, true), (COROUTINE, false)] {
        push(&mut stack, &mut sums, 1, flags, 0);
        let mut tracker = TaskTracker { tasks: &mut tasks, stack: &mut stack, sums: &mut sums };
        tracker.spawn_task(at(1, 7), 5);
        let spawn = tracker.take_spawn(7, true).filter(|it| it.starter != NONE);
        assert_eq!(spawn.map(|it| it.from), is_task.then_some((0, 5)));
        assert!(!tracker.is_unbegun(7));
    }
}

#[test]
fn a_block_is_io_less_the_time_spent_runnable() {
    let (mut stack, mut sums) = (Stack::default(), running_sums());
    let told = Reported { has_blocked: true, run_delay: 2_000_000, ..Reported::default() };
    let mut waits =
        Waits::new(false, Some(Box::new(std::sync::Arc::new(parking_lot::Mutex::new(told)))));
    let wait = Wait { from: time(0), until: time(9_000_000), owed: 0, is_measured: true };
    waits.book(wait, &mut stack, &mut sums);
    assert_eq!(sums.partitions[sums.partition].values[Cause::Io.total()], 7_000_000);
}
