//! Cases whose values can be worked out by hand.

use yrs_model::Measure::*;
use yrs_model::{Grouping, Selection, Tag};

use super::rig::{FIRST_SUBSCRIBER, Rig, at, edges, in_ticks, select_tag, totals};
use crate::ledger::Reading;
use crate::*;

#[test]
fn recursion_is_not_counted_twice() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).call(1, 2).pass(100, 5).exit(1, 2).pass(1, 1).exit(1, 1);
    let t = rig.totals(1);
    assert_eq!((t[Calls], t.outermost_calls), (2, 1));
    assert_eq!((t[OnStack], t[CpuTotal], t[WallOwn]), (111, 16, 111));
}

#[test]
fn an_exit_without_an_entry_does_not_end_a_call_of_the_same_code() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).exit(1, 2).pass(5, 5).exit(1, 1).pass(7, 7).exit(2, 9);
    assert_eq!(rig.totals(1)[OnStack], 15);
}

#[test]
fn a_coroutine_awaits_and_a_generator_does_not() {
    for (awaits, awaited, max_step) in [(true, 100, 7), (false, 0, 0)] {
        let mut rig = Rig::new(100);
        rig.step(1, 1, awaits, Entry::First).pass(7, 6).suspend(1, 1, awaits).pass(100, 100);
        rig.step(1, 1, awaits, Entry::Resumed).pass(3, 3).exit(1, 1);
        let t = rig.totals(1);
        assert_eq!((t[Calls], t[Resumes], t[OnStack], t[CpuTotal]), (1, 1, 10, 9));
        assert_eq!((t[Awaited], t[MaxStep], t[MaxCall]), (awaited, max_step, 10 + awaited));
    }
}

#[test]
fn only_the_last_reading_counts_open_calls() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).suspend(1, 1, true);
    rig.step(2, 2, false, Entry::First).suspend(2, 2, false);
    rig.call(3, 3).call(4, 4).exit(4, 4).call(3, 4).pass(5, 5);
    for (how, expected) in [(Reading::Last, [1, 0, 2, 0]), (Reading::Copy, [0; 4])] {
        let totals = totals(&rig.read(FIRST_SUBSCRIBER, &Wanted::All, how));
        assert_eq!([1, 2, 3, 4].map(|function| totals[&function][Open]), expected);
        assert_eq!((totals[&3][Calls], totals[&3][OnStack]), (2, 5));
    }
}

#[test]
fn a_recursive_coroutine_awaits_for_itself_unless_the_outer_call_awaits_it() {
    for is_awaited in [false, true] {
        let mut rig = Rig::new(100);
        rig.step(1, 1, true, Entry::First).step(1, 2, true, Entry::First).pass(2, 2);
        rig.suspend(1, 2, true);
        match is_awaited {
            true => rig.suspend(1, 1, true).pass(300, 0).step(1, 1, true, Entry::Resumed),
            false => rig.exit(1, 1).pass(300, 0),
        };
        rig.step(1, 2, true, Entry::Resumed).pass(1, 1).exit(1, 2).exit(1, 1);
        let t = rig.totals(1);
        assert_eq!((t[Calls], t[OnStack], t[Awaited], t[MaxCall]), (2, 3, 300, 303));
    }
}

#[test]
fn a_recursion_across_contexts_and_tags_is_counted_once_in_every_selection() {
    let mut rig = Rig::new(100);
    for (frame, (context, tag)) in [(1, 7), (2, 8), (2, 9), (3, 8)].into_iter().enumerate() {
        let labels = Labels { tag: Some(Tag::Int(tag)), capture: None };
        rig.with(|it, now| it.sums.set_partition(context, &labels, None, now));
        rig.call(1, frame).pass(10, 10);
    }
    let whole = rig.profile();
    let expected =
        [(None, None, 40), (Some(2), None, 30), (None, Some(8), 30), (Some(2), Some(9), 20)];
    for (context, tag, total) in expected {
        let tags = tag.map(Tag::Int).into_iter().collect();
        let chosen = whole.select(&Selection { context, tags, ..Selection::default() }).unwrap();
        assert_eq!(totals(&chosen)[&1][OnStack], total, "{context:?} {tag:?}");
    }
}

