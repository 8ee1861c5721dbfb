//! The JSON output, which `yappi_rs/schema.json` describes. Times are seconds.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::{Map, Value as Json, json};
use yrs_model::format::open_slow;
use yrs_model::{
    Function, Grouping, Kinds, Measure, NONE, PackageRow, Partial, Participant, Profile, Result,
    Slow, StallRow, Tag, seconds,
};

use crate::analysis::diff::{Change, Diff, Subject};
use crate::analysis::operations;
use crate::analysis::query::{Query, View};
use crate::analysis::sheet::{Rows, Sheet, Value, participant_fields};
use crate::findings::{BreakdownRow, breakdown, find};
use crate::shell::Inputs;

pub const VERSION: u32 = 1;

/// An object written a list at a time, so that a million paths are never all in memory.
struct Document<'a>(&'a mut dyn Write);

impl<'a> Document<'a> {
    fn begin(out: &'a mut dyn Write, kind: &str, clock: &str) -> io::Result<Self> {
        write!(out, r#"{{"kind": "{kind}", "version": {VERSION}, "clock": "{clock}""#)?;
        Ok(Self(out))
    }

    fn list(&mut self, key: &str, items: impl IntoIterator<Item = Json>) -> io::Result<()> {
        write!(self.0, ",\n\"{key}\": [")?;
        for (index, item) in items.into_iter().enumerate() {
            write!(self.0, "{}\n{}", if index == 0 { "" } else { "," }, printable(&item))?;
        }
        write!(self.0, "]")
    }

    fn null(&mut self, key: &str) -> io::Result<()> {
        write!(self.0, ",\n\"{key}\": null")
    }

    fn sheet(&mut self, key: &str, sheet: &Sheet, limit: usize) -> io::Result<()> {
        self.list(key, objects(sheet).take(limit))
    }

    fn end(self) -> Result<()> {
        Ok(writeln!(self.0, "}}")?)
    }
}

fn integer(number: i128) -> Json {
    serde_json::Number::from_i128(number).map_or_else(|| json!(number as f64), Json::Number)
}

/// JSON may hold C1 controls as they are, but a terminal would act on them.
pub fn printable(value: &Json) -> String {
    let text = value.to_string();
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text }
}

fn value(value: Value) -> Json {
    match value {
        Value::Absent => Json::Null,
        Value::Bool(truth) => json!(truth),
        Value::Int(number) => integer(number),
        Value::Seconds(seconds) => json!(seconds),
        Value::Text(text) => json!(text.to_unicode()),
    }
}

pub(crate) fn tag(tag: &Tag) -> Json {
    value(tag.into())
}

fn participant(participant: &Participant) -> Json {
    let (thread_name, tag, path, lineno, function, module) = participant_fields(participant);
    json!({
        "thread_name": value(thread_name),
        "tag": value(tag),
        "path": path.into_iter().map(value).collect::<Vec<_>>(),
        "lineno": lineno,
        "function": value(function),
        "module": value(module),
    })
}

fn contention(profile: &Profile) -> impl Iterator<Item = Json> {
    profile.contention(None).into_iter().map(|(conflict, tally)| {
        json!({
            "cause": conflict.cause.name(),
            "time": seconds(tally.time.into()),
            "count": tally.count,
            "waiter": participant(&conflict.waiter),
            "holder": conflict.holder.as_ref().map(participant),
        })
    })
}

fn objects(sheet: &Sheet) -> impl Iterator<Item = Json> {
    let names = sheet.field_names();
    (0..sheet.len()).map(move |row| {
        let field = |name: &&str| (name.to_string(), value(sheet.field(row, name)));
        let mut object: Map<String, Json> = names.iter().map(field).collect();
        let index = |index: u32| json!((index != NONE).then_some(index));
        match &sheet.rows {
            Rows::Paths(nodes) => object.insert("parent".into(), index(nodes[row].parent)),
            Rows::Functions(rows) if rows[row].caller != NONE => {
                object.insert("caller".into(), index(rows[row].caller))
            }
            _ => None,
        };
        Json::Object(object)
    })
}

fn place(function: &Function) -> Json {
    json!({
        "name": function.name().to_unicode(),
        "module": function.file.to_unicode(),
        "lineno": function.line,
        "full_name": function.full_name().to_unicode(),
    })
}

fn stall(profile: &Profile, row: &StallRow, least: u128) -> Json {
    json!({
        "coroutine": place(profile.function(row.coroutine)),
        "function": place(profile.function(row.culprit)),
        "own_function": row.own.map(|id| place(profile.function(id))),
        "count": integer(row.stalls.lengths.count_from(least.try_into().unwrap_or(u64::MAX)) as i128),
        "longest": seconds(row.stalls.longest.into()),
    })
}

fn findings(profile: &Arc<Profile>, query: &Query) -> impl Iterator<Item = Json> {
    find(profile, &query.filter).into_iter().take(query.limit(usize::MAX)).map(|it| {
        let function = it.function.as_ref();
        json!({
            "kind": it.kind.name(),
            "function": function.map(|it| it.name().to_unicode().into_owned()),
            "seconds": it.gain / 1e9,
            "text": it.text,
            "module": function.map(|it| it.file.to_unicode()),
            "lineno": it.line,
            "command": it.command(&query.inputs.clone().unwrap_or_else(Inputs::some_file)),
        })
    })
}

