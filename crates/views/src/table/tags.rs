//! The table of tags: how long their blocks took, and what the average one did meanwhile.

use yrs_model::{Group, Measure, Profile, Totals};

use super::{ABSENT, Cell, Column, Grid, Share, causes, duration, value};

pub const NOTE: &str = "cpu, the waits and await are means for one block";

pub fn have_blocks(tags: &[Group]) -> bool {
    tags.iter().any(|tag| tag.totals[Measure::Blocks] > 0)
}

pub fn grid(profile: &Profile, tags: &[Group]) -> Grid {
    use Measure::*;
    let whole = [
        (Blocks, "count", 0),
        (Elapsed, "elapsed", 2),
        (P50, "p50", 0),
        (P99, "p99", 0),
        (MaxCall, "longest", 1),
    ];
    let with_blocks = tags.iter().map(|it| &it.totals).filter(|it| it[Blocks] > 0);
    let mut means = vec![(Elapsed, "mean", 3), (CpuTotal, "cpu", 0)];
    let notable =
        causes(Measure::inclusive, with_blocks.clone()).filter(|it| it.2 != Share::Slight);
    means.extend(
        notable.map(|(it, title, share)| (it, title, if share == Share::Large { 0 } else { 4 })),
    );
    means.extend((!profile.has(GilTotal)).then_some((WaitTotal, "wait", 0)));
    let taken_off = |it: &Totals| if profile.is_less_overhead { it[OverheadTotal] } else { 0 };
    let is_notable =
        |part: &dyn Fn(&Totals) -> u128| with_blocks.clone().any(|it| part(it) > it[Elapsed] / 50);
    let awaits = is_notable(&|it| it[Elapsed].saturating_sub(it[OnStack] + taken_off(it)));
    means.extend(awaits.then_some((Awaited, "await", 0)));
    means.extend(is_notable(&taken_off).then_some((OverheadTotal, "overhead", 4)));

    let numbers =
        whole.iter().chain(&means).map(|(_, title, rank)| Column::number(title).optional(*rank));
    let columns = [Column::text("tag")].into_iter().chain(numbers);
    let columns = columns.chain([Column::number("on threads").optional(5)]).collect();
    let cells = |tag: &Group| {
        let (totals, blocks) = (&tag.totals, tag.totals[Blocks]);
        let mean =
            |measure| Some(duration(totals.get(measure, profile.clock)?.checked_div(blocks)?));
        let values =
            whole.iter().map(|it| (blocks > 0).then(|| value(totals, it.0, profile.clock)));
        let values =
            values.chain(means.iter().map(|it| mean(it.0))).map(|it| it.unwrap_or(ABSENT.into()));
        let cells = [profile.group_title(&tag.key)].into_iter().chain(values);
        cells.chain([value(totals, WallTotal, profile.clock)]).map(Cell::from).collect()
    };
    Grid { columns, rows: tags.iter().map(cells).collect() }
}
