//! The tables of threads, tags and processes.

use std::sync::Arc;

use super::{
    ABSENT, Cell, Column, Grid, Share, Style, TIMES, causes, count, figure, notes, occasional,
    tags, with_remainder,
};
use crate::profile::groups::Grouping;
use crate::profile::query::{Query, View};
use crate::profile::sheet::Rows;
use crate::profile::{FOLDED_CONTEXT, Kinds, Measure, Profile};

pub fn text(
    profile: &Arc<Profile>,
    query: &Query,
    grouping: Grouping,
    limit: usize,
    style: Style,
) -> String {
    let sheet = query.groups(profile, grouping);
    let Rows::Groups(groups) = &sheet.rows else { return String::new() };
    let noun = ["thread", "thread name", "tag", "process"][grouping as usize];
    if groups.is_empty() && !profile.strands.is_empty() {
        return "pstats and ystat files do not tell threads, tags or processes apart\n".into();
    }
    if grouping == Grouping::Tag && tags::have_blocks(groups) {
        let table = tags::table(profile, &groups[..limit.min(groups.len())], style);
        return with_remainder(table, limit, groups.len(), noun)
            + &notes(vec!["cpu, the waits and await are means for one block".into()]);
    }
    let second = if grouping == Grouping::Thread { "id" } else { "threads" };
    let mut columns = vec![Column::text(noun), Column::number(second).optional(2)];
    let (shown, is_about_waits) =
        (groups.iter().take(limit).map(|it| &it.totals), matches!(query.view, View::Waits));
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
        let second = match group.span.context(profile).filter(|_| grouping == Grouping::Thread) {
            Some(context) if context.id == FOLDED_CONTEXT => ABSENT.into(),
            Some(context) => context.id.to_string(),
            None => count(profile.thread_count(group) as u128),
        };
        let measures = measures.iter().map(|(measure, _)| *measure).chain([Measure::Calls]);
        let figures = measures.map(|measure| figure(&group.totals, measure, profile.clock));
        let busiest =
            profile.busiest_function(group, &query.filter).map(|id| profile.function(id).title());
        let cells = [profile.group_title(&group.key), second].into_iter().chain(figures);
        cells.chain([busiest.unwrap_or_default()]).map(Cell::from).collect()
    });
    with_remainder(Grid { columns, rows: rows.collect() }.render(style), limit, groups.len(), noun)
}
