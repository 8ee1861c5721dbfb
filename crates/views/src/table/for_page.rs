//! The terminal's tables for the HTML report.

use std::sync::Arc;

use yrs_model::{Cause, Group, Grouping, LEAST_STALL_NS, NONE, Profile};

use super::exhibit::{Exhibit, Subject};
use super::groups::Groups;
use super::waits::Waits;
use super::{Style, breakdown, operations, stalls, tags};
use crate::analysis::query::Query;
use crate::findings::BreakdownRow;

const MOST_ROWS: usize = 300;
const MOST_GROUPS: usize = 10_000;

fn of_group(group: &Group) -> Subject {
    Subject { group: Some(group.key.clone()), ..Subject::default() }
}

/// `profile` is what the rows were made from.
pub fn breakdown(profile: &Profile, rows: &[BreakdownRow]) -> Exhibit {
    let subject = |row: &BreakdownRow| Subject {
        function: row.function.clone(),
        holder: row
            .holder
            .as_ref()
            .and_then(|it| Some(it.stack_trace.as_ref()?.function().clone())),
        kind: Some(row.kind),
        operation: row.operation.clone(),
        group: None,
    };
    let notable = rows.iter().take(MOST_ROWS).take_while(|it| it.share >= 0.001).count();
    Exhibit::new(
        ("breakdown", "Where the time went"),
        (rows, notable),
        |it| breakdown::grid(profile, it),
        subject,
    )
}

/// The other tables that have rows. `profile` is from `for_reading`, and `raw` is as measured.
pub fn others(profile: &Arc<Profile>, raw: &Profile) -> Vec<Exhibit> {
    let query = &Query { top: Some(MOST_ROWS), ..Query::default() };
    let function = |id| (id != NONE).then(|| raw.function(id).without_instance());
    let mut found = Vec::new();
    let routes = profile.tag_rows();
    if tags::have_blocks(&routes) {
        found.push(Exhibit::new(
            ("routes", "Routes"),
            (&routes, MOST_GROUPS),
            |it| tags::grid(profile, it),
            of_group,
        ));
    }
    found.push(Exhibit::new(
        ("operations", "Queries and outside calls"),
        (&raw.operation_rows(), MOST_ROWS),
        |it| operations::grid(raw, it),
        |it| Subject {
            function: function(it.caller),
            operation: function(it.function),
            ..Subject::default()
        },
    ));
    let waits = Waits::new(profile, query, Style::default());
    found.extend(Cause::HELD.map(|cause| waits.holders(cause)));
    found.push(Exhibit::new(
        ("stalls", "Steps that blocked an event loop"),
        (&raw.stalls(), MOST_ROWS),
        |it| stalls::grid(raw, it, LEAST_STALL_NS.into()),
        |it| Subject { function: function(it.own.unwrap_or(it.culprit)), ..Subject::default() },
    ));
    let busy = &Arc::new(profile.less_idle());
    let groups = Groups { whole: profile, busy, query, grouping: Grouping::Process };
    found.push(Exhibit::new(
        ("processes", "Processes"),
        (&groups.rows(), MOST_GROUPS),
        |it| groups.grid(it),
        of_group,
    ));
    found.retain(|it| !it.grid.rows.is_empty());
    found
}
