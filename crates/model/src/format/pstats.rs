//! cProfile's files: a marshalled `{function: (primitive calls, calls, own, total, callers)}`.
//! In `callers` the two counts come the other way round. Other profilers write dialects of it.

use std::io::Write;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::foreign::{ForeignProfile, Summary};
use super::marshal::{self, Writer};
use super::objects::{Object, ObjectId, Objects};
use crate::{
    Clock, Function, FunctionId, FunctionKind, Measure, NONE, Profile, Result, Source, Text, Totals,
};

const BUILTIN_FILE: &str = "~";
const BUILTIN_PREFIX: &str = "<built-in method ";

/// How a file differs from cProfile's.
#[derive(Default)]
struct Dialect {
    /// yappi writes the total count before the primitive one. Only a recursive function shows that or is
    /// affected.
    swaps_counts: bool,
    /// The counts of Python's sampling profiler are of samples, and pyinstrument's are negative.
    lacks_counts: bool,
    /// The sampling profiler and the `profile` module give an edge one number.
    lacks_edge_times: bool,
    /// No file names its clock. cProfile, known by the row for its own `disable`, and pyinstrument use wall
    /// time. yappi and the `profile` module use CPU time by default.
    has_wall_time: bool,
}

impl Dialect {
    fn of(objects: &Objects, entries: &[[ObjectId; 2]]) -> Result<Self> {
        let mut dialect = Self::default();
        for &[key, entry] in entries {
            if is_sampling_mark(objects, key) {
                (dialect.lacks_counts, dialect.lacks_edge_times) = (true, true);
                continue;
            }
            dialect.has_wall_time |= is_cprofiles_own(objects, key);
            let [first, second, .., callers] = objects.tuple::<5>(entry)?;
            match (objects.get(first), objects.get(second)) {
                (Object::Int(..0), _) | (_, Object::Int(..0)) => {
                    (dialect.lacks_counts, dialect.has_wall_time) = (true, true)
                }
                _ => dialect.swaps_counts |= objects.count(first)? > objects.count(second)?,
            }
            let edge = objects.dict(callers)?.first().map(|&[_, edge]| objects.get(edge));
            dialect.lacks_edge_times |= matches!(edge, Some(Object::Int(_)));
        }
        Ok(dialect)
    }
}

fn is_sampling_mark(objects: &Objects, key: ObjectId) -> bool {
    let name = objects.tuple(key).and_then(|[name]| objects.text(name));
    name.is_ok_and(|name| name.as_bytes() == b"__sampled__")
}

fn is_cprofiles_own(objects: &Objects, key: ObjectId) -> bool {
    let name = objects.tuple(key).and_then(|[_, _, name]| objects.text(name));
    name.is_ok_and(|name| name.as_bytes() == b"<method 'disable' of '_lsprof.Profiler' objects>")
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let (objects, root) = marshal::parse(bytes)?;
    let dialect = Dialect::of(&objects, objects.dict(root)?)?;
    let mut profile = ForeignProfile::new(Source::Pstats, bytes);
    if dialect.lacks_counts {
        profile.session.measures = Some(Source::Pstats.first_measures().without(Measure::Calls));
    }
    profile.session.lacks_edge_times = dialect.lacks_edge_times;
    profile.session.has_unnamed_clock = !dialect.has_wall_time;
    // An absent count is stored as 1, so that a row with no time is still a row.
    let count = |id| if dialect.lacks_counts { Ok(1) } else { objects.count(id) };
    let summary = |[calls, primitive, own, total]: [ObjectId; 4]| -> Result<Summary> {
        let (calls, primitive_calls) = (count(calls)?, count(primitive)?);
        Ok(Summary { calls, primitive_calls, own: objects.time(own)?, total: objects.time(total)? })
    };
    // Keyed by object id, so that a long name that is used often is hashed only once.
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
        if is_sampling_mark(&objects, key) {
            continue;
        }
        let callee = function(&mut profile, key)?;
        let [first, second, own, total, callers] = objects.tuple(entry)?;
        let [calls, primitive] =
            if dialect.swaps_counts { [first, second] } else { [second, first] };
        profile.add(NONE, callee, summary([calls, primitive, own, total])?)?;
        let callers = objects.dict(callers)?;
        profile.expect_edges(callers.len())?;
        for &[key, edge] in callers {
            let caller = function(&mut profile, key)?;
            let edge = match objects.get(edge) {
                Object::Int(_) => {
                    Summary { calls: count(edge)?, primitive_calls: 0, own: 0, total: 0 }
                }
                _ => summary(objects.tuple(edge)?)?,
            };
            profile.add(caller, callee, edge)?;
        }
    }
    profile.finish()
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
        if entries.contains_key(&caller)
            && let Some((_, callers)) = entries.get_mut(&callee)
        {
            callers.entry(caller).or_default().add(&edge.totals);
        }
    }
    let clock = profile.single_clock()?;
    let mut out = Writer(out);
    out.begin_dict()?;
    for (key, (totals, callers)) in &entries {
        let counts = [Measure::OutermostCalls, Measure::Calls];
        write_key(&mut out, key)?;
        out.tuple(5)?;
        write_values(&mut out, counts, totals, clock)?;
        out.begin_dict()?;
        for (key, edge) in callers {
            write_key(&mut out, key)?;
            if edge.get(Measure::Total, clock).is_none() {
                out.count(edge.get(Measure::Calls, clock))?;
                continue;
            }
            out.tuple(4)?;
            write_values(&mut out, [counts[1], counts[0]], edge, clock)?;
        }
        out.end_dict()?;
    }
    Ok(out.end_dict()?)
}

fn write_key(out: &mut Writer, (file, line, name): &Key) -> std::io::Result<()> {
    out.tuple(3)?;
    out.text(file)?;
    out.count(Some((*line).into()))?;
    out.text(name)
}

fn write_values(out: &mut Writer, counts: [Measure; 2], row: &Totals, clock: Clock) -> Result<()> {
    for count in counts {
        out.count(row.get(count, clock))?;
    }
    for time in [Measure::Own, Measure::Total] {
        out.float(row.seconds(time, clock).unwrap_or_default())?;
    }
    Ok(())
}
