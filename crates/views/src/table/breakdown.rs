//! The table of where elapsed time went.

use yrs_model::{Function, Participant, Profile};

use super::{Grid, GridBuilder, duration, location};
use crate::findings::BreakdownRow;

fn describe(holder: &Participant) -> String {
    let function = holder.stack_trace.as_ref().map(|it| it.function().title());
    let name = function.or_else(|| holder.thread_name.as_ref().map(ToString::to_string));
    let tag = holder.tag.as_ref().map(|it| format!(" in {it}"));
    name.unwrap_or_default() + &tag.unwrap_or_default()
}

pub fn grid(profile: &Profile, rows: &[BreakdownRow]) -> Grid {
    let mut table = GridBuilder::new(rows);
    let requests = profile.recorded_requests().filter(|&it| it > 1 || profile.is_sampled());
    // The total of a sample says nothing.
    if requests.is_none() || !profile.is_sampled() {
        table.number("total", u8::from(requests.is_some()) * 4, |row| duration(row.time as u128));
    }
    let shown = |time: f64| duration(time as u128 / requests.unwrap_or(1));
    if requests.is_some() {
        table.number("each", 0, |row| shown(row.time));
    }
    table.number("share", 0, |row| format!("{:.0}%", row.share * 100.0));
    let notable_overhead = |row: &BreakdownRow| row.overhead.filter(|&it| it > row.time / 20.0);
    if rows.iter().any(|row| notable_overhead(row).is_some() && row.share > 0.01) {
        let text = |it| format!("~{}", shown(it));
        let title = if requests.is_some() { "profiler's, each" } else { "profiler's" };
        table.number(title, 3, |row| notable_overhead(row).map(text).unwrap_or_default());
    }
    table.text("kind", 0, |row| row.kind.name());
    table.text("function", 0, |row| row.function.as_ref().map(Function::title).unwrap_or_default());
    table.text("where", 1, |row| match row.function.clone().zip(row.line) {
        Some((function, line)) => location(&Function { line, ..function }),
        None => String::new().into(),
    });
    if rows.iter().any(|row| row.operation.is_some()) {
        table.text("operation", 2, |row| {
            row.operation.as_ref().map(Function::title).unwrap_or_default()
        });
    }
    if rows.iter().any(|row| row.holder.is_some()) {
        table.text("held by", 0, |row| row.holder.as_ref().map(describe).unwrap_or_default());
    }
    table.grid
}
