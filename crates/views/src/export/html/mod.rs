//! The HTML report: one offline file.
//!
//! The page gets finished rows for each partition, one thread under one tag, and sums those that the reader has
//! chosen. What cannot be summed, such as findings, it gets for each selection.

mod choices;
mod dataset;
mod evidence;
mod functions;
mod graph;
mod selections;
mod timeline;

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use yrs_model::{GroupKey, Measure, Profile, Result, Weight};

use super::json;
use super::options::Options;
use super::palette::PARTS;
use crate::table::overhead_note;
use choices::Choices;
use functions::Functions;

/// The files share one scope, and each uses only those before it as it loads.
const SCRIPT: &str = concat!(
    include_str!("page/words.js"),
    include_str!("page/search.js"),
    include_str!("page/tree.js"),
    include_str!("page/sums.js"),
    include_str!("page/state.js"),
    include_str!("page/selection.js"),
    include_str!("page/readout.js"),
    include_str!("page/table.js"),
    include_str!("page/flame.js"),
    include_str!("page/latency.js"),
    include_str!("page/columns.js"),
    include_str!("page/exhibits.js"),
    include_str!("page/breakdown.js"),
    include_str!("page/requests.js"),
    include_str!("page/threads.js"),
    include_str!("page/paths.js"),
    include_str!("page/functions.js"),
    include_str!("page/axis.js"),
    include_str!("page/lanes.js"),
    include_str!("page/timeline.js"),
    include_str!("page/findings.js"),
    include_str!("page/controls.js"),
    include_str!("page/report.js"),
);

pub fn write(raw: &Arc<Profile>, options: &Options, out: &mut dyn Write) -> Result<()> {
    // With every `<` escaped, no name can end the script element or open a comment.
    let data = data(raw, options)?.to_string().replace('<', "\\u003c");
    let page = include_str!("page/report.html")
        .replace("/* style */", include_str!("page/report.css"))
        .replace("/* script */", SCRIPT);
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}

fn data(unmarked: &Arc<Profile>, options: &Options) -> Result<Json> {
    let Options { weight, is_raw, .. } = *options;
    weight.check(unmarked)?;
    let raw = &unmarked.clone().with_partial_in_names(&unmarked.partial_functions());
    let profile = &raw.for_reading(is_raw);
    let busy = &Arc::new(profile.less_idle());
    let latency = match raw.as_latency() {
        Err(error) if weight == Weight::Latency => return Err(error),
        made => made.ok().filter(|it| !it.partitions.is_empty()),
    };
    let mut notes = [profile.origin_caveats(), json::caveats(profile)].concat();
    let choices = Choices::new(busy);
    let stack = dataset::data(profile, busy, &choices, &mut notes);
    let with_markers = latency.as_ref().unwrap_or(profile);
    let mut functions = Functions::new(&unmarked.functions, with_markers.functions.clone());
    let selections =
        selections::Builder::new(unmarked, &choices, options, &mut functions).build()?;
    let sources = profile.sources.iter().map(|((file, line), text)| {
        (format!("{line}:{file}"), json!(text.with_spaces_for_tabs().to_string()))
    });
    Ok(json!({
        "title": profile.title(),
        "processCount": profile.process_count(),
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
        "untagged": choices.place(&GroupKey::Tag(None)),
        "functions": functions.to_json(&with_markers.whole_functions()),
        "sources": sources.collect::<serde_json::Map<_, _>>(),
        "selections": selections,
        "stack": stack,
        "latency": latency.as_ref().map(|it| dataset::data(it, it, &choices, &mut notes)),
        "timeline": timeline::data(raw, &choices),
        "notes": notes,
        "overheadNote": overhead_note(profile),
    }))
}
