//! The table of queries and other outside calls.

use yrs_model::{Measure, OperationRow, Profile};

use super::{ABSENT, Grid, GridBuilder, value};
use crate::analysis::operations::place;

pub fn grid(profile: &Profile, rows: &[OperationRow]) -> Grid {
    use Measure::*;
    let mut table = GridBuilder::new(rows);
    if profile.sample_size().is_some() {
        let in_each =
            |row: &OperationRow| profile.calls_in_each_block(row).map(|it| format!("{it:.1}"));
        table.number("per request", 0, |row| in_each(row).unwrap_or(ABSENT.into()));
    }
    for (measure, title, rank) in [
        (Calls, "calls", 0),
        (WallTotal, "total", 0),
        (P50, "p50", 4),
        (P99, "p99", 3),
        (MaxCall, "longest", 5),
    ] {
        table.number(title, rank, |row| value(&row.totals, measure, profile.clock));
    }
    table.text("kind", 2, |row| profile.function(row.function).module.to_string());
    table.text("operation", 0, |row| profile.function(row.function).title());
    table.text("from", 1, |row| place(profile, row));
    if rows.iter().any(|it| it.peer.is_some()) {
        table.text("peer", 6, |row| row.peer.as_ref().map(ToString::to_string).unwrap_or_default());
    }
    table.grid
}
