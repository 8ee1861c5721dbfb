//! Where elapsed time goes, and what holds an event loop up.

use yrs_model::{Measure, Profile, StallRow, TreeNode};

use super::{Cell, Column, Grid, count, duration};

/// A node's total, its share of the `whole`, and its own time.
pub fn values(node: &TreeNode, whole: u128) -> [String; 3] {
    let total = node.totals[Measure::OnStack];
    let share = format!("{:.0}%", total as f64 * 100.0 / whole.max(1) as f64);
    [duration(total), share, duration(node.totals[Measure::WallOwn])]
}

pub fn stalls(profile: &Profile, rows: &[StallRow], least: u128) -> Grid {
    let columns = vec![
        Column::number("longest"),
        Column::number("stalls"),
        Column::text("coroutine"),
        Column::text("blocked in"),
        Column::text("where").optional(1),
    ];
    let cells = |row: &StallRow| {
        let (named, title) = (row.own.unwrap_or(row.culprit), |id| profile.function(id).title());
        let culprit = match [row.culprit, row.coroutine].contains(&named) {
            true => title(row.culprit),
            false => format!("{} > {}", title(named), title(row.culprit)),
        };
        let times = row.stalls.lengths.count_from(least.try_into().unwrap_or(u64::MAX));
        let cells =
            [duration(row.stalls.longest.into()), count(times), title(row.coroutine), culprit];
        let place = Cell::with_path(profile.function(named).location(), String::new());
        cells.map(Cell::from).into_iter().chain([place]).collect()
    };
    Grid { columns, rows: rows.iter().map(cells).collect() }
}
