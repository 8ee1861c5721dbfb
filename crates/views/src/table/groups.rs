//! The tables of threads, tags and processes.

use std::cmp::Reverse;
use std::sync::Arc;

use yrs_model::{FOLDED_CONTEXT, Function, Group, GroupKey, Grouping, Kinds, Measure, Profile};

use super::{
    ABSENT, Cell, Column, Grid, Share, Style, TIMES, causes, count, duration, notes, occasional,
    tags, value, with_remainder,
};
use crate::analysis::query::{Query, Sort, View};
use crate::analysis::sheet::Rows;

const NOUNS: [&str; 4] = ["thread", "thread name", "tag", "process"];
/// A group that is busy for less than one part in so many of its time has nothing worth naming.
const LEAST_BUSY_PART: u128 = 50;

pub struct Groups<'a> {
    pub whole: &'a Arc<Profile>,
    /// The same, less any idle waiting that is to be set apart.
    pub busy: &'a Arc<Profile>,
    pub query: &'a Query,
    pub grouping: Grouping,
}

impl Groups<'_> {
    pub fn rows(&self) -> Vec<Group> {
        let Rows::Groups(mut groups) = self.query.groups(self.busy, self.grouping).rows else {
            return Vec::new();
        };
        if self.query.sort == Some(Sort::Largest(Measure::WallTotal)) {
            groups.sort_by_cached_key(|it| Reverse(it.totals[Measure::OnStack] + self.idle(it)));
        }
        groups
    }

    pub fn idle(&self, group: &Group) -> u128 {
        self.whole.idle_time(self.busy, group.partitions.iter().copied())
    }

    pub fn text(&self, limit: usize, style: Style) -> String {
        let (noun, groups) = (NOUNS[self.grouping as usize], self.rows());
        if groups.is_empty() && !self.whole.partitions.is_empty() {
            return "pstats and ystat files do not tell threads, tags or processes apart\n".into();
        }
        let shown = &groups[..limit.min(groups.len())];
        let (grid, said) = match self.grouping == Grouping::Tag && tags::have_blocks(&groups) {
            true => (tags::grid(self.whole, shown), vec![tags::NOTE.into()]),
            false => (self.grid(shown), Vec::new()),
        };
        with_remainder(grid.render(style), limit, groups.len(), noun) + &notes(said)
    }

    pub fn grid(&self, groups: &[Group]) -> Grid {
        let (profile, grouping) = (self.busy, self.grouping);
        let (totals, is_about_waits) =
            (groups.iter().map(|it| &it.totals), matches!(self.query.view, View::Waits));
        let second = if grouping == Grouping::Thread { "id" } else { "threads" };
        let mut columns =
            vec![Column::text(NOUNS[grouping as usize]), Column::number(second).optional(2)];
        columns.extend(TIMES.map(|(_, heading)| Column::number(heading)));
        let has_idle = groups.iter().any(|it| self.idle(it) > 0);
        columns.extend(has_idle.then(|| Column::number("idle")));
        let mut measures = Vec::new();
        for (measure, heading) in occasional(Kinds::THREADS, totals.clone()) {
            measures.push(measure);
            columns.push(Column::number(heading));
        }
        for (cause, heading, share) in causes(Measure::inclusive, totals) {
            if share != Share::Slight || is_about_waits {
                measures.push(cause);
                columns.push(Column::number(heading).optional(share as u8 + 1));
            }
        }
        if !is_about_waits {
            columns.extend([
                Column::number("calls").optional(4),
                Column::text("most time in").optional(1),
            ]);
        }
        if grouping == Grouping::Process {
            columns.extend([Column::text("name").optional(1), Column::text("command").optional(3)]);
        }
        let cells = |group: &Group| {
            let second = match group.span.context(profile).filter(|_| grouping == Grouping::Thread)
            {
                Some(context) if context.id == FOLDED_CONTEXT => ABSENT.into(),
                Some(context) => context.id.to_string(),
                None => count(profile.thread_count(group) as u128),
            };
            let (idle, mut with_idle) = (self.idle(group), group.totals);
            with_idle[Measure::OnStack] += idle;
            let of = |measure| value(&group.totals, measure, profile.clock);
            let mut cells = vec![profile.group_title(&group.key), second];
            cells.extend([
                value(&with_idle, Measure::WallTotal, profile.clock),
                of(Measure::CpuTotal),
                of(Measure::WaitTotal),
            ]);
            cells.extend(has_idle.then(|| duration(idle)));
            cells.extend(measures.iter().map(|&it| of(it)));
            if !is_about_waits {
                cells.extend([of(Measure::Calls), self.busiest(group, idle)]);
            }
            let mut cells: Vec<_> = cells.into_iter().map(Cell::from).collect();
            if let GroupKey::Process(index) = group.key {
                let session = profile.session(index);
                cells.extend([
                    session.program().to_string().into(),
                    Cell::with_path(session.command().to_string(), String::new()),
                ]);
            }
            cells
        };
        Grid { columns, rows: groups.iter().map(cells).collect() }
    }

    pub fn busiest(&self, group: &Group, idle: u128) -> String {
        let title = |it: &Function| if it.is_importer() { it.package_title() } else { it.title() };
        match self.busy.busiest_function(group, &self.query.filter) {
            _ if group.totals[Measure::OnStack] * LEAST_BUSY_PART < idle => "(idle)".into(),
            found => found.map(|id| title(self.busy.function(id))).unwrap_or_default(),
        }
    }
}
