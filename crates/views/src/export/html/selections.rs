//! What the page cannot sum: the findings, tables and graphs of each choice of thread, tag and process.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value as Json, json};
use yrs_model::{CodeFilter, GroupKey, Profile, Result, TimeKind};

use super::choices::{Choice, Choices};
use super::evidence;
use super::functions::Functions;
use super::graph::{self, SlowRequests};
use crate::export::options::Options;
use crate::findings::{BreakdownRow, Finding, Kind, breakdown, find, is_service, why_none};
use crate::table::exhibit::{Exhibit, Subject};
use crate::table::{Cell, for_page};

/// Past this many, a narrower selection shows the tables of a wider one, and says so.
const MOST_SELECTIONS: usize = 1_500;
const SLOW_REQUESTS_IN_EACH: usize = 10;
/// Which of thread, tag and process are chosen. The selections that matter most come first.
const NARROWINGS: [[bool; 3]; 8] = [
    [false, false, false],
    [false, true, false],
    [false, false, true],
    [false, true, true],
    [true, false, false],
    [true, false, true],
    [true, true, false],
    [true, true, true],
];

/// The partitions of each choice that has any.
fn members(profile: &Profile, choices: &Choices) -> IndexMap<Choice, Vec<u32>> {
    let mut members = IndexMap::from([([None; 3], Vec::new())]);
    let of_partitions: Vec<_> = profile.partitions.iter().map(|it| choices.of(&it.0)).collect();
    for is_chosen in NARROWINGS {
        for (at, choice) in (0..).zip(&of_partitions) {
            if (0..3).all(|it| !is_chosen[it] || choice[it].is_some()) {
                let narrowed = std::array::from_fn(|it| choice[it].filter(|_| is_chosen[it]));
                members.entry(narrowed).or_default().push(at);
            }
        }
    }
    members
}

struct Selection {
    /// The widest choice that selects these partitions.
    choice: Choice,
    findings: Vec<Finding>,
    exhibits: Vec<Exhibit>,
    /// All but the findings, which refer to other selections.
    json: Json,
}

pub struct Builder<'a> {
    profile: &'a Arc<Profile>,
    choices: &'a Choices,
    options: &'a Options,
    functions: &'a mut Functions,
    slow: SlowRequests<'a>,
    is_service: bool,
}

impl<'a> Builder<'a> {
    pub fn new(
        profile: &'a Arc<Profile>,
        choices: &'a Choices,
        options: &'a Options,
        functions: &'a mut Functions,
    ) -> Self {
        Self {
            profile,
            choices,
            options,
            functions,
            slow: SlowRequests::new(profile),
            is_service: is_service(profile),
        }
    }

    pub fn build(mut self) -> Result<Json> {
        let (profile, subset) = (self.profile, self.profile.subsets());
        let profile_of = |partitions: &[u32]| match partitions.len() == profile.partitions.len() {
            true => Ok(profile.clone()),
            false => subset(partitions).map(Arc::new),
        };
        let (mut sets, mut indices, mut selections) =
            (IndexSet::new(), IndexMap::new(), Vec::new());
        for (choice, partitions) in members(profile, self.choices) {
            if !sets.contains(&partitions) && sets.len() < MOST_SELECTIONS {
                let is_tagged = |&at: &u32| profile.partitions[at as usize].0.tag.is_some();
                let tagged: Vec<_> = partitions.iter().copied().filter(is_tagged).collect();
                // A service's main thread only waits for its requests.
                let has_more = self.is_service && !tagged.is_empty() && tagged != partitions;
                let work = profile_of(&partitions)?;
                let waited_for = if has_more { profile_of(&tagged)? } else { work.clone() };
                selections.push(self.selection(choice, &work, &waited_for)?);
                sets.insert(partitions.clone());
            }
            indices.extend(sets.get_index_of(&partitions).map(|at| (choice, at)));
        }
        for at in 0..selections.len() {
            let of_choice = |choice| indices.get(&choice).map(|&at| &selections[at]);
            let own = &selections[at];
            selections[at].json["findings"] =
                own.findings.iter().map(|it| self.finding(it, own, of_choice)).collect();
        }
        let key = |choice: Choice| {
            choice.map(|it| it.map(|it| it.to_string()).unwrap_or_default()).join(",")
        };
        Ok(json!({
            "isService": self.is_service,
            "indices": indices.into_iter().map(|(choice, at)| (key(choice), json!(at))).collect::<Map<_, _>>(),
            "all": selections.into_iter().map(|it| it.json).collect::<Vec<_>>(),
            "slowRequests": self.slow.into_json(),
        }))
    }

