//! The tables of threads, tags and processes.

use std::cmp::Reverse;
use std::sync::Arc;

use yrs_model::{ContextKind, Function, Group, GroupKey, Grouping, Kinds, Measure, Profile};

use super::{
    ABSENT, Cell, Grid, GridBuilder, Share, Style, at_most, causes, count, duration, occasional,
    remainder, tags, value,
};
use crate::analysis::query::{Query, Sort, View};

const NOUNS: [&str; 4] = ["thread", "thread name", "tag", "process"];
/// A group whose busy time is under 1/N of its idle time shows "(idle)" in place of a function.
const LEAST_BUSY_PART: u128 = 50;

pub struct Groups<'a> {
    pub whole: &'a Arc<Profile>,
    /// `whole`, less any idle waiting that gets a column of its own.
    pub busy: &'a Arc<Profile>,
    pub query: &'a Query,
    pub grouping: Grouping,
}

impl Groups<'_> {
    pub fn rows(&self) -> Vec<Group> {
        let mut groups = self.query.group_rows(self.busy, self.grouping);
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
        let shown = at_most(&groups, limit);
        let grid = match self.grouping == Grouping::Tag && tags::have_blocks(&groups) {
            true => tags::grid(self.whole, shown),
            false => self.grid(shown),
        };
        grid.render(style) + &remainder(limit, groups.len(), noun)
    }

    pub fn grid(&self, groups: &[Group]) -> Grid {
        let (profile, grouping) = (self.busy, self.grouping);
        let totals = groups.iter().map(|it| &it.totals);
        let is_about_waits = matches!(self.query.view, View::Waits);
        let of = |measure| move |group: &Group| value(&group.totals, measure, profile.clock);
        let mut table = GridBuilder::new(groups);
        table.text(NOUNS[grouping as usize], 0, |it| profile.group_title(&it.key));
        table.number(if grouping == Grouping::Thread { "id" } else { "threads" }, 2, |group| {
            match group.span.context(profile).filter(|_| grouping == Grouping::Thread) {
                Some(context) if context.kind == ContextKind::Folded => ABSENT.into(),
                Some(context) => context.id.to_string(),
                None => count(profile.thread_count(group) as u128),
            }
        });
        table.number("wall", 0, |group| {
            let mut with_idle = group.totals;
            with_idle[Measure::OnStack] += self.idle(group);
            value(&with_idle, Measure::WallTotal, profile.clock)
        });
        table.number("cpu", 0, of(Measure::CpuTotal));
        table.number("wait", 0, of(Measure::WaitTotal));
        if groups.iter().any(|it| self.idle(it) > 0) {
            table.number("idle", 0, |it| duration(self.idle(it)));
        }
        for (measure, heading) in occasional(Kinds::THREADS, totals.clone()) {
            table.number(heading, 0, of(measure));
        }
        for (cause, heading, share) in causes(Measure::inclusive, totals) {
            if share != Share::Slight || is_about_waits {
                table.number(heading, share as u8 + 1, of(cause));
            }
        }
        if !is_about_waits {
            table.number("calls", 4, of(Measure::Calls));
            table.text("most time in", 1, |it| self.busiest(it));
        }
        if grouping == Grouping::Process {
            let session = |group: &Group| match group.key {
                GroupKey::Process(index) => profile.session(index),
                _ => unreachable!("the rows are grouped by process"),
            };
            table.text("name", 1, |it| session(it).program().to_string());
            table.text("command", 3, |it| Cell::path(session(it).command().to_string()));
        }
        table.grid
    }

    pub fn busiest(&self, group: &Group) -> String {
        let title = |it: &Function| if it.is_importer() { it.package_title() } else { it.title() };
        match self.busy.busiest_function(group, &self.query.filter) {
            _ if group.totals[Measure::OnStack] * LEAST_BUSY_PART < self.idle(group) => {
                "(idle)".into()
            }
            found => found.map(|id| title(self.busy.function(id))).unwrap_or_default(),
        }
    }
}
