//! Finds the place on the page that bears a finding out.

use yrs_model::{Function, Grouping, TimeKind};

use crate::findings::{Evidence, Finding, Kind};
use crate::table::exhibit::{Exhibit, Subject};

/// The id of a part of the page, and the rows to mark if it is a table.
pub type Place = (&'static str, Vec<usize>);

/// `exhibits` are of the finding's tag, and `has_graph` says whether that has a latency graph of its own.
pub fn place(finding: &Finding, exhibits: &[Exhibit], has_graph: bool) -> Place {
    let rows = |id: &'static str, test: &dyn Fn(&Subject) -> bool| {
        let subjects = exhibits.iter().find(|it| it.id == id)?.subjects.iter().enumerate();
        let mut rows: Vec<_> = subjects.filter(|it| test(it.1)).map(|it| it.0).collect();
        // A finding about no function of the user's fits every row of its kind, and names the largest.
        rows.truncate(if finding.function.is_some() { usize::MAX } else { 1 });
        (!rows.is_empty()).then_some((id, rows))
    };
    let is_named = |it: &Option<Function>| finding.function.is_none() || *it == finding.function;
    let explains = |row: &Subject| {
        row.kind.is_some_and(|it| kinds_of_time(finding).contains(&it))
            && is_named(if row.holder.is_some() { &row.holder } else { &row.function })
    };
    let in_breakdown = || rows("breakdown", &explains);
    let in_holders = || rows("gil", &explains).or_else(|| rows("locks", &explains));
    let found = match &finding.evidence {
        Evidence::Breakdown => in_breakdown().or_else(in_holders),
        Evidence::Holders => in_holders().or_else(in_breakdown),
        Evidence::Operation(operation) => {
            // A row has every peer's operations of one kind and text.
            let is_alike = |it: &Function| {
                (&it.module, &it.qualname) == (&operation.module, &operation.qualname)
            };
            rows("operations", &|row| row.operation.as_ref().is_some_and(is_alike))
        }
        Evidence::Stalls => rows("stalls", &|row| is_named(&row.function)),
        Evidence::Groups(Grouping::Process) => Some(("processes", Vec::new())),
        Evidence::Groups(_) => Some(("threads", Vec::new())),
        Evidence::SlowestRequests => Some(("slowest", Vec::new())),
        Evidence::LongestCalls => Some(("functions", Vec::new())),
        Evidence::Latency | Evidence::Calls | Evidence::LibraryCalls | Evidence::Imports => None,
    };
    // Repeated calls need not await, but a route's graph has their time for one request.
    let suits_graph = matches!(finding.kind, Kind::Await | Kind::Sequential | Kind::Repeated);
    found.unwrap_or((if has_graph && suits_graph { "latency" } else { "flame" }, Vec::new()))
}

fn kinds_of_time(finding: &Finding) -> &'static [TimeKind] {
    match finding.kind {
        Kind::Cpu => &[TimeKind::Cpu],
        Kind::Gc => &[TimeKind::Gc],
        Kind::Io => &[TimeKind::Io],
        Kind::Sleep => &[TimeKind::Sleep],
        Kind::Await => &[TimeKind::Io, TimeKind::Sleep, TimeKind::Unknown],
        Kind::Unknown => &[TimeKind::Unknown],
        Kind::Gil => &[TimeKind::Gil],
        Kind::Lock => &[TimeKind::Lock],
        Kind::Queued => &[TimeKind::Queued, TimeKind::Loop],
        Kind::Blocking => &[TimeKind::Loop],
        Kind::Preempted => &[TimeKind::Preempted],
        Kind::Imports | Kind::Repeated | Kind::Sequential | Kind::Imbalance | Kind::Outlier => &[],
    }
}
