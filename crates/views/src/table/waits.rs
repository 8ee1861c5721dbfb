//! The parts of `yrs show --waits` that name the user's functions and lines.

use yrs_model::stats::waits::ranked;
use yrs_model::{
    Cause, CodeFilter, Conflict, Function, Measure, Participant, Profile, StackTrace, Tally,
};

use super::{
    Cell, Column, Grid, Share, Style, causes, count, duration, plural, value, with_remainder,
};
use crate::analysis::query::{Query, Sort};

const ROWS: usize = 10;
/// A holder with less than one part in so many of the largest one's time is left out by default.
const SLIGHT_FRACTION: u64 = 200;

pub struct Waits<'a> {
    profile: &'a Profile,
    query: &'a Query,
    style: Style,
    /// The user's own code, unless something else was asked for or there is none.
    filter: CodeFilter,
}

type Row<'a> = (&'a Conflict, Tally);

/// What a table tells participants apart by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Location<'a> {
    /// No wait has ended here: it was going on when the profile was read.
    Unfinished,
    Unknown,
    /// A thread with no Python frames.
    Outside,
    In(&'a Function, Option<u32>),
}

impl<'a> Location<'a> {
    fn of(participant: Option<&'a Participant>) -> Self {
        let at = |stack_trace: &'a StackTrace| Self::In(stack_trace.function(), stack_trace.line());
        participant.map_or(Self::Unknown, |participant| {
            participant.stack_trace.as_deref().map_or(Self::Outside, at)
        })
    }

    fn without_line(self) -> Self {
        if let Self::In(function, _) = self { Self::In(function, None) } else { self }
    }

    fn is_users(self) -> bool {
        matches!(self, Self::In(function, _) if !function.is_library())
    }

