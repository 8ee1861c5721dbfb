//! Call paths as a table.

use yrs_model::{FunctionKind, Kinds, Measure, NONE, Profile, Result, TreeNode, sum_of_roots};

use super::{
    Grid, GridBuilder, Style, TIMES, duration, location, notes, occasional, remainder, value,
};
use crate::analysis::query::{Query, Sort, View};
use crate::analysis::sheet::Sheet;

const ROWS: usize = 60;
/// Deeper nodes show their depth as a number instead.
const MOST_INDENT: u32 = 30;

pub struct Tree<'a> {
    query: &'a Query,
    sheet: Sheet,
    /// The wall time of all paths, shown or not.
    whole: u128,
    caveats: Vec<String>,
}

impl<'a> Tree<'a> {
    pub fn new(profile: &std::sync::Arc<Profile>, query: &'a Query) -> Result<Self> {
        let paths = profile.partitions.iter().flat_map(|(_, partition)| &partition.paths);
        let whole = paths.map(|it| u128::from(it.values.get(Measure::WallOwn))).sum();
        let sheet = query.folded_tree(profile)?;
        Ok(Self { query, sheet, whole, caveats: profile.path_caveats() })
    }

    pub fn text(&self, style: Style) -> String {
        if self.sheet.nodes().is_empty() && matches!(self.query.view, View::Imports) {
            return "nothing was imported while recording\n".into();
        }
        self.grid().render(style) + &self.footnotes()
    }

    pub fn footnotes(&self) -> String {
        let mut caveats = self.caveats.clone();
        // A filter leaves out the own time of calls that have no caller among those shown.
        let hidden = self.whole.saturating_sub(sum_of_roots(self.sheet.nodes())[Measure::OnStack]);
        match self.query.view {
            View::Latency if hidden > self.whole / 50 => {
                caveats.push(format!("{} is in no function that is shown", duration(hidden)));
            }
            View::Imports => caveats.push(
                "finding and compiling a module, and loading one written in C, are its importer's own time".into(),
            ),
            _ => {}
        }
        remainder(self.query.limit(ROWS), self.sheet.nodes().len(), "path") + &notes(caveats)
    }

    /// The largest nodes, each with all of its callers.
    fn largest(&self, order: Measure) -> Vec<&TreeNode> {
        let nodes = self.sheet.nodes();
        let mut weights: Vec<_> =
            nodes.iter().map(|it| it.totals.get(order, self.sheet.profile.clock)).collect();
        for (index, node) in nodes.iter().enumerate().rev().filter(|(_, it)| it.parent != NONE) {
            weights[node.parent as usize] = weights[node.parent as usize].max(weights[index]);
        }
        let mut shown: Vec<usize> = (0..nodes.len()).collect();
        shown.sort_by_key(|&index| std::cmp::Reverse(weights[index]));
        shown.truncate(self.query.limit(ROWS));
        shown.sort_unstable();
        shown.into_iter().map(|index| &nodes[index]).collect()
    }

    pub fn grid(&self) -> Grid {
        use Measure::*;
        let (profile, view) = (&self.sheet.profile, &self.query.view);
        let order =
            if let Some(Sort::Largest(measure)) = self.query.sort { measure } else { WallTotal };
        let shown = self.largest(order);
        let is_imports = matches!(view, View::Imports);
        let mut table = GridBuilder::new(&shown);
        if let View::Latency = view {
            let percent = |time| time as f64 * 100.0 / self.whole.max(1) as f64;
            table.number("latency", 0, |node| duration(node.totals[OnStack]));
            table.number("share", 0, |node| format!("{:.0}%", percent(node.totals[OnStack])));
            table.number("own", 0, |node| duration(node.totals[WallOwn]));
        } else {
            let mut measures = TIMES.to_vec();
            measures.extend(occasional(Kinds::PATHS, shown.iter().map(|it| &it.totals)));
            measures.push(if is_imports { (WallOwn, "own") } else { (Calls, "calls") });
            if measures.iter().all(|(shown, _)| *shown != order.inclusive()) {
                measures.push((order, order.name()));
            }
            for (measure, title) in measures {
                table.number(title, 0, |node| value(&node.totals, measure, profile.clock));
            }
        }
        table.text(if is_imports { "import" } else { "call path" }, 0, |node| {
            let function = profile.function(node.function);
            let indent = "  ".repeat(node.depth.min(MOST_INDENT) as usize);
            let depth =
                if node.depth > MOST_INDENT { format!("[{}] ", node.depth) } else { String::new() };
            let is_marker =
                matches!(function.kind, FunctionKind::Awaiting | FunctionKind::InnerTag);
            let arrow = if node.is_spawned && !is_marker { "-> " } else { "" };
            let title = match view {
                View::Imports if function.is_module() => function.module_title(),
                _ => function.title(),
            };
            format!("{indent}{depth}{arrow}{title}")
        });
        table.text("where", 1, |node| location(profile.function(node.function)));
        table.grid
    }
}
