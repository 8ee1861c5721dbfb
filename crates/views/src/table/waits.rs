//! The parts of `yrs show --waits` that name the user's functions and lines.

use yrs_model::{
    Cause, CodeFilter, Conflict, Function, Measure, Participant, Profile, Tally, ranked,
};

use super::exhibit::{Exhibit, Subject};
use super::{
    GridBuilder, Share, Style, at_most, causes, count, duration, location, plural, remainder, value,
};
use crate::analysis::query::{Query, Sort};

const ROWS: usize = 10;
/// By default, a row with under 1/N of the largest row's time is left out.
const SLIGHT_FRACTION: u64 = 200;

pub struct Waits<'a> {
    profile: &'a Profile,
    query: &'a Query,
    style: Style,
    /// Selects the user's own code, unless the query names packages or the profile has no user code.
    filter: CodeFilter,
}

type Row<'a> = (&'a Conflict, Tally);

/// Where a waiter or a holder was. The holder tables group their rows by this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Location<'a> {
    /// The holder is not known yet, because the wait was still going on when the profile was read.
    Unfinished,
    Unknown,
    /// A thread with no Python frames.
    Outside,
    In(&'a Function, Option<u32>),
}

impl<'a> Location<'a> {
    fn of(participant: Option<&'a Participant>) -> Self {
        let Some(participant) = participant else { return Self::Unknown };
        participant
            .stack_trace
            .as_deref()
            .map_or(Self::Outside, |it| Self::In(it.function(), it.line()))
    }

    fn without_line(self) -> Self {
        if let Self::In(function, _) = self { Self::In(function, None) } else { self }
    }

    fn function(self) -> Option<Function> {
        if let Self::In(function, _) = self { Some(function.clone()) } else { None }
    }

    fn is_users(self) -> bool {
        matches!(self, Self::In(function, _) if !function.is_library())
    }

    /// The function's name and location. `unknown` and `outside` are the names for those variants.
    fn texts(self, [unknown, outside]: [&str; 2]) -> [String; 2] {
        match self {
            Self::Unfinished => ["(still waiting)", ""].map(String::from),
            Self::Unknown => [unknown, ""].map(String::from),
            Self::Outside => [outside, ""].map(String::from),
            Self::In(function, line) => {
                let line = line.map_or(String::new(), |line| format!(":{line}"));
                [function.title(), format!("{}{line}", function.short_file())]
            }
        }
    }
}

fn holder<'a>((conflict, tally): &Row<'a>) -> Location<'a> {
    match conflict.holder {
        None if tally.count == 0 => Location::Unfinished,
        _ => Location::of(conflict.holder.as_ref()),
    }
}

fn waiter<'a>((conflict, _): &Row<'a>) -> Location<'a> {
    Location::of(Some(&conflict.waiter))
}

/// GIL waits are grouped by holding function only: the line of release and the waiter are arbitrary.
fn group_of<'a>(row: &Row<'a>) -> [Location<'a>; 2] {
    match row.0.cause {
        Cause::Gil => [holder(row).without_line(), Location::Unknown],
        _ => [holder(row), waiter(row)],
    }
}

/// The key that has the most time.
fn largest_key<'a, K: std::hash::Hash + Eq>(rows: &[Row<'a>], key: fn(&Row<'a>) -> K) -> Option<K> {
    ranked(rows.iter().map(|row| (key(row), row.1))).into_iter().next().map(|(key, _)| key)
}

fn holding_threads(rows: &[Row]) -> String {
    let holders = rows.iter().filter_map(|(it, tally)| Some((it.holder.as_ref()?, *tally)));
    let names = holders.filter_map(|(it, tally)| Some((it.thread_name.as_ref()?, tally)));
    match &ranked(names)[..] {
        [] => String::new(),
        [(name, _)] => name.to_string(),
        several => plural(several.len(), "thread"),
    }
}

impl<'a> Waits<'a> {
    pub fn new(profile: &'a Profile, query: &'a Query, style: Style) -> Self {
        let mut filter = query.filter.clone();
        filter.mine |=
            filter.packages.is_empty() && profile.functions.iter().any(|it| !it.is_library());
        Self { profile, query, style, filter }
    }

    pub fn sections(&self) -> Vec<String> {
        let held = Cause::HELD.map(|cause| match self.holders(cause) {
            Exhibit { grid, footnotes, .. } if grid.rows.is_empty() => footnotes,
            Exhibit { heading, grid, footnotes, .. } => {
                self.style.heading(heading) + "\n" + &grid.render(self.style) + &footnotes
            }
        });
        [self.functions()].into_iter().chain(held).filter(|it| !it.is_empty()).collect()
    }

