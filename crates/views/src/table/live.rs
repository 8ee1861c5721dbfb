//! The screen of `yrs top`: a few seconds of work, as rates and as shares of that time.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use yrs_model::{
    Cause, CodeFilter, ContextId, Group, GroupKey, Grouping, Measure, Profile, Result, SessionId,
    Totals,
};

use super::groups::Groups;
use super::report::is_bootstrap;
use super::tags::queries_in_each;
use super::{ABSENT, Grid, GridBuilder, Style, at_most, findings, location, or_more, value};
use crate::analysis::operations;
use crate::analysis::query::Query;
use crate::findings::{Finding, find};
use crate::units::count;

/// Rows of each table where the height is not limited.
const PLAIN_ROWS: usize = 15;
const MOST_FUNCTIONS: usize = 200;
const MOST_FINDINGS: usize = 3;
const MOST_ALERTS: usize = 2;

/// Identifies a thread from one screen to the next.
pub type ThreadKey = (SessionId, ContextId);

#[derive(Clone, Copy, Default)]
pub struct Order(usize);

impl Order {
    const ALL: [(Measure, &str); 5] = [
        (Measure::WallOwn, "own"),
        (Measure::CpuOwn, "cpu"),
        (Measure::WaitOwn, "wait"),
        (Measure::Calls, "calls/s"),
        (Measure::WallTotal, "total"),
    ];

    pub fn next(self) -> Self {
        Self((self.0 + 1) % Self::ALL.len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Emphasis {
    Plain,
    Heading,
    Chosen,
}

#[derive(Default)]
pub struct Screen {
    findings: Vec<Finding>,
    keys: Vec<ThreadKey>,
    chosen: Option<usize>,
    /// Threads and functions, and tags and operations if there are any.
    grids: Vec<Grid>,
}

#[derive(Clone, Copy)]
struct Scale<'a> {
    profile: &'a Profile,
    nanoseconds: u128,
}

impl Scale<'_> {
    fn percent(self, time: u128) -> String {
        match time as f64 * 100.0 / self.nanoseconds as f64 {
            0.0 => "0".into(),
            share @ ..9.95 => format!("{share:.1}%"),
            share => format!("{share:.0}%"),
        }
    }

    fn share(self, totals: &Totals, measure: Measure) -> String {
        let time = totals.get(measure, self.profile.clock);
        time.map_or(ABSENT.into(), |it| self.percent(it) + or_more(totals, measure))
    }

    fn rate(self, totals: &Totals, measure: Measure) -> String {
        let rate = match totals[measure] as f64 * 1e9 / self.nanoseconds as f64 {
            0.0 => "0".into(),
            rate @ ..99.95 => format!("{rate:.1}"),
            rate => count(rate.round() as u128),
        };
        rate + or_more(totals, measure)
    }
}

impl Screen {
    /// The function and tag tables cover only the `chosen` thread, if the profile has that thread.
    pub fn new(
        raw: &Arc<Profile>,
        length: Duration,
        order: Order,
        chosen: Option<ThreadKey>,
    ) -> Result<Self> {
        if length.is_zero() {
            return Ok(Self::default());
        }
        let whole = &raw.for_reading(false);
        let (busy, query) = (&Arc::new(whole.less_idle()), &Query::default());
        let scale = Scale { profile: whole, nanoseconds: length.as_nanos() };
        let groups = Groups { whole, busy, query, grouping: Grouping::Thread };
        let keyed = |it: Group| Some(((it.span.session(busy)?.id, it.span.context(busy)?.id), it));
        let mut threads: Vec<_> = groups.rows().into_iter().filter_map(keyed).collect();
        let weight = Order::ALL[order.0].0.inclusive();
        // Times are compared in tenths of the interval, so that similar rows do not keep swapping places.
        let grain = if weight == Measure::Calls { 1 } else { scale.nanoseconds / 10 + 1 };
        threads.sort_by_key(|(key, it)| {
            let get = |measure| it.totals.get(measure, busy.clock).unwrap_or(0);
            let resting = get(Cause::Sleep.total()) + get(Cause::Io.total());
            let awake = get(Measure::WallTotal).saturating_sub(resting);
            // Rank by time awake: a sleeper has all the wall time, and a busy thread all but our overhead.
            let first = if weight == Measure::WallTotal { awake } else { get(weight) };
            let grains = [first, get(weight), awake].map(|it| (it + grain / 2) / grain);
            (Reverse((grains, get(weight) > 0)), *key)
        });
        let (keys, threads): (Vec<_>, Vec<_>) = threads.into_iter().unzip();
        let chosen = keys.iter().position(|&it| Some(it) == chosen);
        let narrowed = |profile: &Arc<Profile>| match chosen.map(|at| &threads[at].key) {
            Some(&GroupKey::Thread(context)) => {
                profile.keep_contexts(&[context].into_iter().collect()).map(Arc::new)
            }
            _ => Ok(profile.clone()),
        };
        let functions = function_grid(scale, &*narrowed(busy)?, order);
        let mut grids = vec![thread_grid(scale, &groups, &threads), functions];
        let whole = narrowed(whole)?;
        grids
            .extend([tag_grid(scale, &whole), operation_grid(scale, &whole)].into_iter().flatten());
        let findings = find(raw, &CodeFilter::default()).into_iter().take(MOST_FINDINGS).collect();
        Ok(Self { findings, keys, chosen, grids })
    }

