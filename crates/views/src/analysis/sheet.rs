//! Rows whose fields are read by name. Python's row objects, the tables and the JSON all go
//! through here, so a field means the same in each.

use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use yrs_model::{
    Clock, Function, FunctionId, FunctionKind, Group, Kinds, LineRow, Measure, NONE, Partial,
    Participant, Profile, Result, Row, Selection, Span, Tag, Text, Totals, TreeNode,
};

use crate::usage;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The profile lacks the field, or the row sums records that differ in it.
    Absent,
    Bool(bool),
    Int(i128),
    Seconds(f64),
    Text(Text),
}

impl Value {
    pub fn of_measure(totals: &Totals, name: &str, clock: Clock) -> Option<Self> {
        Some(match Measure::named(name)? {
            count if count.is_count() => Self::Int(totals.get(count, clock)? as i128),
            time => Self::Seconds(totals.seconds(time, clock)?),
        })
    }
}

impl From<&Tag> for Value {
    fn from(tag: &Tag) -> Self {
        match tag {
            Tag::Int(number) => Self::Int(*number),
            Tag::Text(text) => Self::Text(text.clone()),
        }
    }
}

/// A participant's thread name, tag, call path, line, function and file.
pub type ParticipantFields<V = Value> = (V, V, Vec<V>, Option<u32>, V, V);

pub fn participant_fields(participant: &Participant) -> ParticipantFields {
    let stack_trace = participant.stack_trace.as_deref();
    let text = |it: Option<Text>| it.map_or(Value::Absent, Value::Text);
    (
        text(participant.thread_name.clone()),
        participant.tag.as_ref().map_or(Value::Absent, Value::from),
        stack_trace.iter().flat_map(|it| it.path()).map(|it| Value::Text(it.name())).collect(),
        stack_trace.and_then(|it| it.line()),
        text(stack_trace.map(|it| it.function().name())),
        text(stack_trace.map(|it| it.function().file.clone())),
    )
}

#[derive(Clone)]
pub enum Rows {
    /// Whole functions, or the edges to them.
    Functions(Vec<Row>),
    Instances(Vec<Row>),
    Groups(Vec<Group>),
    Lines(Vec<LineRow>),
    Paths(Vec<TreeNode>),
}

const FUNCTION_FIELDS: [&str; 10] = [
    "name",
    "module",
    "lineno",
    "builtin",
    "index",
    "full_name",
    "qualname",
    "module_name",
    "instance",
    "is_partial",
];
const OWNER_FIELDS: [&str; 4] = ["ctx_id", "ctx_name", "tag", "session_id"];
const GROUP_FIELDS: [&str; 11] = [
    "label",
    "name",
    "thread_name",
    "id",
    "tid",
    "native_id",
    "pid",
    "host",
    "session_id",
    "tag",
    "is_partial",
];
const LINE_FIELDS: [&str; 6] = ["name", "module", "full_name", "lineno", "source", "nhits"];

const PATH_FIELDS: [&str; 7] =
    ["name", "module", "lineno", "full_name", "instance", "spawned", "is_partial"];

pub fn edges_by_caller(profile: &Profile) -> FxHashMap<FunctionId, Vec<Row>> {
    let mut by_caller: FxHashMap<FunctionId, Vec<Row>> = FxHashMap::default();
    for edge in profile.edge_rows() {
        by_caller.entry(edge.caller).or_default().push(edge);
    }
    by_caller
}

pub struct Sheet {
    pub profile: Arc<Profile>,
    pub rows: Rows,
    callees: Arc<OnceLock<FxHashMap<FunctionId, Vec<Row>>>>,
    /// Caches the profile with directories stripped from file names, since every row may ask for it.
    stripped: Arc<OnceLock<Arc<Profile>>>,
}

impl Sheet {
    pub fn new(profile: &Arc<Profile>, rows: Rows) -> Self {
        Self { profile: profile.clone(), rows, callees: Arc::default(), stripped: Arc::default() }
    }

