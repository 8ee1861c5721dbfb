//! A comparison as text, or as Markdown for a pull request.

use yrs_model::{Measure, Totals};

use super::{ABSENT, Cell, Column, Grid, Style, count, duration, plural, value};
use crate::analysis::diff::{Change, Diff};

struct Section<'a> {
    title: String,
    changes: Vec<&'a Change>,
    measures: [Measure; 2],
}

/// Counts are exact and times are noisy, so by default a change in calls leads, and the changes in
/// time follow in a section of their own.
fn sections(diff: &Diff) -> Vec<Section<'_>> {
    use Measure::*;
    if diff.is_by_tag {
        let second = if [Calls, Blocks, P50].contains(&diff.order) { P99 } else { diff.order };
        let section = |title: &str, measures| Section {
            title: title.into(),
            changes: diff.tags.iter().collect(),
            measures,
        };
        let sections = [
            section("Each block of a tag", [P50, second]),
            section("All its blocks", [Blocks, Elapsed]),
        ];
        return sections.into_iter().filter(|it| !it.changes.is_empty()).collect();
    }
    let (total, own) = if diff.has(WallTotal) { (WallTotal, WallOwn) } else { (CpuTotal, CpuOwn) };
    let size =
        |change: &Change, measure| diff.values(change, measure).map_or(0, |(a, b)| a.abs_diff(b));
    let functions = |keep: &dyn Fn(&Change) -> bool| {
        diff.functions.iter().filter(|c| keep(c)).collect::<Vec<_>>()
    };
    let section = |title: &str, changes, time| Section {
        title: title.into(),
        changes,
        measures: [Calls, time],
    };

    let mut sections = Vec::new();
    if diff.order == Calls {
        let mut by_time = functions(&|change| size(change, own) > 0);
        by_time.sort_by_key(|change| std::cmp::Reverse(size(change, own)));
        sections.push(section(
            "Changes in calls",
            functions(&|change| size(change, Calls) > 0),
            total,
        ));
        sections.push(section("Changes in own time", by_time, own));
    } else {
        let title = format!("Changes in {}", diff.order.name());
        sections.push(section(
            &title,
            functions(&|change| size(change, diff.order) > 0),
            diff.order,
        ));
    }
    sections.push(section("New functions", functions(&|it| it.status() == "new"), total));
    sections.push(section("Vanished functions", functions(&|it| it.status() == "vanished"), total));
    sections.push(section(
        "Partial, so not compared",
        functions(&|it| it.status() == "partial" && it.base.or(it.head).is_some()),
        total,
    ));
    sections.push(section("Instances", diff.instances.iter().collect(), total));
    sections.push(section("Lines", diff.lines.iter().collect(), total));
    sections.retain(|section| !section.changes.is_empty());
    sections
}

/// Base, head and change.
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
    fn titles(&self) -> impl Iterator<Item = String> {
        self.measures
            .into_iter()
            .flat_map(|m| [format!("base {}", m.name()), "head".into(), "change".into()])
    }

    fn values(&self, diff: &Diff, change: &Change) -> impl Iterator<Item = String> {
        self.measures.map(|measure| values(diff, change, measure)).into_iter().flatten()
    }

    fn remainder(&self, limit: usize) -> String {
        match self.changes.len().saturating_sub(limit) {
            0 => String::new(),
            more => format!("... and {}\n", plural(more, "more row")),
        }
    }
}

fn noun(diff: &Diff) -> &str {
    if diff.is_by_tag { "tag" } else { "function" }
}

const NO_CHANGES: &str = "No changes.\n";

fn note(diff: &Diff) -> &str {
    const NOTE: &str =
        "note: the profiler's own cost, an estimate, is taken off; --raw leaves it in\n";
    if diff.is_less_overhead { NOTE } else { "" }
}

pub fn text(diff: &Diff, limit: usize, style: Style) -> String {
    let render = |section: &Section| {
        let ranks = [0, 0, 0, 1, 1, 0];
        let numbers =
            section.titles().zip(ranks).map(|(title, rank)| Column::number(&title).optional(rank));
        let columns = [Column::text(noun(diff))]
            .into_iter()
            .chain(numbers)
            .chain([Column::text("where").optional(2)]);
        let rows = section.changes.iter().take(limit).map(|change| {
            let cells =
                [change.title()].into_iter().chain(section.values(diff, change)).map(Cell::from);
            cells.chain([Cell::with_path(change.location(), String::new())]).collect()
        });
        let table = Grid { columns: columns.collect(), rows: rows.collect() }.render(style);
        format!("{}\n{table}{}", style.heading(&section.title), section.remainder(limit))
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
    for (index, section) in sections.iter().enumerate() {
        let open = if index == 0 { " open" } else { "" };
        let titles = section.titles().collect::<Vec<_>>().join(" | ");
        page += &format!(
            "<details{open}>\n<summary>{} ({})</summary>\n\n",
            section.title,
            section.changes.len()
        );
        page += &format!("| {} | {titles} | where |\n|:--|{}:--|\n", noun(diff), "--:|".repeat(6));
        for change in section.changes.iter().take(limit) {
            let values = section.values(diff, change).collect::<Vec<_>>().join(" | ");
            page += &format!(
                "| {} | {values} | {} |\n",
                code(&change.title()),
                code(&change.location())
            );
        }
        page += &format!("\n{}</details>\n\n", section.remainder(limit));
    }
    page + note(diff)
}