    /// The keys of the thread table's rows, in order.
    pub fn threads(&self) -> &[ThreadKey] {
        &self.keys
    }

    /// With a `height`, the tables share the lines, and the chosen thread is scrolled into view.
    pub fn lines(
        &self,
        alerts: &[String],
        width: Option<usize>,
        height: Option<usize>,
    ) -> Vec<(String, Emphasis)> {
        let style = Style { width, bold: false };
        let alert = |text: &String| {
            let options = textwrap::Options::new(width.unwrap_or(usize::MAX));
            textwrap::fill(text, options.initial_indent("! ").subsequent_indent("  ")) + "\n"
        };
        let alerts: String = alerts.iter().take(MOST_ALERTS).map(alert).collect();
        let found = findings::list(&self.findings, None, style);
        let mut lines: Vec<_> = (alerts.lines().map(|it| (it.to_owned(), Emphasis::Heading)))
            .chain(found.lines().map(|it| (it.to_owned(), Emphasis::Plain)))
            .take(height.map_or(usize::MAX, |it| it / 3))
            .collect();
        let lengths: Vec<_> = self.grids.iter().map(|grid| grid.rows.len()).collect();
        let room = |height: usize| height.saturating_sub(lines.len() + 2 * lengths.len());
        let shares = height
            .map_or_else(|| vec![PLAIN_ROWS; lengths.len()], |it| share_out(room(it), &lengths));
        for (at, (grid, share)) in self.grids.iter().zip(shares).enumerate() {
            let chosen = self.chosen.filter(|_| at == 0);
            let is_cut = grid.rows.len() > share && at != 1 && share > 1;
            let shown = share - usize::from(is_cut);
            let first = chosen.map_or(0, |row| (row + 1).saturating_sub(shown));
            let rows = grid.rows.iter().skip(first).take(shown).cloned().collect();
            let text = Grid { columns: grid.columns.clone(), rows }.render(style);
            lines.push((String::new(), Emphasis::Plain));
            for (number, line) in text.lines().enumerate() {
                let emphasis = match number {
                    0 => Emphasis::Heading,
                    _ if chosen == Some(first + number - 1) => Emphasis::Chosen,
                    _ => Emphasis::Plain,
                };
                lines.push((line.to_owned(), emphasis));
            }
            if is_cut {
                lines.push((format!("... and {} more", grid.rows.len() - shown), Emphasis::Plain));
            }
        }
        lines
    }
}

/// Divides `room` lines equally among tables. Lines that one table does not need go to the others.
fn share_out(room: usize, needs: &[usize]) -> Vec<usize> {
    let mut shares = vec![0; needs.len()];
    for _ in 0..room {
        let unfilled = (0..needs.len()).filter(|&at| shares[at] < needs[at]);
        let Some(smallest) = unfilled.min_by_key(|&at| shares[at]) else { break };
        shares[smallest] += 1;
    }
    shares
}

fn thread_grid(scale: Scale<'_>, groups: &Groups<'_>, threads: &[Group]) -> Grid {
    let profile = groups.busy;
    let name = |group: &Group| group.span.context(profile).map(|it| it.thread_name.to_string());
    let pid = |group: &Group| group.span.session(profile).map(|it| it.pid.to_string());
    let mut table = GridBuilder::new(threads);
    table.text("thread", 0, |it| name(it).unwrap_or_default());
    if profile.sessions.len() > 1 {
        table.number("pid", 0, |it| pid(it).unwrap_or_default());
    }
    table.number("cpu", 0, |it| scale.share(&it.totals, Measure::CpuTotal));
    for cause in Cause::ALL {
        if cause != Cause::Parked || threads.iter().any(|it| it.totals[cause.total()] > 0) {
            let rank = if cause == Cause::Preempted { 2 } else { 0 };
            table.number(cause.name(), rank, |it| scale.share(&it.totals, cause.total()));
        }
    }
    table.number("idle", 3, |it| scale.percent(groups.idle(it)));
    table.number("calls/s", 4, |it| scale.rate(&it.totals, Measure::Calls));
    table.text("most time in", 1, |it| groups.busiest(it));
    table.grid
}

fn function_grid(scale: Scale<'_>, profile: &Profile, order: Order) -> Grid {
    let mut rows = profile.function_rows();
    rows.retain(|row| !is_bootstrap(profile.function(row.function)));
    profile.sort_rows(&mut rows, Order::ALL[order.0].0);
    let mut table = GridBuilder::new(at_most(&rows, MOST_FUNCTIONS));
    table.text("function", 0, |row| profile.function(row.function).title());
    // The index in `Order::ALL` and the drop rank of each column, from left to right.
    for (at, rank) in [(3, 0), (0, 0), (1, 1), (2, 2), (4, 4)] {
        let (measure, title) = Order::ALL[at];
        let (title, rank) = if at == order.0 { (&*format!("[{title}]"), 0) } else { (title, rank) };
        table.number(title, rank, |row| match measure {
            Measure::Calls => scale.rate(&row.totals, measure),
            _ => scale.share(&row.totals, measure),
        });
    }
    table.number("p99", 5, |row| value(&row.totals, Measure::P99, profile.clock));
    table.text("where", 3, |row| location(profile.function(row.function)));
    table.grid
}

fn tag_grid(scale: Scale<'_>, profile: &Profile) -> Option<Grid> {
    let mut tags = profile.tag_rows();
    tags.retain(|it| it.totals[Measure::Blocks] > 0);
    let mut table = GridBuilder::new(&tags);
    table.text("route or tag", 0, |tag| profile.group_title(&tag.key));
    table.number("per s", 0, |tag| scale.rate(&tag.totals, Measure::Blocks));
    table.number("p50", 0, |tag| value(&tag.totals, Measure::P50, profile.clock));
    table.number("p99", 0, |tag| value(&tag.totals, Measure::P99, profile.clock));
    table.number("longest", 1, |tag| value(&tag.totals, Measure::MaxCall, profile.clock));
    if tags.iter().any(|it| it.totals[Measure::Queries] > 0) {
        table.number("queries each", 2, |tag| queries_in_each(profile, tag));
    }
    (!tags.is_empty()).then_some(table.grid)
}

fn operation_grid(scale: Scale<'_>, profile: &Profile) -> Option<Grid> {
    let rows = profile.operation_rows();
    let mut table = GridBuilder::new(at_most(&rows, MOST_FUNCTIONS));
    table.number("per s", 0, |row| scale.rate(&row.totals, Measure::Calls));
    table.number("wall", 0, |row| scale.share(&row.totals, Measure::WallTotal));
    table.number("p99", 2, |row| value(&row.totals, Measure::P99, profile.clock));
    table.text("operation", 0, |row| profile.function(row.function).title());
    table.text("from", 1, |row| operations::place(profile, row));
    (!rows.is_empty()).then_some(table.grid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_that_a_short_table_leaves_goes_to_the_others() {
        assert_eq!(share_out(12, &[2, 100, 30]), [2, 5, 5]);
        assert_eq!(share_out(12, &[2, 3]), [2, 3]);
    }

    #[test]
    fn rates_and_shares_are_of_the_time_shown() {
        let (profile, mut totals) = (&Profile::default(), Totals::default());
        let scale = Scale { profile, nanoseconds: 2_500_000_000 };
        let rates = [0, 1, 249, 25_000].map(|calls| {
            totals[Measure::Calls] = calls;
            scale.rate(&totals, Measure::Calls)
        });
        assert_eq!(rates, ["0", "0.4", "99.6", "10,000"]);
        let shares = [0, 30_000_000, 5_000_000_000].map(|it| scale.percent(it));
        assert_eq!(shares, ["0", "1.2%", "200%"]);
    }
}
