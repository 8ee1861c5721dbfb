//! Tables for a notebook and for the HTML report.

use std::sync::Arc;

use yrs_model::{Cause, Grouping, LEAST_STALL_NS, Profile, Result};

use super::groups::Groups;
use super::tree::Tree;
use super::waits::Waits;
use super::{Cell, Grid, Style, at_most, notes, overhead_note, remainder, stalls, tags};
use crate::analysis::query::{Query, View};

const MOST_ROWS: usize = 10_000;

/// Escapes text for HTML or XML.
pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Grid {
    pub fn html(&self, footnotes: &str) -> String {
        let row = |tag: &str, texts: Vec<String>| {
            let cell = |(text, (_, is_numeric)): (&String, _)| {
                let side = if is_numeric { "right" } else { "left" };
                let text = escaped(text);
                format!(r#"<{tag} style="text-align: {side}; white-space: pre">{text}</{tag}>"#)
            };
            let cells: String = texts.iter().zip(self.headings()).map(cell).collect();
            format!("<tr>{cells}</tr>\n")
        };
        let head = row("th", self.headings().map(|it| it.0.into()).collect());
        let body: String =
            self.rows.iter().map(|it| row("td", it.iter().map(Cell::whole).collect())).collect();
        let footnotes: String =
            footnotes.lines().map(|it| format!("<p>{}</p>", escaped(it))).collect();
        // The classes keep a notebook from reading what is between dollar signs as mathematics.
        format!(
            r#"<div class="tex2jax_ignore mathjax_ignore"><table><thead>{head}</thead><tbody>{body}</tbody></table>{footnotes}</div>"#
        )
    }
}

pub fn tree(profile: &Arc<Profile>, query: &Query) -> Result<String> {
    let profile = query.source(&profile.for_reading(query.is_raw))?;
    let tree = Tree::new(&profile, query)?;
    let remarks = overhead_note(&profile).into_iter().chain(profile.gaps.describe());
    Ok(tree.grid().html(&(tree.footnotes() + &notes(remarks))))
}

/// One of the terminal's tables, for the page to show as it is.
pub struct Exhibit {
    pub id: &'static str,
    pub heading: &'static str,
    pub grid: Grid,
    pub footnotes: String,
}

/// The tables that have rows. `profile` is from `for_reading`, `busy` omits idle waits, `raw` is as measured.
pub fn exhibits(profile: &Arc<Profile>, busy: &Arc<Profile>, raw: &Profile) -> Vec<Exhibit> {
    let query = &Query { top: Some(MOST_ROWS), ..Query::default() };
    let more = |all| remainder(MOST_ROWS, all, "row");
    let mut found = Vec::new();
    let mut add =
        |id, heading, grid, footnotes| found.push(Exhibit { id, heading, grid, footnotes });
    let routes = profile.tag_rows();
    if tags::have_blocks(&routes) {
        let grid = tags::grid(profile, at_most(&routes, MOST_ROWS));
        add("routes", "Routes and tags", grid, more(routes.len()) + &notes([tags::NOTE]));
    }
    let rows = raw.operation_rows();
    let grid = super::operations::grid(raw, at_most(&rows, MOST_ROWS));
    add("operations", "Queries and outside calls", grid, more(rows.len()));
    for (id, cause) in ["gil", "locks"].into_iter().zip(Cause::HELD) {
        let (heading, grid, footnotes) =
            Waits::new(profile, query, Style::default()).holders_grid(cause);
        add(id, heading, grid, footnotes);
    }
    let stalls = raw.stalls();
    let grid = stalls::grid(raw, at_most(&stalls, MOST_ROWS), LEAST_STALL_NS.into());
    add("stalls", "Steps that blocked an event loop", grid, more(stalls.len()));
    if profile.sessions.len() > 1 {
        let groups = Groups { whole: profile, busy, query, grouping: Grouping::Process };
        let rows = groups.rows();
        add("processes", "Processes", groups.grid(at_most(&rows, MOST_ROWS)), more(rows.len()));
    }
    found.retain(|it| !it.grid.rows.is_empty());
    found
}

/// Where the time of one slow block went.
pub fn latency_of(block: Profile) -> Result<Exhibit> {
    let query = Query { view: View::Latency, top: Some(40), folds: true, ..Query::default() };
    let tree = Tree::new(&query.source(&block.into())?, &query)?;
    let (grid, footnotes) = (tree.grid(), tree.footnotes());
    Ok(Exhibit { id: "slow-paths", heading: "Its latency", grid, footnotes })
}