    /// Its name and where it is.
    fn cells(self, [unknown, outside]: [&str; 2]) -> [Cell; 2] {
        match self {
            Self::Unfinished => ["(still waiting)", ""].map(Cell::from),
            Self::Unknown => [unknown, ""].map(Cell::from),
            Self::Outside => [outside, ""].map(Cell::from),
            Self::In(function, line) => {
                let line = line.map_or(String::new(), |line| format!(":{line}"));
                [function.title(), format!("{}{line}", function.short_file())].map(Cell::from)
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

/// A thread lets go of the GIL on whatever line it happens to be, and delays whoever wants it.
fn group_of<'a>(row: &Row<'a>) -> [Location<'a>; 2] {
    match row.0.cause {
        Cause::Gil => [holder(row).without_line(), Location::Unknown],
        _ => [holder(row), waiter(row)],
    }
}

/// The key that has the most time.
fn main<'a, K: std::hash::Hash + Eq>(rows: &[Row<'a>], key: fn(&Row<'a>) -> K) -> Option<K> {
    ranked(rows.iter().map(|row| (key(row), row.1))).into_iter().next().map(|(key, _)| key)
}

fn holding_threads(rows: &[Row]) -> String {
    let names = rows
        .iter()
        .filter_map(|(it, tally)| Some((it.holder.as_ref()?.thread_name.as_ref()?, *tally)));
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
        let held = Cause::HELD.map(|cause| self.holders(cause));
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
        if self.query.sort == Some(Sort::Name) {
            rows.sort_by_cached_key(|(id, _)| profile.function(*id).title());
        }
        let shown = &rows[..rows.len().min(limit)];
        let mut measures =
            vec![(Measure::CpuOwn, "cpu", Share::Large), (Measure::WaitOwn, "wait", Share::Large)];
        measures.extend(causes(Measure::own, shown.iter().map(|(_, totals)| totals)));
        if measures.iter().all(|(measure, ..)| *measure != order) {
            measures.push((order, order.name(), Share::Large));
        }
        let numbers = measures.iter().map(|&(measure, title, share)| {
            let is_needed = share == Share::Large || measure == order;
            Column::number(title).optional(if is_needed { 0 } else { share as u8 })
        });
        let columns = [Column::text("function")].into_iter().chain(numbers);
        let cells = |(id, totals): &(_, _)| {
            let function = profile.function(*id).without_instance();
            let values = measures.iter().map(|(it, ..)| value(totals, *it, profile.clock));
            let cells = [function.title()].into_iter().chain(values).map(Cell::from);
            cells.chain([Cell::with_path(function.location(), String::new())]).collect()
        };
        let columns = columns.chain([Column::text("where").optional(3)]).collect();
        let table = Grid { columns, rows: shown.iter().map(cells).collect() }.render(self.style);
        let heading = self.style.heading("Who waited, with the library code that they call");
        match rows.is_empty() {
            true => String::new(),
            false => with_remainder(format!("{heading}\n{table}"), limit, rows.len(), "function"),
        }
    }

    fn holders(&self, cause: Cause) -> String {
        let (heading, grid, footnotes) = self.holders_grid(cause);
        match grid.rows.is_empty() {
            true => footnotes,
            false => {
                format!("{}\n{}{footnotes}", self.style.heading(heading), grid.render(self.style))
            }
        }
    }

    /// With its heading and its footnotes.
    pub fn holders_grid(&self, cause: Cause) -> (&'static str, Grid, String) {
        let (all, limit) = (self.profile.contention(Some(cause)), self.query.limit(ROWS));
        // A pool's idle workers wait on a lock too, and would hide the waits that matter.
        let matters = |(conflict, _): &Row| {
            let mut path =
                conflict.waiter.stack_trace.iter().flat_map(|stack_trace| stack_trace.path());
            let is_asked = cause == Cause::Lock || !self.query.filter.is_everything();
            !is_asked
                || conflict.waiter.stack_trace.is_none()
                || path.any(|it| it.is_python() && self.filter.allows(it))
        };
        let (rows, others): (Vec<Row>, Vec<Row>) =
            all.iter().map(|(conflict, tally)| (conflict, *tally)).partition(matters);
        let mut groups = ranked(rows.iter().map(|row| (group_of(row), row.1)));
        let all_groups = groups.len();
        if self.query.top.is_none() {
            let least = groups.first().map_or(0, |(_, tally)| tally.time / SLIGHT_FRACTION);
            groups.retain(|(_, tally)| tally.time >= least);
        }
        // A join or a future is longer than the waits of the work that it waits for, which say more.
        groups.sort_by_key(|([holder, _], _)| cause == Cause::Lock && !holder.is_users());
        let cells = |(group, tally): &(_, Tally)| {
            let rows: Vec<_> = rows.iter().copied().filter(|row| group_of(row) == *group).collect();
            let [held_at, waited_at] =
                [holder, waiter].map(|it| main(&rows, it).unwrap_or(Location::Unknown));
            let unknown = if cause == Cause::Gil { "(unknown)" } else { "(timeout or unknown)" };
            let threads = holding_threads(&rows);
            let outside = match cause {
                Cause::Lock if !threads.is_empty() => format!("(end of {threads})"),
                _ => "(outside Python)".into(),
            };
            let values = [duration(tally.time.into()), count(tally.count.into())].map(Cell::from);
            (values.into_iter())
                .chain(held_at.cells([unknown, &outside]))
                .chain([threads.into()])
                .chain(waited_at.cells(["(unknown)"; 2]))
                .collect()
        };
        let (heading, waiter) = match cause {
            Cause::Gil => ("Who held the GIL", "most delayed"),
            _ => ("Who held locks, and where they let go", "waiter"),
        };
        let columns = vec![
            Column::number("waited"),
            Column::number("times").optional(2),
            Column::text("holder"),
            Column::text("at"),
            Column::text("on").optional(3),
            Column::text(waiter),
            Column::text("at").optional(1),
        ];
        let table = Grid { columns, rows: groups.iter().take(limit).map(cells).collect() };
        let mut text = with_remainder(String::new(), table.rows.len(), all_groups, "row");
        if let time @ 1.. = others.iter().map(|(_, tally)| u128::from(tally.time)).sum() {
            let what = match cause {
                Cause::Gil => "the GIL",
                _ if self.query.filter.packages.is_empty() => "locks, as idle workers do",
                _ => "locks",
            };
            text += &format!("other code waited {} for {what}\n", duration(time));
        }
        (heading, table, text)
    }
}
