//! Tables for a notebook and for the HTML report.

use std::sync::Arc;

use yrs_model::error::Result;
use yrs_model::{Cause, Grouping, LEAST_STALL_NS, Profile};

use super::groups::Groups;
use super::tree::Tree;
use super::waits::Waits;
use super::{Cell, Grid, Style, latency, notes, overhead_note, tags, with_remainder};
use crate::analysis::query::{Query, View};

const MOST_ROWS: usize = 10_000;

/// For HTML and XML alike.
pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Cell {
    pub fn whole(&self) -> String {
        format!("{}{}", self.path, self.text)
    }
}

impl Grid {
    /// Each column's title, and whether it holds numbers.
    pub fn headings(&self) -> impl Iterator<Item = (&str, bool)> {
        self.columns.iter().map(|it| (&*it.title, it.is_numeric))
    }

    pub fn html(&self, footnotes: &str) -> String {
        let row = |tag: &str, texts: Vec<String>| {
            let cell = |(text, (_, is_numeric)): (&String, _)| {
                let side = if is_numeric { "right" } else { "left" };
                format!(
                    r#"<{tag} style="text-align: {side}; white-space: pre">{}</{tag}>"#,
                    escaped(text)
                )
            };
            format!(
                "<tr>{}</tr>\n",
                texts.iter().zip(self.headings()).map(cell).collect::<String>()
            )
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
    let said = [Vec::from_iter(overhead_note(&profile)), profile.gaps.describe()].concat();
    Ok(tree.grid().html(&(tree.footnotes() + &notes(said))))
}

/// One of the terminal's tables, for the page to show as it is.
pub struct Exhibit {
    pub id: &'static str,
    pub heading: &'static str,
    pub grid: Grid,
    pub footnotes: String,
}

/// Those that have rows. `profile` is for reading, and `raw` is as measured.
pub fn exhibits(profile: &Arc<Profile>, busy: &Arc<Profile>, raw: &Profile) -> Vec<Exhibit> {
    let query = &Query { top: Some(MOST_ROWS), ..Query::default() };
    let cut =
        |all: usize| (all.min(MOST_ROWS), with_remainder(String::new(), MOST_ROWS, all, "row"));
    let mut found = Vec::new();
    let mut add =
        |id, heading, grid, footnotes| found.push(Exhibit { id, heading, grid, footnotes });
    let routes = profile.tag_rows();
    if tags::have_blocks(&routes) {
        let (shown, more) = cut(routes.len());
        add(
            "routes",
            "Routes and tags",
            tags::grid(profile, &routes[..shown]),
            more + &notes(vec![tags::NOTE.into()]),
        );
    }
    for (id, cause) in ["gil", "locks"].into_iter().zip(Cause::HELD) {
        let (heading, grid, footnotes) =
            Waits::new(profile, query, Style::default()).holders_grid(cause);
        add(id, heading, grid, footnotes);
    }
    let stalls = raw.stalls();
    let (shown, more) = cut(stalls.len());
    add(
        "stalls",
        "Steps that blocked an event loop",
        latency::stalls(raw, &stalls[..shown], LEAST_STALL_NS.into()),
        more,
    );
    if profile.sessions.len() > 1 {
        let groups = Groups { whole: profile, busy, query, grouping: Grouping::Process };
        let rows = groups.rows();
        let (shown, more) = cut(rows.len());
        add("processes", "Processes", groups.grid(&rows[..shown]), more);
    }
    found.retain(|it| !it.grid.rows.is_empty());
    found
}

/// Where the time of one slow block went.
pub fn latency_of(block: Profile) -> Result<Exhibit> {
    let query = Query { view: View::Latency, top: Some(40), folds: true, ..Query::default() };
    let tree = Tree::new(&query.source(&block.into())?, &query)?;
    Ok(Exhibit {
        id: "slow-paths",
        heading: "Its latency",
        grid: tree.grid(),
        footnotes: tree.footnotes(),
    })
}