#[test]
fn a_throw_stays_on_the_path_that_was_awaiting() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).step(2, 2, true, Entry::First);
    rig.suspend(2, 2, true).suspend(1, 1, true).pass(50, 0).call(3, 3);
    rig.step(2, 2, true, Entry::Thrown).pass(4, 4).exit(2, 2);
    rig.step(1, 1, true, Entry::Thrown).exit(1, 1).exit(3, 3);
    let edges = edges(&rig.profile());
    assert_eq!(edges.keys().collect::<Vec<_>>(), [&(1, 2)]);
    assert_eq!((edges[&(1, 2)][Awaited], edges[&(1, 2)][OnStack]), (50, 4));
}

#[test]
fn a_pause_neither_counts_time_nor_counts_a_call_again() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First).pass(2, 2).suspend(1, 1, true).call(2, 2).pass(10, 10);
    rig.with(Recorder::pause).pass(1000, 1000).with(Recorder::resume);
    rig.pass(5, 5).exit(2, 2).step(1, 1, true, Entry::Resumed).exit(1, 1);
    let (coroutine, open) = (rig.totals(1), rig.totals(2));
    assert_eq!((coroutine[Calls], coroutine[Awaited], open[Calls], open[OnStack]), (1, 15, 1, 10));
}

#[test]
fn a_parked_stack_waits_while_another_runs() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).switch_stack(7);
    rig.call(2, 2).pass(100, 100).exit(2, 2).switch_stack(0);
    rig.pass(1, 1).exit(1, 1);
    let (parked, other) = (rig.totals(1), rig.totals(2));
    assert_eq!((parked[OnStack], parked[CpuTotal], other[CpuTotal]), (111, 11, 100));
    assert!(edges(&rig.profile()).is_empty());
}

#[test]
fn recursion_across_tags_is_right_in_the_whole_and_in_each_tag() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).pass(10, 10).tag(Some(5)).call(1, 2).pass(3, 3).exit(1, 2).tag(None).exit(1, 1);
    let whole = rig.profile();
    let (whole, tagged) = (totals(&whole)[&1], totals(&select_tag(&whole, 5))[&1]);
    assert_eq!((whole[OnStack], whole.outermost_calls), (13, 1));
    assert_eq!((tagged[OnStack], tagged.outermost_calls), (3, 1));
}

#[test]
fn a_region_suspends_with_its_coroutine() {
    let mut rig = Rig::new(100);
    rig.step(1, 1, true, Entry::First);
    rig.with(|recorder, now| recorder.enter_region(2, 1, None, now));
    rig.pass(4, 4).suspend(1, 1, true).pass(100, 100).step(1, 1, true, Entry::Resumed).pass(1, 1);
    rig.with(|recorder, now| recorder.exit_region(2, now));
    let region = rig.pass(9, 9).exit(1, 1).totals(2);
    assert_eq!((region[Calls], region[CpuTotal], region[Awaited]), (1, 5, 100));
}

#[test]
fn a_line_includes_its_callees_once() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).line(1, 10).pass(1, 1).line(1, 11).pass(2, 2);
    rig.call(1, 2).line(2, 10).pass(4, 4).line(2, 11);
    rig.pass(8, 0).exit(1, 2).pass(16, 16).exit(1, 1);
    let rows = rig.profile().line_rows().into_iter().map(|row| (row.number, in_ticks(row.totals)));
    let values: Vec<_> = rows.map(|(number, t)| (number, t[Calls], t[OnStack])).collect();
    assert_eq!(values, [(10, 2, 5), (11, 2, 30)]);
}

#[test]
fn each_wait_is_booked_to_the_partition_that_waited() {
    let mut rig = Rig::new(100);
    rig.tag(Some(1)).pass(5, 0).call(1, 1).pass(5, 5).exit(1, 1).pass(5, 2).tag(Some(2)).pass(9, 9);
    let groups = rig.profile().groups(Grouping::Tag);
    let switches: Vec<_> = groups.iter().map(|group| group.totals[Switches]).collect();
    // Untagged, there is only the start of recording.
    assert_eq!(switches, [2, 0, 1]);
}

