//! Call paths as a table.

use super::{
    Cell, Column, Grid, Style, TIMES, duration, figure, latency, location, notes, occasional,
    with_remainder,
};
use crate::profile::query::{Query, Sort, View};
use crate::profile::sheet::{Rows, Sheet};
use crate::profile::tree::sum_of_roots;
use crate::profile::{FunctionKind, Kinds, Measure, NONE, Profile};

const TREE_ROWS: usize = 60;
/// Deeper nodes show their depth as a number instead.
const MOST_INDENT: u32 = 30;

/// The largest nodes, each with all of its callers.
pub fn text(profile: &Profile, query: &Query, sheet: &Sheet, style: Style) -> String {
    use Measure::*;
    let Rows::Paths(nodes) = &sheet.rows else { return String::new() };
    let (clock, limit) = (profile.clock, query.limit(TREE_ROWS));
    let order = if let Some(Sort::Largest(measure)) = query.sort { measure } else { WallTotal };
    let mut weights: Vec<_> = nodes.iter().map(|node| node.totals.get(order, clock)).collect();
    for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.parent != NONE) {
        weights[node.parent as usize] = weights[node.parent as usize].max(weights[index]);
    }
    let mut shown: Vec<usize> = (0..nodes.len()).collect();
    shown.sort_by_key(|&index| std::cmp::Reverse(weights[index]));
    shown.truncate(limit);
    shown.sort_unstable();

    let mut measures = TIMES.to_vec();
    measures.extend(occasional(Kinds::PATHS, shown.iter().map(|&index| &nodes[index].totals)));
    measures.push((Calls, "calls"));
    if measures.iter().all(|(shown, _)| *shown != order.inclusive()) {
        measures.push((order, order.name()));
    }
    let is_latency = matches!(query.view, View::Latency);
    let titles = if is_latency {
        vec!["latency", "share", "own"]
    } else {
        measures.iter().map(|it| it.1).collect()
    };
    // A filter leaves out the own time of calls that have no caller among those shown.
    let paths = profile.strands.iter().flat_map(|(_, strand)| &strand.paths);
    let whole: u128 = paths.map(|it| u128::from(it.figures.get(WallOwn))).sum();
    let hidden = whole.saturating_sub(sum_of_roots(nodes)[OnStack]);
    let mut caveats = profile.path_caveats();
    if is_latency && hidden > whole / 50 {
        caveats.push(format!("{} is in no function that is shown", duration(hidden)));
    }
    let numbers = titles.into_iter().map(Column::number);
    let columns = numbers.chain([Column::text("call path"), Column::text("where").optional(1)]);
    let rows = shown.iter().map(|&index| {
        let (node, function) = (&nodes[index], profile.function(nodes[index].function));
        let indent = "  ".repeat(node.depth.min(MOST_INDENT) as usize);
        let depth =
            if node.depth > MOST_INDENT { format!("[{}] ", node.depth) } else { String::new() };
        let figures = match is_latency {
            true => latency::figures(node, whole).to_vec(),
            false => {
                measures.iter().map(|(measure, _)| figure(&node.totals, *measure, clock)).collect()
            }
        };
        let is_spawned = node.is_spawned
            && !matches!(function.kind, FunctionKind::Awaiting | FunctionKind::InnerTag);
        let name =
            format!("{indent}{depth}{}{}", if is_spawned { "-> " } else { "" }, function.title());
        figures.into_iter().chain([name]).map(Cell::from).chain([location(function)]).collect()
    });
    let table = Grid { columns: columns.collect(), rows: rows.collect() }.render(style);
    with_remainder(table, limit, nodes.len(), "path") + &notes(caveats)
}
