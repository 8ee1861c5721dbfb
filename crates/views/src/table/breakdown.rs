//! The table of where elapsed time went.

use yrs_model::{Function, Participant};

use super::{Grid, GridBuilder, duration, location};
use crate::findings::BreakdownRow;

fn describe(holder: &Participant) -> String {
    let function = holder.stack_trace.as_ref().map(|it| it.function().title());
    let name = function.or_else(|| holder.thread_name.as_ref().map(ToString::to_string));
    let tag = holder.tag.as_ref().map(|it| format!(" in {it}"));
    name.unwrap_or_default() + &tag.unwrap_or_default()
}

/// `sample` is the number of requests that the rows are of, where a budget has left others out.
pub fn grid(rows: &[BreakdownRow], sample: Option<u128>) -> Grid {
    let mut table = GridBuilder::new(rows);
    let shown = |time: f64| duration(time as u128 / sample.unwrap_or(1).max(1));
    table.number(if sample.is_some() { "in each" } else { "time" }, 0, |row| shown(row.time));
    table.number("share", 0, |row| format!("{:.0}%", row.share * 100.0));
    let notable_overhead = |row: &BreakdownRow| row.overhead.filter(|&it| it > row.time / 20.0);
    if rows.iter().any(|row| notable_overhead(row).is_some() && row.share > 0.01) {
        let text = |it| format!("~{}", shown(it));
        table.number("profiler's", 0, |row| notable_overhead(row).map(text).unwrap_or_default());
    }
    table.text("kind", 0, |row| row.kind.name());
    table.text("function", 0, |row| row.function.as_ref().map(Function::title).unwrap_or_default());
    table.text("where", 2, |row| match row.function.clone().zip(row.line) {
        Some((function, line)) => location(&Function { line, ..function }),
        None => String::new().into(),
    });
    if rows.iter().any(|row| row.operation.is_some()) {
        table.text("operation", 1, |row| {
            row.operation.as_ref().map(Function::title).unwrap_or_default()
        });
    }
    if rows.iter().any(|row| row.holder.is_some()) {
        table.text("held by", 1, |row| row.holder.as_ref().map(describe).unwrap_or_default());
    }
    table.grid
}
