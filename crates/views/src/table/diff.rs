//! A comparison as text, or as Markdown for a pull request.

use yrs_model::{Measure, Totals};

use super::{
    ABSENT, Cell, Column, Grid, GridBuilder, Style, at_most, count, duration, remainder, value,
};
use crate::analysis::diff::{Change, Diff, Subject};

struct Section<'a> {
    title: String,
    changes: Vec<&'a Change>,
    measures: [Measure; 2],
}

/// Counts are exact and times are noisy, so by default a change in calls leads, and the changes in
/// time follow in a section of their own.
fn sections(diff: &Diff) -> Vec<Section<'_>> {
    use Measure::*;
    let mut sections = Vec::new();
    let mut add = |title: &str, changes: Vec<_>, measures| {
        if !changes.is_empty() {
            sections.push(Section { title: title.into(), changes, measures });
        }
    };
    if diff.subject == Subject::Operations {
        let second = if diff.order == Calls { WallTotal } else { diff.order };
        add("Operations", diff.operations.iter().collect(), [Calls, second]);
        return sections;
    }
    if diff.subject == Subject::Tags {
        let second = if [Calls, Blocks, P50].contains(&diff.order) { P99 } else { diff.order };
        add("Each request", diff.tags.iter().collect(), [P50, second]);
        add("All requests", diff.tags.iter().collect(), [Blocks, Elapsed]);
        return sections;
    }
    let (total, own) = if diff.has(WallTotal) { (WallTotal, WallOwn) } else { (CpuTotal, CpuOwn) };
    let size =
        |change: &Change, measure| diff.values(change, measure).map_or(0, |(a, b)| a.abs_diff(b));
    let changed = |measure| diff.functions.iter().filter(move |it| size(it, measure) > 0);
    let with_status = |status| diff.functions.iter().filter(move |it| it.status() == status);

    if diff.order == Calls {
        let mut by_time: Vec<_> = changed(own).collect();
        by_time.sort_by_key(|change| std::cmp::Reverse(size(change, own)));
        add("Changes in calls", changed(Calls).collect(), [Calls, total]);
        add("Changes in own time", by_time, [Calls, own]);
    } else {
        let title = format!("Changes in {}", diff.order.name());
        add(&title, changed(diff.order).collect(), [Calls, diff.order]);
    }
    add("New functions", with_status("new").collect(), [Calls, total]);
    add("Vanished functions", with_status("vanished").collect(), [Calls, total]);
    let partial = with_status("partial").filter(|it| it.base.or(it.head).is_some());
    add("Partial, so not compared", partial.collect(), [Calls, total]);
    add("Instances", diff.instances.iter().collect(), [Calls, total]);
    add("Lines", diff.lines.iter().collect(), [Calls, total]);
    sections
}

/// The texts of the base value, the head value and the change.
pub fn values(diff: &Diff, change: &Change, measure: Measure) -> [String; 3] {
    let format = if measure.is_count() { count } else { duration };
    let Some((base, head)) = diff.values(change, measure) else {
        let known = |side: Option<Totals>| {
            let totals = match change.partial.includes(measure) {
                true => side.unwrap_or(Totals { partial: change.partial, ..Totals::default() }),
                false => side.filter(|_| measure.is_percentile())?,
            };
            Some(value(&totals, measure, diff.clock))
        };
        return [known(change.base), known(change.head), None]
            .map(|it| it.unwrap_or(ABSENT.into()));
    };
    let sign = if head < base { "-" } else { "+" };
    let amount = format!("{sign}{}", format(head.abs_diff(base)));
    let difference = match (change.base, change.head) {
        _ if base == head => "0".into(),
        (None, _) => format!("{amount} (new)"),
        (_, None) => format!("{amount} (vanished)"),
        _ if base == 0 => amount,
        _ => format!("{amount} ({sign}{:.0}%)", head.abs_diff(base) as f64 / base as f64 * 100.0),
    };
    [format(base), format(head), difference]
}

impl Section<'_> {
    fn grid(&self, diff: &Diff, limit: usize) -> Grid {
        let mut table = GridBuilder::new(at_most(&self.changes, limit));
        table.text(diff.subject.noun(), 0, |it| it.title());
        for (measure, rank) in self.measures.into_iter().zip([0, 1]) {
            let value = |change, at: usize| values(diff, change, measure)[at].clone();
            table.number(&format!("base {}", measure.name()), rank, |it| value(it, 0));
            table.number("head", rank, |it| value(it, 1));
            table.number("change", 0, |it| value(it, 2));
        }
        table.text("where", 2, |it| Cell::path(it.location()));
        table.grid
    }
}

const NO_CHANGES: &str = "No changes.\n";

fn note(diff: &Diff) -> &str {
    const NOTE: &str =
        "note: the profiler's own cost, an estimate, is taken off; --raw leaves it in\n";
    if diff.is_less_overhead { NOTE } else { "" }
}

pub fn text(diff: &Diff, limit: usize, style: Style) -> String {
    let render = |section: &Section| {
        let table = section.grid(diff, limit).render(style);
        let more = remainder(limit, section.changes.len(), "row");
        format!("{}\n{table}{more}", style.heading(&section.title))
    };
    let sections: Vec<String> = sections(diff).iter().map(render).collect();
    if sections.is_empty() { NO_CHANGES.into() } else { sections.join("\n") + note(diff) }
}

/// Character references keep a name from being read as markup, a cell border, a link or a mention.
fn code(text: &str) -> String {
    let is_plain = |c: char| !c.is_ascii_punctuation() || ".,-/()=+".contains(c);
    let mut escaped = String::from("<code>");
    for (at, c) in text.char_indices() {
        let is_word = |side: Option<char>| side.is_some_and(char::is_alphanumeric);
        // An underscore inside a word is not emphasis.
        let in_word = c == '_'
            && is_word(text[..at].chars().next_back())
            && is_word(text[at + 1..].chars().next());
        match is_plain(c) || in_word {
            true => escaped.push(c),
            false => escaped += &format!("&#{};", c as u32),
        }
    }
    escaped + "</code>"
}

pub fn markdown(diff: &Diff, limit: usize) -> String {
    let mut page = String::from("### Profile comparison\n\n");
    let sections = sections(diff);
    if sections.is_empty() {
        page += NO_CHANGES;
    }
    let cell = |(cell, column): (&Cell, &Column)| {
        if column.is_numeric { cell.whole() } else { code(&cell.whole()) }
    };
    for (index, section) in sections.iter().enumerate() {
        let open = if index == 0 { " open" } else { "" };
        let (grid, all) = (section.grid(diff, limit), section.changes.len());
        page += &format!("<details{open}>\n<summary>{} ({all})</summary>\n\n", section.title);
        let titles: Vec<_> = grid.headings().map(|(title, _)| title).collect();
        page += &format!("| {} |\n|:--|{}:--|\n", titles.join(" | "), "--:|".repeat(6));
        for row in &grid.rows {
            let cells: Vec<_> = row.iter().zip(&grid.columns).map(cell).collect();
            page += &format!("| {} |\n", cells.join(" | "));
        }
        page += &format!("\n{}</details>\n\n", remainder(limit, all, "row"));
    }
    page + note(diff)
}