    fn functions(&self) -> String {
        let (profile, limit) = (self.profile, self.query.limit(ROWS));
        let is_chosen: Vec<_> = profile.functions.iter().map(|it| self.filter.allows(it)).collect();
        let order = match self.query.sort {
            Some(Sort::Largest(measure)) => measure.own(),
            _ => Measure::WaitOwn,
        };
        let mut rows = profile.own_times_among(&is_chosen, order);
        if rows.is_empty() {
            return String::new();
        }
        if self.query.sort == Some(Sort::Name) {
            rows.sort_by_cached_key(|(id, _)| profile.function(*id).title());
        }
        let shown = at_most(&rows, limit);
        let mut measures =
            vec![(Measure::CpuOwn, "cpu", Share::Large), (Measure::WaitOwn, "wait", Share::Large)];
        measures.extend(causes(Measure::own, shown.iter().map(|(_, totals)| totals)));
        if measures.iter().all(|(measure, ..)| *measure != order) {
            measures.push((order, order.name(), Share::Large));
        }
        let mut table = GridBuilder::new(shown);
        table.text("function", 0, |(id, _)| profile.function(*id).without_instance().title());
        for (measure, title, share) in measures {
            let rank = if share == Share::Large || measure == order { 0 } else { share as u8 };
            table.number(title, rank, |(_, totals)| value(totals, measure, profile.clock));
        }
        table.text("where", 3, |(id, _)| location(profile.function(*id)));
        let heading = self.style.heading("Who waited, with the library code that they call");
        let more = remainder(limit, rows.len(), "function");
        format!("{heading}\n{}{more}", table.grid.render(self.style))
    }

    /// Who held the GIL or the locks, as `cause` says.
    pub fn holders(&self, cause: Cause) -> Exhibit {
        let (all, limit) = (self.profile.contention(Some(cause)), self.query.limit(ROWS));
        // A pool's idle workers wait on a lock too, and would hide the waits that matter.
        let is_filtered = cause == Cause::Lock || !self.query.filter.is_everything();
        let is_chosen = |it: &Function| it.is_python() && self.filter.allows(it);
        let matters = |(conflict, _): &Row| match &conflict.waiter.stack_trace {
            Some(trace) if is_filtered => trace.path().iter().any(|it| is_chosen(it)),
            _ => true,
        };
        let (rows, others): (Vec<Row>, Vec<Row>) =
            all.iter().map(|(conflict, tally)| (conflict, *tally)).partition(matters);
        let mut groups = ranked(rows.iter().map(|row| (group_of(row), row.1)));
        let all_groups = groups.len();
        if self.query.top.is_none() {
            let least = groups.first().map_or(0, |(_, tally)| tally.time / SLIGHT_FRACTION);
            groups.retain(|(_, tally)| tally.time >= least);
        }
        // User code first: a join or a future waits longer than the work behind it, but says less.
        groups.sort_by_key(|([holder, _], _)| cause == Cause::Lock && !holder.is_users());
        let describe = |(group, tally): &(_, Tally)| {
            let rows: Vec<_> = rows.iter().copied().filter(|row| group_of(row) == *group).collect();
            let [held_at, waited_at] =
                [holder, waiter].map(|it| largest_key(&rows, it).unwrap_or(Location::Unknown));
            let unknown = if cause == Cause::Gil { "(unknown)" } else { "(timeout or unknown)" };
            let threads = holding_threads(&rows);
            let outside = match cause {
                Cause::Lock if !threads.is_empty() => format!("(end of {threads})"),
                _ => "(outside Python)".into(),
            };
            (*tally, held_at.texts([unknown, &outside]), threads, waited_at.texts(["(unknown)"; 2]))
        };
        let (id, heading, waiter) = match cause {
            Cause::Gil => ("gil", "Who held the GIL", "most delayed"),
            _ => ("locks", "Who held locks, and where they let go", "waiter"),
        };
        let shown: Vec<_> = groups.iter().take(limit).map(describe).collect();
        let mut table = GridBuilder::new(&shown);
        table.number("waited", 0, |(tally, ..)| duration(tally.time.into()));
        table.number("times", 2, |(tally, ..)| count(tally.count.into()));
        table.text("holder", 0, |(_, [name, _], ..)| name);
        table.text("at", 0, |(_, [_, place], ..)| place);
        table.text("on", 3, |(_, _, threads, _)| threads);
        table.text(waiter, 0, |(.., [name, _])| name);
        table.text("at", 1, |(.., [_, place])| place);
        let mut text = remainder(shown.len(), all_groups, "row");
        if let time @ 1.. = others.iter().map(|(_, tally)| u128::from(tally.time)).sum() {
            let what = match cause {
                Cause::Gil => "the GIL",
                _ if self.query.filter.packages.is_empty() => "locks, as idle workers do",
                _ => "locks",
            };
            text += &format!("other code waited {} for {what}\n", duration(time));
        }
        let subject = |([holder, waiter], _): &([Location; 2], _)| Subject {
            function: waiter.function(),
            holder: holder.function(),
            kind: Some(cause.into()),
            ..Subject::default()
        };
        let subjects = groups.iter().take(limit).map(subject).collect();
        Exhibit { id, heading, grid: table.grid, subjects, footnotes: text }
    }
}
