//! Brief calls, and sums that outgrow a node.

use yrs_model::{Measure, Profile};

use super::rig::{Rig, at};
use crate::Entry;

/// Plays a random program. With `on_stack`, the recorder is looked at after every event, so no call stays brief.
fn play(seed: u64, on_stack: bool) -> (Profile, Vec<(u32, u64)>) {
    let (mut random, mut rig) =
        (fastrand::Rng::with_seed(seed), Rig::new([9, 9_999][seed as usize % 2]));
    rig.set_price(30);
    let (mut open, mut windows) = (Vec::new(), Vec::new());
    for frame in 1..2_000 {
        // The stack grows deeper than the brief calls go, and shrinks again.
        let calls = if frame % 400 < 200 { 62 } else { 38 };
        match random.u32(..102) {
            100 => _ = rig.step(4, frame, false, Entry::First).pass_ns(50, 50).exit(4, frame),
            101 if random.bool() => windows.push(rig.take()),
            101 => _ = rig.tag(Some(random.i128(..) % 2)),
            kind if kind < calls => {
                let function = random.u32(1..=3);
                rig.call(function, frame);
                open.push(at(function, frame));
            }
            _ => _ = open.pop().map(|it| rig.exit(it.code as u32, it.frame)),
        }
        if on_stack {
            rig.recorder();
        }
        let gap = [random.u64(..300), random.u64(..16_000)][usize::from(random.u8(..10) == 0)];
        rig.pass_ns(gap, if random.u8(..20) == 0 { gap / 2 } else { gap });
    }
    let whole = Profile::merge(windows.into_iter().chain([rig.profile()])).unwrap();
    (whole, rig.recorder().sums.tree.finished_calls.clone())
}

#[test]
fn brief_calls_are_booked_as_those_on_the_stack_are() {
    let sums = |profile: Profile| {
        let rows = profile.function_rows().into_iter().chain(profile.edge_rows());
        rows.map(|row| row.totals).collect::<Vec<_>>()
    };
    for seed in 0..20 {
        let (brief, on_stack) = (play(seed, false), play(seed, true));
        assert_eq!(brief.1, on_stack.1, "seed {seed}");
        assert_eq!(sums(brief.0), sums(on_stack.0), "seed {seed}");
    }
}

#[test]
fn short_calls_add_up_past_what_a_node_holds() {
    const CALLS: u64 = 400_000;
    let mut rig = Rig::new(10);
    for _ in 0..CALLS {
        rig.call(1, 1).pass_ns(14_000, 14_000).exit(1, 1);
    }
    let totals = rig.profile().function_rows()[0].totals;
    let found = [Measure::Calls, Measure::OnStack, Measure::CpuOwn, Measure::MaxCall];
    let expected = [CALLS, CALLS * 14_000, CALLS * 14_000, 14_000];
    assert_eq!(found.map(|it| totals[it]), expected.map(u128::from));
}