    pub fn len(&self) -> usize {
        match &self.rows {
            Rows::Functions(rows) | Rows::Instances(rows) => rows.len(),
            Rows::Groups(rows) => rows.len(),
            Rows::Lines(rows) => rows.len(),
            Rows::Paths(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The nodes of a sheet of call paths. Other sheets have none.
    pub fn nodes(&self) -> &[TreeNode] {
        if let Rows::Paths(nodes) = &self.rows { nodes } else { &[] }
    }

    pub fn is_of_tags(&self) -> bool {
        matches!(&self.rows, Rows::Groups(rows) if rows.iter().any(|it| it.totals.is_tag))
    }

    pub fn field_names(&self) -> Vec<&'static str> {
        let (before, kind, after): (&[_], _, &[_]) = match self.rows {
            Rows::Functions(_) | Rows::Instances(_) => {
                (&FUNCTION_FIELDS, Kinds::FUNCTIONS, &OWNER_FIELDS)
            }
            _ if self.is_of_tags() => (&GROUP_FIELDS, Kinds::TAGS, &[]),
            Rows::Groups(_) => (&GROUP_FIELDS, Kinds::THREADS, &[]),
            Rows::Lines(_) => (&LINE_FIELDS, Kinds::LINES, &OWNER_FIELDS),
            Rows::Paths(_) => (&PATH_FIELDS, Kinds::PATHS, &[]),
        };
        let measures = Measure::shown_on(kind).map(Measure::name);
        before.iter().copied().chain(measures).chain(after.iter().copied()).collect()
    }

    pub fn function(&self, row: usize) -> Option<Function> {
        let function = self.profile.function(self.function_id(row)?);
        let is_whole = matches!(self.rows, Rows::Functions(_));
        Some(if is_whole { function.without_instance() } else { function.clone() })
    }

    fn function_id(&self, row: usize) -> Option<FunctionId> {
        match &self.rows {
            Rows::Functions(rows) | Rows::Instances(rows) => Some(rows[row].function),
            Rows::Lines(rows) => Some(rows[row].function),
            Rows::Paths(rows) => Some(rows[row].function),
            Rows::Groups(_) => None,
        }
    }

    pub fn totals(&self, row: usize) -> &Totals {
        match &self.rows {
            Rows::Functions(rows) | Rows::Instances(rows) => &rows[row].totals,
            Rows::Groups(rows) => &rows[row].totals,
            Rows::Lines(rows) => &rows[row].totals,
            Rows::Paths(rows) => &rows[row].totals,
        }
    }

    fn span(&self, row: usize) -> Option<Span> {
        match &self.rows {
            Rows::Functions(rows) | Rows::Instances(rows) => Some(rows[row].span),
            Rows::Groups(rows) => Some(rows[row].span),
            Rows::Lines(rows) => Some(rows[row].span),
            Rows::Paths(_) => None,
        }
    }

    /// `name` must be one of [`Self::field_names`].
    pub fn field(&self, row: usize, name: &str) -> Value {
        self.present_field(row, name).unwrap_or(Value::Absent)
    }

    /// The field's value under yappi, where that can differ. A row filter matches either value.
    pub fn yappi_field(&self, row: usize, name: &str) -> Option<Value> {
        let function = self.profile.function(self.function_id(row)?);
        match name {
            "name" => Some(Value::Text(function.yappi_name())),
            "full_name" => Some(Value::Text(function.in_full(function.yappi_name()))),
            _ => None,
        }
    }

    fn present_field(&self, row: usize, name: &str) -> Option<Value> {
        use Value::{Bool, Int, Text};
        let profile = &*self.profile;
        let (context, session) =
            (|| self.span(row)?.context(profile), || self.span(row)?.session(profile));
        let function = || self.function_id(row).map(|id| profile.function(id));
        Some(match (name, &self.rows) {
            ("label", Rows::Groups(rows)) => Text(profile.group_title(&rows[row].key).into()),
            ("name", Rows::Groups(_)) | ("ctx_name", _) => Text(context()?.name.clone()),
            ("lineno", Rows::Lines(rows)) => Int(rows[row].number.into()),
            ("source", Rows::Lines(rows)) => {
                Text(profile.source(rows[row].function, rows[row].number)?.clone())
            }
            ("spawned", Rows::Paths(nodes)) => Bool(nodes[row].is_spawned),
            ("is_partial", _) => Bool(self.totals(row).partial != Partial::Nothing),
            ("nhits", _) => Int(self.totals(row)[Measure::Calls] as i128),
            ("id" | "ctx_id", _) => Int(context()?.id),
            ("thread_name", _) => Text(context()?.thread_name.clone()),
            ("tid", _) => Int(context()?.tid.into()),
            ("native_id", _) => Int(context()?.native_id.into()),
            ("pid", _) => Int(session()?.pid.into()),
            ("host", _) => Text(session()?.host.clone()),
            ("session_id", _) => Text(session()?.id.to_string().into()),
            ("tag", _) => self.span(row)?.tag(profile)?.into(),
            ("name", _) => Text(function()?.name()),
            ("module", _) => Text(function()?.file.clone()),
            ("lineno", _) => Int(function()?.line.into()),
            ("builtin", _) => Bool(function()?.kind == FunctionKind::Builtin),
            ("index", _) => Int(self.function_id(row)?.into()),
            ("full_name", _) => Text(function()?.full_name()),
            ("qualname", _) => Text(function()?.qualname.clone()),
            ("module_name", _) => {
                Text(Some(&function()?.module).filter(|name| !name.is_empty())?.clone())
            }
            ("instance", _) => Text(self.function(row)?.instance?),
            _ => Value::of_measure(self.totals(row), name, profile.clock)?,
        })
    }

    /// The edges from a row's function to its callees. Only rows of whole functions have any.
    pub fn callees(&self, row: usize) -> Self {
        let by_caller = self.callees.get_or_init(|| edges_by_caller(&self.profile));
        let caller = self.function_id(row).filter(|_| matches!(self.rows, Rows::Functions(_)));
        let rows =
            Rows::Functions(caller.and_then(|id| by_caller.get(&id)).cloned().unwrap_or_default());
        let (callees, stripped) = (self.callees.clone(), self.stripped.clone());
        Self { profile: self.profile.clone(), rows, callees, stripped }
    }

    /// The part of the profile that these rows sum.
    pub fn profile_of(&self, rows: &[usize]) -> Result<Profile> {
        let profile = &*self.profile;
        if let Rows::Groups(groups) = &self.rows {
            let partitions = rows.iter().flat_map(|&row| &groups[row].partitions);
            let keys = partitions.map(|&at| &profile.partitions[at as usize].0);
            if self.is_of_tags() && !rows.is_empty() {
                let tags = keys.filter_map(|key| key.tag.clone()).collect();
                return profile.select(&Selection { tags, ..Selection::default() });
            }
            return profile.keep_contexts(&keys.filter_map(|key| key.context).collect());
        }
        let wanted: FxHashSet<FunctionId> =
            rows.iter().filter_map(|&row| self.function_id(row)).collect();
        let Rows::Functions(all) = &self.rows else {
            return profile.keep_functions(|id| wanted.contains(&id));
        };
        if wanted.len() == all.len() && all.iter().all(|row| row.caller == NONE) {
            return Ok(profile.clone());
        }
        if all.first().is_some_and(|row| row.caller != NONE) {
            return Err(usage("rows of children cannot be added or saved on their own"));
        }
        let whole = profile.whole_functions();
        profile.keep_functions(|id| wanted.contains(&whole[id as usize]))
    }

    pub fn with_bare_file_names(&self) -> Self {
        let profile = self.stripped.get_or_init(|| Arc::new(self.profile.strip_dirs())).clone();
        let (callees, stripped) = (self.callees.clone(), self.stripped.clone());
        Self { profile, rows: self.rows.clone(), callees, stripped }
    }
}
