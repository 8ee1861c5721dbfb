//! The text of `yrs show`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use yrs_model::format::open_slow;
use yrs_model::{Function, Grouping, Kinds, Measure, Profile, Result, Row, Slow, Tag};

use super::findings;
use super::groups::Groups;
use super::tree::Tree;
use super::waits::Waits;
use super::{
    ABSENT, GridBuilder, Share, Style, at_most, causes, count, duration, location, notes,
    occasional, overhead_note, plural, remainder, stalls, stats, value,
};
use crate::analysis::query::{Query, Sort, View};
use crate::analysis::sheet::{Rows, Sheet};
use crate::findings::{breakdown, find, is_service, why_none};
use crate::usage;

const SUMMARY_FINDINGS: usize = 3;
/// The summary shows as many rows as fit on a screen, within these bounds.
const SUMMARY_THREADS: RangeInclusive<usize> = 3..=5;
const SUMMARY_ROUTES: RangeInclusive<usize> = 3..=10;
const SUMMARY_FUNCTIONS: RangeInclusive<usize> = 3..=10;
/// A 24-line screen, less what surrounds the functions' rows, the notes and the prompt.
const SUMMARY_LINES: usize = 19;
/// Lines reserved for the headline, the thread table's heading and the smallest function table.
const LINES_BESIDE_THREADS: usize = 7;
const WAITING_THREADS: usize = 16;
const LISTED_ROWS: usize = 20;

pub fn render(profile: &Arc<Profile>, query: &Query, style: Style) -> Result<String> {
    let profile = profile.for_reading(query.is_raw || query.view.is_of_elapsed_time());
    let profile = &query.source(&profile)?;
    let report = Report { profile, query, style };
    let listed = query.limit(LISTED_ROWS);
    let sections = match &query.view {
        View::Summary => report.summary()?,
        View::Findings => vec![report.findings(query.limit(usize::MAX))],
        View::Breakdown => {
            let rows = breakdown(profile, &query.filter)?;
            let table = super::breakdown::grid(profile, at_most(&rows, listed)).render(style);
            vec![table + &remainder(listed, rows.len(), "row")]
        }
        View::Functions => vec![report.functions("function", &query.functions(profile)?, listed)],
        View::Operations => vec![report.operations(listed)],
        View::Blocking(least) => vec![report.blocking(*least, listed)?],
        View::Instances => {
            let instances = required(query.instances(profile), "instances")?;
            vec![report.functions("method", &instances, listed)]
        }
        View::Lines => vec![report.lines(&required(query.lines(profile), "lines")?)],
        View::Groups(Grouping::Tag) => vec![report.groups(profile, Grouping::Tag, listed)],
        View::Groups(grouping) => {
            vec![report.groups(&profile.less_idle().into(), *grouping, listed)]
        }
        View::Packages => vec![report.packages(listed)],
        View::Waits => {
            profile.require_somewhere(Measure::WaitOwn)?;
            let threads = report.groups(profile, Grouping::Thread, query.limit(WAITING_THREADS));
            [vec![threads], Waits::new(profile, query, style).sections()].concat()
        }
        View::Slowest(most) => report.slowest(*most)?,
        View::Tree | View::Latency | View::Imports => vec![Tree::new(profile, query)?.text(style)],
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
    let shows_causes = matches!(
        query.view,
        View::Summary | View::Findings | View::Breakdown | View::Groups(_) | View::Waits
    );
    let lacks = if shows_causes { profile.cause_caveats() } else { Vec::new() };
    // A breakdown adds up to an elapsed time, so it has the profiler's cost in a column instead.
    let is_adjusted = !matches!(query.view, View::Breakdown);
    let overhead = overhead_note(profile).filter(|_| is_adjusted && !query.omits_commands);
    let sample = profile.sample_size().map(|(recorded, all)| {
        let bias = match profile.recorded_slow_requests() {
            0 => String::new(),
            slow => format!(", with {} unusually slow, so their means may be high", count(slow)),
        };
        format!("{} of {} requests were recorded{bias}", count(recorded), count(all))
    });
    Ok(sections.join("\n")
        + &notes([Vec::from_iter(overhead.into_iter().chain(sample)), gaps, lacks].concat()))
}

fn required(sheet: Sheet, what: &str) -> Result<Sheet> {
    match sheet.is_empty() {
        true => {
            Err(usage(format!("this profile has no {what}; record them with `yrs run --{what}`")))
        }
        false => Ok(sheet),
    }
}

/// Frames that every thread starts with.
pub(super) fn is_bootstrap(function: &Function) -> bool {
    let name = function.qualname.as_bytes();
    function.module.as_bytes() == b"threading"
        && (name == b"Thread.run" || name.starts_with(b"Thread._bootstrap"))
}

/// The columns of calls and own times, each as its measure, title and drop rank.
fn own_columns(profile: &Profile, calls_rank: u8) -> Vec<(Measure, &'static str, u8)> {
    use Measure::*;
    let wall = if profile.is_wall_time_known() { "own wall" } else { "own time" };
    let times = [(WallOwn, wall, 0), (CpuOwn, "own cpu", 0), (WaitOwn, "own wait", 1)];
    [(Calls, "calls", calls_rank)].into_iter().chain(times).collect()
}

struct Report<'a> {
    profile: &'a Arc<Profile>,
    query: &'a Query,
    style: Style,
}