fn breakdown_row(row: BreakdownRow) -> Json {
    let function = row.function.as_ref();
    json!({
        "kind": row.kind.name(),
        "seconds": row.time / 1e9,
        "overhead": row.overhead.map(|it| it / 1e9),
        "share": row.share,
        "function": function.map(|it| it.name().to_unicode().into_owned()),
        "module": function.map(|it| it.file.to_unicode()),
        "lineno": row.line,
        "operation": row.operation.as_ref().map(|it| it.qualname.to_unicode()),
        "holder": row.holder.as_ref().map(participant),
    })
}

fn list_operations(document: &mut Document, profile: &Profile, query: &Query) -> io::Result<()> {
    if !profile.has_operations() {
        return document.null("operations");
    }
    let object = |row| {
        operations::fields(profile, &row).into_iter().map(|(name, it)| (name, value(it))).collect()
    };
    document.list(
        "operations",
        query.operations(profile).into_iter().take(query.limit(usize::MAX)).map(object),
    )
}

fn package(profile: &Profile, row: &PackageRow) -> Json {
    let mut object = json!({"name": row.name, "functions": row.functions, "is_partial": row.totals.partial != Partial::Nothing});
    let measures = Measure::shown_on(Kinds::FUNCTIONS).filter(|&it| PackageRow::has(it));
    for name in measures.map(Measure::name) {
        object[name] =
            Value::of_measure(&row.totals, name, profile.clock).map_or(Json::Null, value);
    }
    object[Measure::WallTotal.name()] = json!(row.total.map(seconds));
    object
}

fn latency(sheet: &Sheet) -> impl Iterator<Item = Json> {
    sheet.nodes().iter().map(|node| {
        let mut object = place(sheet.profile.function(node.function));
        object["parent"] = json!((node.parent != NONE).then_some(node.parent));
        object["spawned"] = json!(node.is_spawned);
        object["latency_ttot"] = json!(seconds(node.totals[Measure::OnStack]));
        object["latency_tsub"] = json!(seconds(node.totals[Measure::WallOwn]));
        object
    })
}

pub(super) fn caveats(profile: &Profile) -> Vec<String> {
    [profile.gaps.describe(), profile.path_caveats(), profile.cause_caveats()].concat()
}

fn begin_profile<'a>(profile: &Profile, out: &'a mut dyn Write) -> io::Result<Document<'a>> {
    let mut document = Document::begin(out, "profile", profile.clock.name())?;
    let sessions = profile.sessions.iter().map(|session| {
        json!({
            "id": session.id.to_string(),
            "source": session.source.name(),
            "host": session.host.to_unicode(),
            "pid": session.pid,
            "argv": session.argv.iter().map(|word| word.to_unicode()).collect::<Vec<_>>(),
            "python_version": session.python.to_unicode(),
            "start_time": seconds(session.started_ns.into()),
        })
    });
    document.list("sessions", sessions)?;
    document.list("notes", caveats(profile).into_iter().map(Json::from))?;
    Ok(document)
}

fn summary(document: &mut Document, profile: &Arc<Profile>, query: &Query) -> Result<()> {
    let limit = query.limit(usize::MAX);
    document.list("findings", findings(profile, query))?;
    list_operations(document, profile, query)?;
    document.sheet("threads", &query.groups(profile, Grouping::Thread), limit)?;
    document.sheet("functions", &query.functions(profile)?, limit)?;
    document.sheet("instances", &query.instances(profile), limit)?;
    Ok(document.sheet("lines", &query.lines(profile), usize::MAX)?)
}

pub fn write_everything(profile: &Arc<Profile>, out: &mut dyn Write) -> Result<()> {
    let (mut document, query) = (begin_profile(profile, out)?, Query::default());
    summary(&mut document, profile, &query)?;
    document.sheet("tags", &query.groups(profile, Grouping::Tag), usize::MAX)?;
    let edges = Sheet::new(profile, Rows::Functions(profile.edge_rows()));
    document.sheet("edges", &edges, usize::MAX)?;
    document.list("contention", contention(profile))?;
    if profile.require_paths().is_ok() {
        document.sheet("paths", &query.tree(profile)?, usize::MAX)?;
        document
            .list("breakdown", breakdown(profile, &query.filter)?.into_iter().map(breakdown_row))?;
    }
    if let Ok(source) = profile.as_latency() {
        document.list("latency", latency(&query.tree(&source.into())?))?;
        document.list("stalls", profile.stalls().iter().map(|it| stall(profile, it, 0)))?;
    }
    document.end()
}

