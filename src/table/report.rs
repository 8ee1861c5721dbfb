//! The text of `yrs show`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::findings::{self, SOME_FILE};
use super::waits::Waits;
use super::{
    ABSENT, Cell, Column, Grid, Share, Style, TIMES, causes, count, duration, figure, latency,
    occasional, overhead_note, plural, stats, tags, with_remainder,
};
use crate::error::{Error, Result};
use crate::findings::{find, why_none};
use crate::format::open_slow;
use crate::profile::Measure;
use crate::profile::groups::Grouping;
use crate::profile::query::{Query, Sort, View};
use crate::profile::sheet::{Rows, Sheet};
use crate::profile::tree::sum_of_roots;
use crate::profile::{FOLDED_CONTEXT, Function, FunctionKind, Kinds, NONE, Profile, Slow, Tag};

const SUMMARY_FINDINGS: usize = 3;
const SUMMARY_THREADS: usize = 5;
/// The summary has as many as a screen has room for, within these bounds.
const SUMMARY_FUNCTIONS: RangeInclusive<usize> = 5..=10;
/// A 24-line screen, less the functions' heading, the notes and the prompt.
const SUMMARY_LINES: usize = 19;
const WAITING_THREADS: usize = 16;
const LISTED_ROWS: usize = 20;
const TREE_ROWS: usize = 60;
/// Deeper nodes show their depth as a number instead.
const MOST_INDENT: u32 = 30;

pub fn render(profile: &Arc<Profile>, query: &Query, style: Style) -> Result<String> {
    let profile = profile.for_reading(query.is_raw || query.view.is_of_elapsed_time());
    let profile = &query.source(&profile)?;
    let report = Report { profile, query, style };
    let listed = query.limit(LISTED_ROWS);
    let sections = match &query.view {
        View::Summary => report.summary()?,
        View::Findings => vec![report.findings(query.limit(usize::MAX))],
        View::Functions => vec![report.functions("function", &query.functions(profile)?, listed)],
        View::Blocking(least) => vec![report.blocking(*least, listed)?],
        View::Instances => vec![report.functions(
            "method",
            &required(query.instances(profile), "instances")?,
            listed,
        )],
        View::Lines => vec![report.lines(&required(query.lines(profile), "lines")?)],
        View::Groups(grouping) => vec![report.groups(*grouping, listed)],
        View::Waits => {
            profile.require_somewhere(Measure::WaitOwn)?;
            let threads = report.groups(Grouping::Thread, query.limit(WAITING_THREADS));
            [vec![threads], Waits::new(profile, query, style).sections()].concat()
        }
        View::Slowest(most) => report.slowest(*most)?,
        View::Tree | View::Latency => vec![report.tree(&query.tree(profile)?)],
        View::Callers(name) | View::Callees(name) => {
            let relation = if let View::Callers(_) = query.view { "caller" } else { "callee" };
            let section = |(function, sheet): (Function, Sheet)| {
                let heading = format!("{relation}s of {}", function.title());
                let table = report.functions(relation, &sheet, listed);
                format!("{}  {}\n{table}", style.heading(&heading), function.location())
            };
            query.neighbours(profile, name)?.into_iter().map(section).collect()
        }
    };
    if query.omits_notes {
        return Ok(sections.join("\n"));
    }
    let gaps = if query.omits_gaps { Vec::new() } else { profile.gaps.describe() };
    let shows_causes =
        matches!(query.view, View::Summary | View::Findings | View::Groups(_) | View::Waits);
    let lacks = if shows_causes { profile.cause_caveats() } else { Vec::new() };
    Ok(sections.join("\n") + &notes([Vec::from_iter(overhead_note(profile)), gaps, lacks].concat()))
}

fn notes(notes: Vec<String>) -> String {
    notes.into_iter().map(|note| format!("note: {note}\n")).collect()
}

fn required(sheet: Sheet, what: &str) -> Result<Sheet> {
    let missing =
        || Error::Usage(format!("this profile has no {what}; record them with `yrs run --{what}`"));
    Some(sheet).filter(|sheet| !sheet.is_empty()).ok_or_else(missing)
}

fn location(function: &Function) -> Cell {
    Cell::with_path(function.location(), String::new())
}