impl Report<'_> {
    fn findings(&self, limit: usize) -> String {
        let (found, inputs) = (find(self.profile, &self.query.filter), self.query.inputs.as_ref());
        if found.is_empty() {
            return why_none(self.profile) + "\n";
        }
        let list = findings::list(at_most(&found, limit), inputs, self.style);
        let advice = "For more on these, record with `-o a.prof` and run `yrs show a.prof`.\n";
        let lacks_file = inputs.is_none() && !self.query.omits_commands;
        list + &remainder(limit, found.len(), "finding") + if lacks_file { advice } else { "" }
    }

    fn summary(&self) -> Result<Vec<String>> {
        let (profile, query) = (self.profile, self.query);
        let busy = &Arc::new(profile.less_idle());
        let mut functions = query.functions(busy)?;
        let calls: u128 =
            (0..functions.len()).map(|row| functions.totals(row)[Measure::Calls]).sum();
        let mut headline = plural(functions.len(), "function");
        if profile.has(Measure::Calls) {
            let calls = plural(calls.try_into().unwrap_or(usize::MAX), "call");
            let is_whole = profile.partial_functions().is_empty() && !profile.is_sampled();
            let bound = if is_whole { "" } else { "at least " };
            headline = format!("{bound}{calls} of {headline}");
        }
        if !profile.contexts.is_empty() {
            headline += &format!(" in {}", plural(profile.contexts.len(), "thread"));
        }
        if profile.process_count() > 1 {
            headline += &format!(" of {}", plural(profile.process_count(), "process"));
        }
        let mut importing = 0;
        if let Rows::Functions(rows) = &mut functions.rows {
            let is_importer = |row: &Row| profile.function(row.function).is_importer();
            let importers = rows.iter().filter(|it| is_importer(it));
            importing = importers.map(|it| it.totals[Measure::WallOwn]).sum();
            rows.retain(|row| !is_bootstrap(profile.function(row.function)) && !is_importer(row));
        }
        let mut sections = vec![self.findings(query.limit(SUMMARY_FINDINGS))];
        let room = |sections: &[String], beside, rows: RangeInclusive<usize>| {
            let used: usize = sections.iter().map(|it| it.lines().count() + 1).sum();
            let left = SUMMARY_LINES.saturating_sub(used + beside);
            query.limit(left.clamp(*rows.start(), *rows.end()))
        };
        if is_service(profile) && profile.tag_rows().len() > 1 && query.sort.is_none() {
            // A service's threads are all alike, and its own times are led by start-up and by the wait for requests.
            let routes = room(&sections, 0, SUMMARY_ROUTES);
            sections.push(format!("{headline}\n{}", self.groups(profile, Grouping::Tag, routes)));
        } else {
            let threads = room(&sections, LINES_BESIDE_THREADS, SUMMARY_THREADS);
            let threads = (!profile.contexts.is_empty())
                .then(|| self.groups(busy, Grouping::Thread, threads));
            sections.push(format!("{headline}\n{}", threads.unwrap_or_default()));
            let table =
                self.functions("function", &functions, room(&sections, 0, SUMMARY_FUNCTIONS));
            sections.push(table + &self.set_apart(busy, importing));
        }
        let (instances, lines) = (query.instances(profile), query.lines(profile));
        if !instances.is_empty() {
            let limit = query.limit(*SUMMARY_FUNCTIONS.end());
            sections.push(self.functions("method", &instances, limit));
        }
        if !lines.is_empty() {
            sections.push(self.lines(&lines));
        }
        Ok(sections)
    }

    /// A note on what the own times leave out.
    fn set_apart(&self, busy: &Profile, importing: u128) -> String {
        let idle = self.profile.idle_time(busy, 0..busy.partitions.len() as u32);
        let parts = [(idle, "of idle waiting"), (importing, "in importlib (see --imports)")];
        let describe = |(time, what)| (time > 0).then(|| format!("{} {what}", duration(time)));
        let parts: Vec<_> = parts.into_iter().filter_map(describe).collect();
        notes((!parts.is_empty()).then(|| format!("own times leave out {}", parts.join(" and "))))
    }

    fn groups(&self, busy: &Arc<Profile>, grouping: Grouping, limit: usize) -> String {
        Groups { whole: self.profile, busy, query: self.query, grouping }.text(limit, self.style)
    }

    fn operations(&self, limit: usize) -> String {
        let rows = self.query.operations(self.profile);
        if !self.profile.has_operations() {
            return "operations were not recorded in this profile\n".into();
        } else if rows.is_empty() {
            return "no queries or other outside calls were made\n".into();
        }
        let table = super::operations::grid(self.profile, at_most(&rows, limit)).render(self.style);
        let is_partial = !self.profile.has(Measure::Queries);
        table
            + &remainder(limit, rows.len(), "operation")
            + &notes(is_partial.then_some("some of the input was recorded without operations"))
    }

    fn packages(&self, limit: usize) -> String {
        let busy = self.profile.less_idle();
        let rows = self.query.packages(&busy);
        let shown = at_most(&rows, limit);
        let mut measures = own_columns(&busy, 2);
        let causes = causes(Measure::own, shown.iter().map(|it| &it.totals));
        measures.extend(causes.filter(|it| it.2 == Share::Large).map(|it| (it.0, it.1, 3)));
        if let Some(Sort::Largest(order)) = self.query.sort
            && order != Measure::WallTotal
            && measures.iter().all(|it| it.0 != order)
        {
            measures.push((order, order.name(), 0));
        }
        let mut table = GridBuilder::new(shown);
        table.text("package", 0, |row| &row.name);
        table.number("functions", 4, |row| count(row.functions as u128));
        for (measure, title, rank) in measures {
            table.number(title, rank, |row| value(&row.totals, measure, busy.clock));
        }
        table.number("total", 0, |row| row.total.map_or(ABSENT.into(), duration));
        table.grid.render(self.style)
            + &remainder(limit, rows.len(), "package")
            + &self.set_apart(&busy, 0).replace("own times", "times")
    }

    fn functions(&self, noun: &str, sheet: &Sheet, limit: usize) -> String {
        use Measure::*;
        let row = |at| Some((sheet.function(at)?, sheet.totals(at)));
        let shown: Vec<_> = (0..sheet.len().min(limit)).filter_map(row).collect();
        let total = if self.profile.has(WallTotal) { WallTotal } else { CpuTotal };
        let mut measures = own_columns(self.profile, 0);
        measures.push((total, "total", 2));
        let occasional = occasional(Kinds::FUNCTIONS, shown.iter().map(|&(_, totals)| totals));
        measures.extend(occasional.map(|(measure, heading)| (measure, heading, 4)));
        if let Sort::Largest(order) = self.query.order(self.profile) {
            match measures.iter_mut().find(|(measure, ..)| *measure == order) {
                Some((_, _, rank)) => *rank = 0,
                None => measures.insert(1, (order, order.name(), 0)),
            }
        }
        let mut table = GridBuilder::new(&shown);
        table.text(noun, 0, |(function, _)| function.title());
        for (measure, title, rank) in measures {
            table.number(title, rank, |(_, totals)| value(totals, measure, self.profile.clock));
        }
        table.text("where", 3, |(function, _)| location(function));
        table.grid.render(self.style) + &remainder(limit, sheet.len(), noun)
    }

    fn blocking(&self, least: u128, limit: usize) -> Result<String> {
        let coroutines = self.query.functions(self.profile)?;
        Ok(match self.query.stalls(self.profile) {
            Some(rows) if !rows.is_empty() => {
                let grid = stalls::grid(self.profile, at_most(&rows, limit), least);
                grid.render(self.style) + &remainder(limit, rows.len(), "row")
            }
            _ if coroutines.is_empty() => {
                format!("no coroutine ran for {} without suspending\n", duration(least))
            }
            // No stall is listed for these steps, as when a step is still running or was cut short.
            _ => self.functions("coroutine", &coroutines, limit),
        })
    }

    fn slowest(&self, most: usize) -> Result<Vec<String>> {
        let all = self.profile.slowest();
        if all.is_empty() {
            let remedy = "record with `yrs run --keep-slowest 3`";
            return Err(usage(format!("this profile has kept no slow requests; {remedy}")));
        }
        let top = self.query.top.or(Some(LISTED_ROWS));
        let query = Query { view: View::Latency, top, ..self.query.clone() };
        let began = self.profile.sessions.iter().map(|it| it.started_ns).min().unwrap_or(0);
        let section = |(tag, slow): (&Tag, Slow)| {
            let profile = &query.source(&open_slow(self.profile, &slow)?.into())?;
            let [elapsed, after] =
                [slow.elapsed, slow.began_ns.saturating_sub(began)].map(|it| duration(it.into()));
            let heading = self.style.heading(&format!("{tag} took {elapsed}"));
            let tree = Tree::new(profile, &query)?.text(self.style);
            Ok(format!("{heading}, from {after} into the run\n{tree}"))
        };
        all.into_iter().take(most).map(section).collect()
    }

    fn lines(&self, sheet: &Sheet) -> String {
        stats::lines(&(0..sheet.len()).map(|row| (sheet, row)).collect::<Vec<_>>(), self.style)
    }
}
