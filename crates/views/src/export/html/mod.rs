//! The HTML report: one offline file.
//!
//! The page gets finished rows for each partition, one thread under one tag. All that it computes is
//! the sum of the partitions that the reader has chosen.

mod book;
mod choices;
mod timeline;

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use yrs_model::format::open_slow;
use yrs_model::{CodeFilter, Function, FunctionKind, Measure, Profile, Result, Weight};

use super::json;
use super::palette::PARTS;
use crate::findings::{find, why_none};
use crate::table::findings::SOME_FILE;
use crate::table::markup::{Exhibit, exhibits, latency_of};
use crate::table::{Cell, overhead_note};
use crate::units::{duration, plural};
use choices::Choices;

const MOST_SLOW_BLOCKS: usize = 100;
const SCRIPT: &str = concat!(
    include_str!("page/words.js"),
    include_str!("page/sums.js"),
    include_str!("page/state.js"),
    include_str!("page/table.js"),
    include_str!("page/flame.js"),
    include_str!("page/timeline.js"),
    include_str!("page/columns.js"),
    include_str!("page/exhibits.js"),
    include_str!("page/report.js"),
);

pub fn write(raw: &Arc<Profile>, weight: Weight, is_raw: bool, out: &mut dyn Write) -> Result<()> {
    // With every `<` escaped, no name can end the script element or open a comment.
    let data = data(raw, weight, is_raw)?.to_string().replace('<', "\\u003c");
    let page = include_str!("page/report.html")
        .replace("/* style */", include_str!("page/report.css"))
        .replace("/* script */", SCRIPT);
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}

fn data(unmarked: &Arc<Profile>, weight: Weight, is_raw: bool) -> Result<Json> {
    weight.check(unmarked)?;
    let raw = &unmarked.clone().with_partial_in_names(&unmarked.partial_functions());
    let profile = &raw.for_reading(is_raw);
    let busy = &Arc::new(profile.less_idle());
    let latency = match raw.as_latency() {
        Err(error) if weight == Weight::Latency => return Err(error),
        made => made.ok().filter(|it| !it.partitions.is_empty()),
    };
    let mut notes = [profile.origin_caveats(), json::caveats(profile)].concat();
    notes.extend(overhead_note(profile));
    let choices = Choices::new(busy);
    let stack = book::data(profile, busy, &choices, &mut notes);
    let functions = &latency.as_ref().unwrap_or(profile).functions;
    let sources = profile.sources.iter().map(|((file, line), text)| {
        (format!("{line}:{file}"), json!(text.with_spaces_for_tabs().to_string()))
    });
    Ok(json!({
        "title": profile.title(),
        "sessions": profile.sessions.len(),
        "isPartial": !profile.partial_functions().is_empty() || profile.is_sampled(),
        "measure": weight.name(),
        "has": {
            "wall": profile.has(Measure::WallTotal),
            "namedClock": profile.is_wall_time_known(),
            "cpu": profile.has(Measure::CpuTotal),
            "calls": profile.has(Measure::Calls),
            "causes": profile.has(Measure::IoOwn),
        },
        "parts": PARTS.iter().map(|it| json!({"name": it.name, "label": it.label, "color": it.color})).collect::<Vec<_>>(),
        "choices": choices.titles(),
        "functions": functions.iter().map(function).collect::<Vec<_>>(),
        "whole": latency.as_ref().unwrap_or(profile).whole_functions(),
        "sources": sources.collect::<serde_json::Map<_, _>>(),
        "findings": findings(unmarked),
        "whyNoFindings": why_none(profile),
        "stack": stack,
        "latency": latency.as_ref().map(|it| book::data(it, it, &choices, &mut notes)),
        "exhibits": exhibits(profile, busy, raw).iter().map(exhibit).collect::<Vec<_>>(),
        "slowest": slowest(raw)?,
        "timeline": timeline::data(raw, &choices),
        "notes": notes,
    }))
}

fn function(function: &Function) -> Json {
    json!({
        "name": function.without_instance().title(),
        "place": function.location(),
        "instance": function.instance.as_ref().map(ToString::to_string),
        "file": function.file.to_string(),
        "module": function.module.to_string(),
        "isLibrary": function.is_library(),
        "isAwaiting": function.kind == FunctionKind::Awaiting,
    })
}

fn findings(profile: &Arc<Profile>) -> Vec<Json> {
    let id = |wanted: &Function| {
        profile.functions.iter().position(|it| it.without_instance() == *wanted)
    };
    let found = find(profile, &CodeFilter::default()).into_iter();
    found.map(|it| json!({"kind": it.kind.name(), "text": it.text, "command": it.command(SOME_FILE), "id": it.function.as_ref().and_then(id)})).collect()
}

fn exhibit(Exhibit { id, heading, grid, footnotes }: &Exhibit) -> Json {
    let rows = grid.rows.iter().map(|row| row.iter().map(Cell::whole).collect::<Vec<_>>());
    json!({
        "id": id,
        "heading": heading,
        "headings": grid.headings().collect::<Vec<_>>(),
        "rows": rows.collect::<Vec<_>>(),
        "footnotes": footnotes.lines().collect::<Vec<_>>(),
    })
}

fn slowest(profile: &Profile) -> Result<Json> {
    let (all, mut blocks) = (profile.slowest(), Vec::new());
    let began = profile.sessions.iter().map(|it| it.started_ns).min().unwrap_or(0);
    for (tag, slow) in all.iter().take(MOST_SLOW_BLOCKS) {
        let [took, after] =
            [slow.elapsed, slow.began_ns.saturating_sub(began)].map(|it| duration(it.into()));
        blocks.push(json!({"row": [tag.to_string(), took, after], "paths": exhibit(&latency_of(open_slow(profile, slow)?)?)}));
    }
    let more = (all.len() > blocks.len())
        .then(|| format!("... and {}", plural(all.len() - blocks.len(), "faster one")));
    Ok(json!({"blocks": blocks, "footnotes": Vec::from_iter(more)}))
}
