//! yappi's files: a pickled `(YFuncStats, clock type)`, whose rows are keyed by position.

use super::foreign::{ForeignProfile, Summary};
use super::objects::{Object, ObjectId, Objects};
use super::pickle;
use crate::{Error, Function, NONE, Profile, Result, Source};

/// No object of yappi's has more fields.
const MOST_FIELDS: usize = 64;

/// The keys under which a row has its name, module, line, builtin flag, calls, primitive calls, total and own
/// time.
type Positions = [i64; 8];
const FUNCTION: Positions = [0, 1, 2, 5, 3, 4, 6, 7];
const CHILD: Positions = [10, 8, 9, 6, 1, 2, 3, 4];
const CHILDREN: i64 = 9;

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let (objects, root) = pickle::parse(bytes)?;
    let [stats, clock] = objects.tuple(root).map_err(|_| not_from_yappi())?;
    let source = match objects.text(clock).map(|clock| clock.as_bytes()) {
        Ok(b"wall") => Source::YstatWall,
        Ok(b"cpu") => Source::YstatCpu,
        _ if rows(&objects, stats)?.is_empty() => Source::YstatCpu,
        _ => return Err(not_from_yappi()),
    };
    let mut profile = ForeignProfile::new(source, bytes);
    for &row in rows(&objects, stats)? {
        let (function, summary) = read_row(&objects, row, FUNCTION)?;
        let caller = profile.function(function);
        profile.add(NONE, caller, summary)?;
        let children = rows(&objects, at_position(&objects, row, CHILDREN)?)?;
        profile.expect_edges(children.len())?;
        for &child in children {
            let (function, summary) = read_row(&objects, child, CHILD)?;
            let callee = profile.function(function);
            profile.add(caller, callee, summary)?;
        }
    }
    profile.finish()
}

fn not_from_yappi() -> Error {
    Error::Format("not a profile: a pickle, but not one of yappi's function stats".into())
}

fn field(objects: &Objects, owner: ObjectId, is_key: impl Fn(&Object) -> bool) -> Result<ObjectId> {
    let mut fields = objects.dict(owner).map_err(|_| not_from_yappi())?.iter().take(MOST_FIELDS);
    let [_, value] =
        fields.find(|[key, _]| is_key(objects.get(*key))).ok_or_else(not_from_yappi)?;
    Ok(*value)
}

fn at_position(objects: &Objects, row: ObjectId, position: i64) -> Result<ObjectId> {
    field(objects, row, |key| matches!(key, Object::Int(found) if *found == position))
}

fn rows(objects: &Objects, collection: ObjectId) -> Result<&[ObjectId]> {
    let is_list = |key: &Object| matches!(key, Object::Text(key) if key.as_bytes() == b"_as_list");
    objects.sequence(field(objects, collection, is_list)?)
}

fn read_row(objects: &Objects, row: ObjectId, positions: Positions) -> Result<(Function, Summary)> {
    let [name, file, line, builtin, calls, primitive, total, own] =
        positions.map(|position| at_position(objects, row, position));
    let (qualname, file) = (objects.text(name?)?.clone(), objects.text(file?)?.clone());
    let function = match objects.count(builtin?)? {
        0 => Function { file, line: objects.line(line?)?, qualname, ..Function::default() },
        _ => Function::builtin(file, qualname),
    };
    let (calls, primitive_calls) = (objects.count(calls?)?, objects.count(primitive?)?);
    let (own, total) = (objects.time(own?)?, objects.time(total?)?);
    Ok((function, Summary { calls, primitive_calls, own, total }))
}