#[test]
fn emptied_tags_leave_no_memory_behind() {
    let mut rig = Rig::new(100);
    for tag in 0..20_000 {
        rig.tag(Some(tag)).call(1, 1).pass(1, 1).exit(1, 1).tag(None);
        let popped = rig.read_tag(tag, Reading::Take);
        assert_eq!(totals(&popped)[&1][Calls], 1);
    }
    assert!(rig.recorder().sums.partitions.len() < 100 && rig.recorder().sums.tree.len() < 100);
}

/// One request that calls a chain of functions, and then learns its route.
fn serve(rig: &mut Rig, route: i128, chain: &[u32]) {
    let request = rig.open(&Labels::default(), true).capture.unwrap();
    for &function in chain {
        rig.call(function, 1);
    }
    for &function in chain.iter().rev() {
        rig.pass(1, 1).exit(function, 1);
    }
    request.set_pending_tag(Tag::Int(route));
    assert_eq!(totals(&rig.tag(None).close(&request)).len(), chain.len());
}

fn calls_under(rig: &mut Rig, tag: i128, function: u32) -> u128 {
    totals(&rig.read_tag(tag, Reading::Copy)).get(&function).map_or(0, |totals| totals[Calls])
}

#[test]
fn requests_share_their_paths_and_give_back_their_nodes() {
    let mut rig = Rig::new(200);
    for request in 0..3_000 {
        serve(&mut rig, request % 2, if request % 2 == 0 { &[1, 2, 3] } else { &[1, 4] });
    }
    let archived = rig.ledger.heap_bytes() - rig.ledger.shared().logical_paths.heap_bytes();
    assert_eq!((rig.recorder().sums.tree.paths.len(), archived), (4, 0));
    assert!(rig.recorder().sums.tree.len() < 100 && !rig.profile().has_overflow());
    let calls = [(0, 3), (0, 4), (1, 4)].map(|(tag, it)| calls_under(&mut rig, tag, it));
    assert_eq!(calls, [1500, 0, 1500]);
}

#[test]
fn requests_past_their_allowance_are_packed_and_keep_their_paths() {
    let mut rig = Rig::new(400);
    for request in 0..2_000 {
        serve(&mut rig, request % 200, &[1, 2, 3]);
        assert!(rig.recorder().sums.absorbed.count() <= 100);
    }
    assert_eq!((calls_under(&mut rig, 7, 3), rig.profile().has_overflow()), (10, false));
}

#[test]
fn a_window_that_cuts_through_a_request_leaves_it_for_its_route() {
    let mut rig = Rig::new(100);
    let labels = rig.open(&Labels::default(), true);
    let inner = rig.open(&labels, false).capture.unwrap();
    rig.call(1, 1).pass(2, 2).exit(1, 1).set_labels(&labels).close(&inner);
    assert!(totals(&rig.take()).is_empty());
    let request = labels.capture.unwrap();
    request.set_pending_tag(Tag::Int(9));
    assert_eq!(totals(&rig.tag(None).close(&request))[&1][OnStack], 2);
    assert_eq!(calls_under(&mut rig, 9, 1), 1);
}

#[test]
fn calls_whose_exits_will_be_missed_end_and_those_above_them_go_on() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).call(2, 1).call(3, 2).pass(10, 10);
    rig.with(|recorder, now| recorder.end_unreported(|_, function| function == 2, now));
    rig.pass(5, 5).exit(3, 2).pass(1, 1).exit(1, 1);
    let found = [1, 2, 3].map(|function| rig.totals(function)).map(|t| (t[Calls], t[OnStack]));
    assert_eq!(found, [(1, 16), (1, 10), (1, 15)]);
}

#[test]
fn awaiting_counts_in_a_task_whose_eager_starter_of_the_same_function_has_returned() {
    let mut rig = Rig::new(100);
    rig.step(5, 1, true, Entry::First)
        .with(|recorder, now| recorder.tasks().spawn_task(at(6, 2), now.wall));
    rig.call(1, 9).step(6, 2, true, Entry::First).step(5, 3, true, Entry::First);
    rig.suspend(5, 3, true).suspend(6, 2, true).exit(1, 9).exit(5, 1);
    rig.step(5, 3, true, Entry::Thrown).exit(5, 3).step(6, 2, true, Entry::Thrown);
    rig.step(5, 4, true, Entry::First).suspend(5, 4, true).suspend(6, 2, true).pass(7, 0);
    assert_eq!(rig.totals(5)[Awaited], 7);
}