pub fn write_answer(profile: &Arc<Profile>, query: &Query, out: &mut dyn Write) -> Result<()> {
    let (mut document, limit) = (begin_profile(profile, out)?, query.limit(usize::MAX));
    let profile = &query.source(profile)?;
    match &query.view {
        View::Summary => summary(&mut document, profile, query)?,
        View::Findings => document.list("findings", findings(profile, query))?,
        View::Breakdown => {
            let rows = breakdown(profile, &query.filter)?.into_iter().take(limit);
            document.list("breakdown", rows.map(breakdown_row))?;
        }
        View::Functions | View::Blocking(_) => {
            document.sheet("functions", &query.functions(profile)?, limit)?;
            if let (Some(rows), View::Blocking(least)) = (query.stalls(profile), &query.view) {
                document
                    .list("stalls", rows.iter().take(limit).map(|it| stall(profile, it, *least)))?;
            }
        }
        View::Latency => document.list("latency", latency(&query.tree(profile)?).take(limit))?,
        View::Waits => {
            document.sheet("threads", &query.groups(profile, Grouping::Thread), limit)?;
            document.sheet("functions", &query.functions(profile)?, limit)?;
            document.list("contention", contention(profile).take(limit))?;
        }
        View::Slowest(most) => {
            let each = |(tag, slow): (&Tag, Slow)| {
                let own = Arc::new(open_slow(profile, &slow)?);
                Ok(json!({
                    "tag": value(tag.into()),
                    "elapsed": seconds(slow.elapsed.into()),
                    "start_time": seconds(slow.began_ns.into()),
                    "paths": objects(&query.tree(&own)?).take(limit).collect::<Vec<_>>(),
                    "latency": latency(&query.tree(&own.as_latency()?.into())?).take(limit).collect::<Vec<_>>(),
                }))
            };
            let rows = profile.slowest().into_iter().take(*most).map(each);
            document.list("slowest", rows.collect::<Result<Vec<_>>>()?)?;
        }
        View::Operations => list_operations(&mut document, profile, query)?,
        View::Instances => document.sheet("instances", &query.instances(profile), limit)?,
        View::Lines => document.sheet("lines", &query.lines(profile), usize::MAX)?,
        View::Packages => {
            let rows = query.packages(profile);
            document.list("packages", rows.iter().take(limit).map(|it| package(profile, it)))?;
        }
        View::Tree | View::Imports => document.sheet("paths", &query.tree(profile)?, limit)?,
        View::Groups(grouping) => {
            let key = ["threads", "thread_names", "tags", "processes"][*grouping as usize];
            document.sheet(key, &query.groups(profile, *grouping), limit)?;
        }
        View::Callers(name) | View::Callees(name) => {
            let found = query.neighbours(profile, name)?;
            let rows = found.iter().flat_map(|(subject, sheet)| {
                objects(sheet).take(limit).map(|mut row| {
                    if let Json::Object(row) = &mut row {
                        row.remove("caller");
                    }
                    row["of"] = json!(subject.full_name().to_unicode());
                    row
                })
            });
            let key = if let View::Callers(_) = query.view { "callers" } else { "callees" };
            document.list(key, rows)?;
        }
    }
    document.end()
}

fn change(diff: &Diff, change: &Change, subject: Subject) -> Json {
    let side = |pick: fn(i128, i128) -> i128| -> Map<String, Json> {
        let value = |measure: Measure| {
            let value =
                diff.values(change, measure).map(|(base, head)| pick(base as i128, head as i128));
            let json =
                |value| if measure.is_count() { integer(value) } else { json!(value as f64 / 1e9) };
            (measure.name().to_owned(), value.map_or(Json::Null, json))
        };
        subject.measures().into_iter().map(value).collect()
    };
    let (base, head, difference) =
        (side(|base, _| base), side(|_, head| head), side(|base, head| head - base));
    if let Some(tag) = &change.tag {
        return json!({"tag": value(tag.into()), "status": change.status(), "base": base, "head": head, "change": difference});
    }
    let function = &change.function;
    if subject == Subject::Operations {
        let [kind, text] = [&function.module, &function.qualname].map(|it| it.to_unicode());
        return json!({"kind": kind, "text": text, "status": change.status(), "base": base, "head": head, "change": difference});
    }
    json!({
        "name": function.name().to_unicode(),
        "qualname": function.qualname.to_unicode(),
        "module_name": function.module.to_unicode(),
        "module": function.file.to_unicode(),
        "lineno": change.line.as_ref().map_or(function.line, |(number, _)| *number),
        "instance": function.instance.as_ref().map(|label| label.to_unicode()),
        "source": change.line.as_ref().map(|(_, text)| text.to_unicode()),
        "status": change.status(),
        "base": base,
        "head": head,
        "change": difference,
    })
}

pub fn write_diff(diff: &Diff, limit: usize, out: &mut dyn Write) -> Result<()> {
    let mut document = Document::begin(out, "diff", diff.clock.name())?;
    let mut list = |key, changes: &[Change], subject| {
        document.list(key, changes.iter().take(limit).map(|it| change(diff, it, subject)))
    };
    list("functions", &diff.functions, Subject::Functions)?;
    list("instances", &diff.instances, Subject::Functions)?;
    list("lines", &diff.lines, Subject::Functions)?;
    list("operations", &diff.operations, Subject::Operations)?;
    list("tags", &diff.tags, Subject::Tags)?;
    document.end()
}
