//! The table of tags: how long their requests took, and how the average one spent its time.

use yrs_model::{Group, Measure, Profile, Totals};

use super::{ABSENT, Grid, GridBuilder, Share, causes, count, duration, value};

pub fn have_blocks(tags: &[Group]) -> bool {
    tags.iter().any(|tag| tag.totals[Measure::Blocks] > 0)
}

pub fn queries_in_each(profile: &Profile, tag: &Group) -> String {
    match (tag.totals.get(Measure::Queries, profile.clock), tag.totals.recorded_blocks()) {
        (Some(queries), blocks @ 1..) if queries % blocks == 0 => count(queries / blocks),
        (Some(queries), blocks @ 1..) => format!("{:.1}", queries as f64 / blocks as f64),
        _ => ABSENT.into(),
    }
}

pub fn grid(profile: &Profile, tags: &[Group]) -> Grid {
    use Measure::*;
    let mut table = GridBuilder::new(tags);
    table.text("tag", 0, |tag| profile.group_title(&tag.key));
    let whole = [
        (Blocks, "count", 0),
        (Recorded, "recorded", 0),
        (Elapsed, "total", 2),
        (P50, "p50", 0),
        (P99, "p99", 0),
        (MaxCall, "longest", 3),
    ];
    for (measure, title, rank) in
        whole.into_iter().filter(|it| it.0 != Recorded || profile.is_sampled())
    {
        table.number(title, rank, |tag| match tag.totals[Blocks] {
            0 => ABSENT.into(),
            _ => value(&tag.totals, measure, profile.clock),
        });
    }

    if tags.iter().any(|it| it.totals[Queries] > 0 && it.totals[Blocks] > 0) {
        table.number("queries each", 0, |tag| queries_in_each(profile, tag));
    }

    let mut add_mean = |measure, title: &str, rank| {
        let blocks =
            |it: &Totals| if measure == Elapsed { it[Blocks] } else { it.recorded_blocks() };
        let mean = |it: &Totals| it.get(measure, profile.clock)?.checked_div(blocks(it));
        let title = if measure == Elapsed { title.into() } else { format!("{title} each") };
        table.number(&title, rank, |tag| mean(&tag.totals).map_or(ABSENT.into(), duration));
    };
    let with_blocks = tags.iter().map(|it| &it.totals).filter(|it| it[Blocks] > 0);
    add_mean(Elapsed, "mean", 4);
    add_mean(CpuTotal, "cpu", 1);
    for (measure, title, share) in causes(Measure::inclusive, with_blocks.clone()) {
        // What is a large part of one quick route's time must not push out what the slow ones wait for.
        let sum = |of: &dyn Fn(&Totals) -> u128| with_blocks.clone().map(of).sum::<u128>();
        let is_large = sum(&|it| it.get(measure, profile.clock).unwrap_or(0))
            > sum(&Totals::recorded_elapsed) / 20;
        if share != Share::Slight {
            add_mean(measure, title, if is_large { 1 } else { 4 });
        }
    }
    if !profile.has(GilTotal) {
        add_mean(WaitTotal, "wait", 1);
    }
    let taken_off = |it: &Totals| if profile.is_less_overhead { it[OverheadTotal] } else { 0 };
    let is_notable = |part: &dyn Fn(&Totals) -> u128| {
        with_blocks.clone().any(|it| part(it) > it.recorded_elapsed() / 50)
    };
    if is_notable(&|it| it.recorded_elapsed().saturating_sub(it[OnStack] + taken_off(it))) {
        add_mean(Awaited, "await", 1);
    }
    if is_notable(&taken_off) {
        add_mean(OverheadTotal, "overhead", 4);
    }
    table.number("total on threads", 5, |tag| value(&tag.totals, WallTotal, profile.clock));
    table.grid
}
