//! cProfile's files: a marshalled `{function: (primitive calls, calls, own, total, callers)}`.
//! In `callers` the two counts come the other way round.

use std::io::Write;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::foreign::{ForeignProfile, Summary};
use super::marshal::{self, Writer};
use super::objects::{Object, ObjectId, Objects};
use crate::error::Result;
use crate::profile::Measure;
use crate::profile::totals::Totals;
use crate::profile::{Clock, Function, FunctionId, FunctionKind, Profile, Source};
use crate::text::Text;

const BUILTIN_FILE: &str = "~";
const BUILTIN_PREFIX: &str = "<built-in method ";

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let (objects, root) = marshal::parse(bytes)?;
    let mut profile = ForeignProfile::new(Source::Pstats, bytes);
    // By the name's object, so that one long name used often is still looked at once.
    let mut known: FxHashMap<(ObjectId, u32, ObjectId), FunctionId> = FxHashMap::default();
    let mut builtins: FxHashMap<ObjectId, Function> = FxHashMap::default();
    let mut function = |profile: &mut ForeignProfile, key: ObjectId| -> Result<FunctionId> {
        let [file, line, name] = objects.tuple(key)?;
        let (key, qualname) = ((file, objects.line(line)?, name), objects.text(name)?.clone());
        let file = objects.text(file)?.clone();
        Ok(*known.entry(key).or_insert_with(|| {
            profile.function(match file.as_bytes() == BUILTIN_FILE.as_bytes() {
                true => builtins.entry(name).or_insert_with(|| builtin(qualname)).clone(),
                false => Function { file, line: key.1, qualname, ..Function::default() },
            })
        }))
    };
    for &[key, entry] in objects.dict(root)? {
        let callee = function(&mut profile, key)?;
        let [primitive_calls, calls, own, total, callers] = objects.tuple(entry)?;
        profile.add_totals(callee, summary(&objects, [calls, primitive_calls, own, total])?)?;
        let callers = objects.dict(callers)?;
        profile.expect_edges(callers.len())?;
        for &[key, edge] in callers {
            // The pure-Python `profile` module has no times for edges, and we invent none.
            if let Object::Int(_) = objects.get(edge) {
                break;
            }
            let caller = function(&mut profile, key)?;
            profile.add_edge(caller, callee, summary(&objects, objects.tuple(edge)?)?)?;
        }
    }
    profile.finish()
}

fn summary(objects: &Objects, [calls, primitive, own, total]: [ObjectId; 4]) -> Result<Summary> {
    let (calls, primitive_calls) = (objects.count(calls)?, objects.count(primitive)?);
    Ok(Summary { calls, primitive_calls, own: objects.time(own)?, total: objects.time(total)? })
}

/// From `<built-in method time.sleep>` or `<method 'append' of 'list' objects>`.
fn builtin(listed: Text) -> Function {
    let dotted = listed.as_bytes().strip_prefix(BUILTIN_PREFIX.as_bytes());
    let Some(dotted) = dotted.and_then(|rest| rest.strip_suffix(b">")) else {
        return Function::builtin("builtins".into(), listed);
    };
    match dotted.iter().rposition(|&byte| byte == b'.') {
        Some(dot) => Function::builtin(Text::new(&dotted[..dot]), Text::new(&dotted[dot + 1..])),
        None => Function::builtin("builtins".into(), Text::new(dotted)),
    }
}

type Key = (Text, u32, Text);

fn key(function: &Function) -> Key {
    let name = function.name();
    match function.kind {
        FunctionKind::Builtin if name.starts_with("<") => (BUILTIN_FILE.into(), 0, name),
        FunctionKind::Builtin => {
            let listed =
                [BUILTIN_PREFIX.as_bytes(), function.full_name().as_bytes(), b">"].concat();
            (BUILTIN_FILE.into(), 0, Text::new(&listed))
        }
        _ => (function.file.clone(), function.line, name),
    }
}

/// Times are on the profile's own clock.
pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut entries: IndexMap<Key, (Totals, IndexMap<Key, Totals>)> = IndexMap::new();
    for row in profile.function_rows() {
        entries.entry(key(profile.function(row.function))).or_default().0.add(&row.totals);
    }
    for edge in profile.edge_rows() {
        let [caller, callee] = [edge.caller, edge.function].map(|id| key(profile.function(id)));
        // pstats expects every caller to have an entry.
        if let Some((_, callers)) =
            entries.contains_key(&caller).then(|| entries.get_mut(&callee)).flatten()
        {
            callers.entry(caller).or_default().add(&edge.totals);
        }
    }
    let clock = profile.single_clock()?;
    let mut out = Writer(out);
    out.begin_dict()?;
    for (key, (totals, callers)) in &entries {
        write_entry(
            &mut out,
            key,
            5,
            [totals.outermost_calls, totals[Measure::Calls]],
            totals,
            clock,
        )?;
        out.begin_dict()?;
        for (key, edge) in callers {
            write_entry(
                &mut out,
                key,
                4,
                [edge[Measure::Calls], edge.outermost_calls],
                edge,
                clock,
            )?;
        }
        out.end_dict()?;
    }
    Ok(out.end_dict()?)
}

fn write_entry(
    out: &mut Writer,
    (file, line, name): &Key,
    length: u8,
    counts: [u128; 2],
    totals: &Totals,
    clock: Clock,
) -> std::io::Result<()> {
    out.tuple(3)?;
    out.text(file)?;
    out.count((*line).into())?;
    out.text(name)?;
    out.tuple(length)?;
    counts.into_iter().try_for_each(|count| out.count(count))?;
    let seconds = |measure| totals.seconds(measure, clock).unwrap_or_default();
    out.float(seconds(Measure::Own))?;
    out.float(seconds(Measure::Total))
}