/// Frames that every thread starts with.
fn is_bootstrap(function: &Function) -> bool {
    let name = function.qualname.as_bytes();
    function.module.as_bytes() == b"threading"
        && (name == b"Thread.run" || name.starts_with(b"Thread._bootstrap"))
}

struct Report<'a> {
    profile: &'a Arc<Profile>,
    query: &'a Query,
    style: Style,
}

impl Report<'_> {
    fn findings(&self, limit: usize) -> String {
        let (found, inputs) =
            (find(self.profile, &self.query.filter), self.query.inputs.as_deref());
        if found.is_empty() {
            return why_none(self.profile) + "\n";
        }
        let list = findings::list(&found[..limit.min(found.len())], inputs, self.style);
        let advice = format!("   ({SOME_FILE} is what `yrs run -o {SOME_FILE}` saves)\n");
        with_remainder(list, limit, found.len(), "finding") + inputs.map_or(&*advice, |_| "")
    }

    fn summary(&self) -> Result<Vec<String>> {
        let (profile, query) = (self.profile, self.query);
        let mut functions = query.functions(profile)?;
        let calls: u128 =
            (0..functions.len()).map(|row| functions.totals(row)[Measure::Calls]).sum();
        let mut headline = plural(functions.len(), "function");
        if profile.has(Measure::Calls) {
            let calls = plural(calls.try_into().unwrap_or(usize::MAX), "call");
            let bound = if profile.partial_functions().is_empty() { "" } else { "at least " };
            headline = format!("{bound}{calls} of {headline}");
        }
        if !profile.contexts.is_empty() {
            headline += &format!(" in {}", plural(profile.contexts.len(), "thread"));
        }
        if profile.sessions.len() > 1 {
            headline += &format!(" of {}", plural(profile.sessions.len(), "session"));
        }
        if let Rows::Functions(rows) = &mut functions.rows {
            rows.retain(|row| !is_bootstrap(profile.function(row.function)));
        }
        let mut sections = vec![self.findings(query.limit(SUMMARY_FINDINGS)), headline + "\n"];
        if !profile.contexts.is_empty() {
            sections.push(self.groups(Grouping::Thread, query.limit(SUMMARY_THREADS)));
        }
        let used: usize = sections.iter().map(|it| it.lines().count() + 1).sum();
        let (fewest, most) = SUMMARY_FUNCTIONS.into_inner();
        let room = SUMMARY_LINES.saturating_sub(used).clamp(fewest, most);
        sections.push(self.functions("function", &functions, query.limit(room)));
        let (instances, lines) = (query.instances(profile), query.lines(profile));
        sections.extend(
            (!instances.is_empty())
                .then(|| self.functions("method", &instances, query.limit(most))),
        );
        sections.extend((!lines.is_empty()).then(|| self.lines(&lines)));
        Ok(sections)
    }

    fn groups(&self, grouping: Grouping, limit: usize) -> String {
        let (profile, sheet) = (self.profile, self.query.groups(self.profile, grouping));
        let Rows::Groups(groups) = &sheet.rows else { return String::new() };
        let noun = ["thread", "thread name", "tag", "process"][grouping as usize];
        if groups.is_empty() && !profile.strands.is_empty() {
            return "pstats and ystat files do not tell threads, tags or processes apart\n".into();
        }
        if grouping == Grouping::Tag && tags::have_blocks(groups) {
            let table = tags::table(profile, &groups[..limit.min(groups.len())], self.style);
            return with_remainder(table, limit, groups.len(), noun)
                + &notes(vec!["cpu, the waits and await are means for one block".into()]);
        }
        let second = if grouping == Grouping::Thread { "id" } else { "threads" };
        let mut columns = vec![Column::text(noun), Column::number(second).optional(2)];
        let (shown, is_about_waits) = (
            groups.iter().take(limit).map(|it| &it.totals),
            matches!(self.query.view, View::Waits),
        );
        let mut measures = TIMES.to_vec();
        measures.extend(occasional(Kinds::THREADS, shown.clone()));
        columns.extend(measures.iter().map(|(_, heading)| Column::number(heading)));
        for (cause, heading, share) in causes(Measure::inclusive, shown) {
            if share != Share::Slight || is_about_waits {
                measures.push((cause, heading));
                columns.push(Column::number(heading).optional(share as u8));
            }
        }
        if !is_about_waits {
            columns.extend([
                Column::number("calls").optional(3),
                Column::text("most time in").optional(2),
            ]);
        }
        let rows = groups.iter().take(limit).map(|group| {
            let second = match group.span.context(profile).filter(|_| grouping == Grouping::Thread)
            {
                Some(context) if context.id == FOLDED_CONTEXT => ABSENT.into(),
                Some(context) => context.id.to_string(),
                None => count(profile.thread_count(group) as u128),
            };
            let measures = measures.iter().map(|(measure, _)| *measure).chain([Measure::Calls]);
            let figures = measures.map(|measure| figure(&group.totals, measure, profile.clock));
            let busiest = profile
                .busiest_function(group, &self.query.filter)
                .map(|id| profile.function(id).title());
            let cells = [profile.group_title(&group.key), second].into_iter().chain(figures);
            cells.chain([busiest.unwrap_or_default()]).map(Cell::from).collect()
        });
        with_remainder(
            Grid { columns, rows: rows.collect() }.render(self.style),
            limit,
            groups.len(),
            noun,
        )
    }

    fn functions(&self, noun: &str, sheet: &Sheet, limit: usize) -> String {
        use Measure::*;
        let shown = 0..sheet.len().min(limit);
        let total = if self.profile.has(WallTotal) { WallTotal } else { CpuTotal };
        let mut measures = vec![
            (Calls, "calls", 0),
            (WallOwn, "own wall", 0),
            (CpuOwn, "own cpu", 0),
            (WaitOwn, "own wait", 1),
            (total, "total", 2),
        ];
        let occasional = occasional(Kinds::FUNCTIONS, shown.clone().map(|row| sheet.totals(row)));
        measures.extend(occasional.map(|(measure, heading)| (measure, heading, 4)));
        if let Sort::Largest(order) = self.query.order(self.profile) {
            match measures.iter_mut().find(|(measure, ..)| *measure == order) {
                Some((_, _, rank)) => *rank = 0,
                None => measures.insert(1, (order, order.name(), 0)),
            }
        }
        let numbers = measures.iter().map(|(_, title, rank)| Column::number(title).optional(*rank));
        let columns = [Column::text(noun)]
            .into_iter()
            .chain(numbers)
            .chain([Column::text("where").optional(3)]);
        let rows = shown.filter_map(|row| {
            let function = sheet.function(row)?;
            let figures =
                measures.iter().map(|(m, ..)| figure(sheet.totals(row), *m, self.profile.clock));
            Some(
                [function.title()]
                    .into_iter()
                    .chain(figures)
                    .map(Cell::from)
                    .chain([location(&function)])
                    .collect(),
            )
        });
        let table = Grid { columns: columns.collect(), rows: rows.collect() }.render(self.style);
        with_remainder(table, limit, sheet.len(), noun)
    }

    fn blocking(&self, least: u128, limit: usize) -> Result<String> {
        let coroutines = self.query.functions(self.profile)?;
        let (table, rows) = match self.query.stalls(self.profile) {
            Some(rows) => {
                let table = latency::stalls(
                    self.profile,
                    &rows[..limit.min(rows.len())],
                    least,
                    self.style,
                );
                (with_remainder(table, limit, rows.len(), "row"), rows.len())
            }
            None => (self.functions("coroutine", &coroutines, limit), coroutines.len()),
        };
        Ok(match rows {
            0 if coroutines.is_empty() => {
                format!("no coroutine ran for {} without suspending\n", duration(least))
            }
            // The step is still going on, or was cut short.
            0 => self.functions("coroutine", &coroutines, limit),
            _ => table,
        })
    }

    fn slowest(&self, most: usize) -> Result<Vec<String>> {
        let all = self.profile.slowest();
        if all.is_empty() {
            let remedy =
                "tag the work or add the middleware, and record with `yrs run --keep-slowest N`";
            return Err(Error::Usage(format!("this profile has kept no slowest blocks; {remedy}")));
        }
        let query = Query {
            view: View::Latency,
            top: self.query.top.or(Some(LISTED_ROWS)),
            ..self.query.clone()
        };
        let began = self.profile.sessions.iter().map(|it| it.started_ns).min().unwrap_or(0);
        let section = |(tag, slow): (&Tag, Slow)| {
            let profile = &query.source(&open_slow(self.profile, &slow)?.into())?;
            let [elapsed, after] =
                [slow.elapsed, slow.began_ns.saturating_sub(began)].map(|it| duration(it.into()));
            let heading = self.style.heading(&format!("{tag} took {elapsed}"));
            let tree = Report { profile, query: &query, ..*self }.tree(&query.tree(profile)?);
            Ok(format!("{heading}, from {after} into the run\n{tree}"))
        };
        all.into_iter().take(most).map(section).collect()
    }

    fn lines(&self, sheet: &Sheet) -> String {
        stats::lines(&(0..sheet.len()).map(|row| (sheet, row)).collect::<Vec<_>>(), self.style)
    }

    /// The largest nodes, each with all of its callers.
    fn tree(&self, sheet: &Sheet) -> String {
        use Measure::*;
        let Rows::Paths(nodes) = &sheet.rows else { return String::new() };
        let (clock, limit) = (self.profile.clock, self.query.limit(TREE_ROWS));
        let order =
            if let Some(Sort::Largest(measure)) = self.query.sort { measure } else { WallTotal };
        let mut weights: Vec<_> = nodes.iter().map(|node| node.totals.get(order, clock)).collect();
        for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.parent != NONE)
        {
            weights[node.parent as usize] = weights[node.parent as usize].max(weights[index]);
        }
        let mut shown: Vec<usize> = (0..nodes.len()).collect();
        shown.sort_by_key(|&index| std::cmp::Reverse(weights[index]));
        shown.truncate(limit);
        shown.sort_unstable();

        let mut measures = TIMES.to_vec();
        measures.extend(occasional(Kinds::PATHS, shown.iter().map(|&index| &nodes[index].totals)));
        measures.push((Calls, "calls"));
        if measures.iter().all(|(shown, _)| *shown != order.inclusive()) {
            measures.push((order, order.name()));
        }
        let is_latency = matches!(self.query.view, View::Latency);
        let titles = if is_latency {
            vec!["latency", "share", "own"]
        } else {
            measures.iter().map(|it| it.1).collect()
        };
        // A filter leaves out the own time of calls that have no caller among those shown.
        let paths = self.profile.strands.iter().flat_map(|(_, strand)| &strand.paths);
        let whole: u128 = paths.map(|it| u128::from(it.figures.get(WallOwn))).sum();
        let hidden = whole.saturating_sub(sum_of_roots(nodes)[OnStack]);
        let mut caveats = self.profile.path_caveats();
        if is_latency && hidden > whole / 50 {
            caveats.push(format!("{} is in no function that is shown", duration(hidden)));
        }
        let numbers = titles.into_iter().map(Column::number);
        let columns = numbers.chain([Column::text("call path"), Column::text("where").optional(1)]);
        let rows = shown.iter().map(|&index| {
            let (node, function) = (&nodes[index], self.profile.function(nodes[index].function));
            let indent = "  ".repeat(node.depth.min(MOST_INDENT) as usize);
            let depth =
                if node.depth > MOST_INDENT { format!("[{}] ", node.depth) } else { String::new() };
            let figures = match is_latency {
                true => latency::figures(node, whole).to_vec(),
                false => measures
                    .iter()
                    .map(|(measure, _)| figure(&node.totals, *measure, clock))
                    .collect(),
            };
            let is_spawned = node.is_spawned
                && !matches!(function.kind, FunctionKind::Awaiting | FunctionKind::InnerTag);
            let name = format!(
                "{indent}{depth}{}{}",
                if is_spawned { "-> " } else { "" },
                function.title()
            );
            figures.into_iter().chain([name]).map(Cell::from).chain([location(function)]).collect()
        });
        let table = Grid { columns: columns.collect(), rows: rows.collect() }.render(self.style);
        with_remainder(table, limit, nodes.len(), "path") + &notes(caveats)
    }
}
