//! The table of packages.

use yrs_model::{Measure, PackageRow, Profile};

use super::{ABSENT, Cell, Column, Grid, Share, causes, count, duration, own_wall_heading, value};

pub fn grid(rows: &[PackageRow], order: Option<Measure>, profile: &Profile) -> Grid {
    use Measure::*;
    let mut measures = vec![
        (Calls, "calls", 2),
        (WallOwn, own_wall_heading(profile), 0),
        (CpuOwn, "own cpu", 0),
        (WaitOwn, "own wait", 1),
    ];
    let large =
        causes(Measure::own, rows.iter().map(|it| &it.totals)).filter(|it| it.2 == Share::Large);
    measures.extend(large.map(|(measure, title, _)| (measure, title, 3)));
    let order = order.filter(|&it| it != WallTotal && measures.iter().all(|shown| shown.0 != it));
    measures.extend(order.map(|it| (it, it.name(), 0)));
    let numbers = measures.iter().map(|&(_, title, rank)| Column::number(title).optional(rank));
    let columns = [Column::text("package"), Column::number("functions").optional(4)]
        .into_iter()
        .chain(numbers);
    let cells = |row: &PackageRow| {
        let values = measures.iter().map(|it| value(&row.totals, it.0, profile.clock));
        let cells = [row.name.clone(), count(row.functions as u128)].into_iter().chain(values);
        cells.chain([row.total.map_or(ABSENT.into(), duration)]).map(Cell::from).collect()
    };
    Grid {
        columns: columns.chain([Column::number("total")]).collect(),
        rows: rows.iter().map(cells).collect(),
    }
}
