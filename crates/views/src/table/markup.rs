//! Tables as HTML, for a notebook.

use std::sync::Arc;

use yrs_model::{Profile, Result};

use super::tree::Tree;
use super::{Cell, Grid, notes, overhead_note};
use crate::analysis::query::Query;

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