    /// The breakdown and the latency graph are of `waited_for`, which is all of `work` or its requests.
    fn selection(
        &mut self,
        choice: Choice,
        work: &Arc<Profile>,
        waited_for: &Arc<Profile>,
    ) -> Result<Selection> {
        let everything = CodeFilter::default();
        let rows = breakdown(waited_for, &everything).unwrap_or_default();
        let mut exhibits = for_page::others(&work.for_reading(self.options.is_raw), work);
        exhibits.extend((!rows.is_empty()).then(|| for_page::breakdown(waited_for, &rows)));
        let is_of_tags = waited_for.partitions.iter().all(|it| it.0.tag.is_some());
        let (all_slow, mut slowest) = (work.slowest(), Vec::new());
        for (tag, slow) in all_slow.iter().take(SLOW_REQUESTS_IN_EACH) {
            slowest.extend(self.slow.index(tag, slow, self.functions)?);
        }
        let json = json!({
            "tag": choice[1],
            "whyNoFindings": why_none(work),
            "exhibits": exhibits.iter().map(|it| (it.id.into(), self.exhibit(it, work))).collect::<Map<_, _>>(),
            "shares": shares(&rows),
            "requests": waited_for.recorded_requests().map(|it| it as f64),
            "allRequests": waited_for.sample_size().map(|it| it.1 as f64),
            "latency": is_of_tags.then(|| graph::latency(waited_for, self.functions)),
            "slowest": slowest,
            "slowCount": all_slow.len(),
        });
        Ok(Selection { choice, findings: find(work, &everything), exhibits, json })
    }

    fn exhibit(&mut self, exhibit: &Exhibit, work: &Profile) -> Json {
        let Exhibit { grid, subjects, footnotes, .. } = exhibit;
        let row = |(cells, subject): (&Vec<Cell>, &Subject)| {
            let function = subject.holder.as_ref().or(subject.function.as_ref());
            json!({
                "cells": cells.iter().map(Cell::whole).collect::<Vec<_>>(),
                "id": function.map(|it| self.functions.id(it)),
                "choice": subject.group.as_ref().and_then(|it| self.choices.place_in(work, it)),
            })
        };
        let columns = grid.headings().zip(grid.drop_ranks());
        json!({
            "columns": columns.map(|((heading, is_numeric), rank)| json!([heading, is_numeric, rank])).collect::<Vec<_>>(),
            "rows": grid.rows.iter().zip(subjects).map(row).collect::<Vec<_>>(),
            "footnotes": footnotes.lines().collect::<Vec<_>>(),
        })
    }

    fn finding<'s>(
        &mut self,
        finding: &Finding,
        own: &'s Selection,
        of_choice: impl Fn(Choice) -> Option<&'s Selection>,
    ) -> Json {
        let [thread, _, process] = own.choice;
        let tag = finding
            .tag
            .clone()
            .and_then(|it| self.choices.place_in(self.profile, &GroupKey::Tag(Some(it))));
        let of_tag = tag.and_then(|_| of_choice([thread, tag, process]));
        let Selection { exhibits, json, .. } = of_tag.unwrap_or(own);
        let (part, rows) = evidence::place(finding, exhibits, !json["latency"].is_null());
        let inputs =
            self.options.inputs.as_ref().and_then(|it| self.choices.narrowed(it, own.choice));
        json!({
            "kind": finding.kind.name(),
            "text": finding.text,
            "command": inputs.map(|it| finding.command(&it)),
            "id": finding.function.as_ref().map(|it| self.functions.id(it)),
            "tag": of_tag.and(tag),
            "part": part,
            "rows": rows,
            "isOfLatency": matches!(finding.kind, Kind::Await | Kind::Sequential),
        })
    }
}

/// For the breakdown's bar: the kind and the share of each row that is wide enough to see, and then of the rest by kind.
fn shares(rows: &[BreakdownRow]) -> Vec<Json> {
    let (wide, narrow) = rows.split_at(rows.partition_point(|it| it.share >= 0.02));
    let rest = TimeKind::ALL.map(|kind| {
        (kind, narrow.iter().filter(|it| it.kind == kind).map(|it| it.share).sum::<f64>())
    });
    let wide = wide
        .iter()
        .enumerate()
        .map(|(at, it)| json!({"kind": it.kind.name(), "share": it.share, "row": at}));
    let rest = rest.into_iter().filter(|it| it.1 > 0.0);
    wide.chain(rest.map(|(kind, share)| json!({"kind": kind.name(), "share": share}))).collect()
}
