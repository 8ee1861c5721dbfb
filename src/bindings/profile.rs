//! Profiles: loading, merging, selecting, reporting and exporting. Long work runs detached.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZero;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use yrs_model::{
    Clock, CodeFilter, Conflict, ContextId, Kinds, Measure, Pattern, Result, Selection, SessionId,
    Slow, Tag, Tally, Text, Weight, format, seconds,
};
use yrs_views::analysis::gate::parse_duration;
use yrs_views::analysis::operations;
use yrs_views::analysis::query::{Query, Sort, View};
use yrs_views::analysis::sheet::{ParticipantFields, Value, participant_fields};
use yrs_views::export::{self, Format, Options, json};
use yrs_views::findings::{BreakdownRow, Finding, breakdown, find};
use yrs_views::shell::Inputs;
use yrs_views::table::{Style, markup, report};

use super::convert::{Converted, FileName, entry};
use crate::hook::cpython::{Fallible, usage};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let kinds = [
        ("function", Kinds::FUNCTIONS),
        ("thread", Kinds::THREADS),
        ("line", Kinds::LINES),
        ("tag", Kinds::TAGS),
    ];
    let names = |rows| Measure::shown_on(rows).map(Measure::name).collect::<Vec<_>>();
    module.add("MEASURES", BTreeMap::from(kinds.map(|(kind, rows)| (kind, names(rows)))))?;
    module.add("WEIGHTS", Weight::all().map(Weight::name).collect::<Vec<_>>())?;
    module.add("FORMATS", PyTuple::new(module.py(), Format::ALL.map(|(_, name, _)| name))?)?;
    module.add_function(wrap_pyfunction!(format_of, module)?)?;
    module.add_function(wrap_pyfunction!(set_aside, module)?)?;
    module.add_function(wrap_pyfunction!(nanoseconds, module)?)?;
    module.add_function(wrap_pyfunction!(library_names, module)?)?;
    module.add_class::<Profile>()
}

#[pyfunction]
fn set_aside(path: FileName) {
    format::set_aside(&path.0);
}

/// The modules and functions in the table of libraries, by package. A test checks that they exist.
#[pyfunction]
fn library_names() -> BTreeMap<&'static str, Vec<String>> {
    let names = |it: &yrs_model::Library| {
        let modules = it.process_pools.iter().map(|module| format!("{module}:*"));
        (it.package, it.names().map(String::from).chain(modules).collect())
    };
    let all = yrs_model::LIBRARIES.iter().map(names);
    all.filter(|(_, names): &(_, Vec<_>)| !names.is_empty()).collect()
}

/// From text such as `20ms`.
#[pyfunction]
fn nanoseconds(text: &str) -> Fallible<u128> {
    Ok(parse_duration(text)?)
}

/// The export format that a file's name asks for, if any.
#[pyfunction]
fn format_of(path: FileName) -> Option<&'static str> {
    Format::of_path(&path.0).ok().map(Format::name)
}

#[pyclass(frozen, module = "yappi_rs._core", from_py_object)]
#[derive(Clone)]
pub struct Profile(pub Arc<yrs_model::Profile>);

impl From<yrs_model::Profile> for Profile {
    fn from(profile: yrs_model::Profile) -> Self {
        Self(Arc::new(profile))
    }
}

/// Cause, time, count, waiter and holder.
type ContentionRow = (&'static str, f64, u64, ParticipantRow, Option<ParticipantRow>);
type ParticipantRow = ParticipantFields<Converted<Value>>;

fn participant_row(participant: &yrs_model::Participant) -> ParticipantRow {
    let (thread, tag, path, line, function, file) = participant_fields(participant);
    let path = path.into_iter().map(Converted).collect();
    (Converted(thread), Converted(tag), path, line, Converted(function), Converted(file))
}

/// Kind, function, seconds, text, file, line and command.
type FindingRow =
    (String, Option<Converted<Value>>, f64, String, Option<Converted<Value>>, Option<u32>, String);

/// Kind, seconds, overhead, share, function, file, line, operation and holder.
type BreakdownTuple = (
    &'static str,
    f64,
    Option<f64>,
    f64,
    Option<Converted<Value>>,
    Option<Converted<Value>>,
    Option<u32>,
    Option<Converted<Value>>,
    Option<ParticipantRow>,
);

/// Tag, elapsed time, start time and profile.
type SlowBlockRow = (Converted<Value>, f64, f64, Profile);

/// As strings: making a `pathlib.Path` would import that module behind a once-lock.
type Overlaps = Vec<(OsString, OsString)>;

/// From what `yrs show` was asked. `argument` is the name or the time that the view needs.
/// The words and the tag of [`Inputs`].
type InputsTuple = Option<(String, Option<String>)>;

fn inputs(given: InputsTuple) -> Option<Inputs> {
    given.map(|(arguments, tag)| Inputs { arguments, tag })
}

fn query(question: &Bound<'_, PyDict>) -> Fallible<Query> {
    let argument: String = entry(question, "argument")?;
    let view = match &*entry::<String>(question, "view")? {
        "summary" => View::Summary,
        "findings" => View::Findings,
        "function" => View::Functions,
        "operation" => View::Operations,
        "instance" => View::Instances,
        "line" => View::Lines,
        "package" => View::Packages,
        "tree" => View::Tree,
        "imports" => View::Imports,
        "breakdown" => View::Breakdown,
        "latency" => View::Latency,
        "waits" => View::Waits,
        "slowest" => View::Slowest(argument.parse().map_or(usize::MAX, NonZero::get)),
        "callers" => View::Callers(argument),
        "callees" => View::Callees(argument),
        "blocking" => View::Blocking(parse_duration(&argument)?),
        grouping => View::Groups(grouping.parse()?),
    };
    let sort = entry::<Option<String>>(question, "sort")?
        .map(|key| if key == "name" { Ok(Sort::Name) } else { key.parse().map(Sort::Largest) });
    let filter = CodeFilter { packages: entry(question, "only")?, mine: entry(question, "mine")? };
    Ok(Query {
        view,
        filter,
        sort: sort.transpose()?,
        top: entry(question, "top")?,
        omits_gaps: false,
        omits_notes: entry(question, "omits_notes")?,
        omits_commands: entry(question, "omits_commands")?,
        is_logical: entry(question, "logical")?,
        focus: entry::<Option<Converted<_>>>(question, "focus")?.map(|it| it.0),
        folds: entry(question, "folds")?,
        is_raw: entry(question, "raw")?,
        inputs: inputs(entry(question, "inputs")?),
    })
}

/// What a writer of text produces.
pub fn written(write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<String> {
    let mut bytes = Vec::new();
    write(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
}

#[pymethods]
impl Profile {
    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: std::borrow::Cow<'_, [u8]>) -> Fallible<Self> {
        Ok(py.detach(|| format::from_bytes(&data))?.into())
    }

    /// Gives the sum, the pairs of files that overlap, and the files passed over.
    #[staticmethod]
    #[pyo3(signature = (inputs, output=None, progress=false, period=None))]
    fn load(
        py: Python<'_>,
        inputs: Vec<FileName>,
        output: Option<FileName>,
        progress: bool,
        period: Option<(u64, u64)>,
    ) -> Fallible<(Self, Overlaps, Vec<OsString>)> {
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.0).collect();
        let output = output.map(|output| output.0);
        let period = period.map(|(since_ns, until_ns)| yrs_model::Period { since_ns, until_ns });
        let merged =
            py.detach(|| format::merge_files(&inputs, output.as_deref(), period, progress))?;
        let name = |file: usize| OsString::from(&merged.files[file]);
        let pair = |&(a, b): &(usize, usize)| (name(a), name(b));
        let overlaps = merged.overlaps.iter().map(pair).collect();
        Ok((merged.profile.into(), overlaps, merged.skipped.into_iter().map(Into::into).collect()))
    }

    #[staticmethod]
    fn merge(py: Python<'_>, mut profiles: Vec<Self>) -> Fallible<Self> {
        if profiles.len() == 1 {
            return Ok(profiles.remove(0));
        }
        let profiles = profiles.into_iter().map(|it| Arc::unwrap_or_clone(it.0));
        Ok(py.detach(|| yrs_model::Profile::merge(profiles))?.into())
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| format::to_bytes(&self.0))?))
    }

    fn save(&self, py: Python<'_>, path: FileName) -> Fallible<()> {
        Ok(py.detach(|| format::save(&self.0, &path.0))?)
    }

    #[getter]
    fn clock(&self) -> &'static str {
        self.0.clock.name()
    }

    fn with_clock(&self, clock: Converted<Clock>) -> Self {
        if clock.0 == self.0.clock {
            return self.clone();
        }
        yrs_model::Profile { clock: clock.0, ..(*self.0).clone() }.into()
    }

    fn is_partial(&self) -> bool {
        !self.0.partial_functions().is_empty() || self.is_sampled()
    }

    fn is_sampled(&self) -> bool {
        self.0.is_sampled()
    }

    fn is_empty(&self) -> bool {
        self.0.partitions.is_empty()
    }

    fn partitions(&self) -> Fallible<Vec<Self>> {
        Ok(self.0.each_partition()?.into_iter().map(Self::from).collect())
    }

    fn gaps(&self) -> Vec<String> {
        self.0.gaps.describe()
    }

    fn with_gap(&self, note: &str) -> Self {
        let mut noted = (*self.0).clone();
        noted.gaps.note(note);
        noted.into()
    }

    fn contention(&self, cause: Option<Converted<Text>>) -> Fallible<Vec<ContentionRow>> {
        let cause = cause.map(|name| name.0.to_string().parse()).transpose()?;
        let row = |(it, tally): (Conflict, Tally)| {
            let waiter = participant_row(&it.waiter);
            let holder = it.holder.as_ref().map(participant_row);
            (it.cause.name(), seconds(tally.time.into()), tally.count, waiter, holder)
        };
        Ok(self.0.contention(cause).into_iter().map(row).collect())
    }

    fn findings(&self, py: Python<'_>, only: Vec<String>) -> Fallible<Vec<FindingRow>> {
        let filter = CodeFilter { packages: only, mine: false };
        filter.check(&[&self.0])?;
        let row = |it: Finding| {
            let name = it.function.as_ref().map(|it| Converted(Value::Text(it.name())));
            let file = it.function.as_ref().map(|it| Converted(Value::Text(it.file.clone())));
            let command = it.command(&Inputs::some_file());
            (it.kind.name(), name, it.gain / 1e9, it.text, file, it.line, command)
        };
        Ok(py.detach(|| find(&self.0, &filter)).into_iter().map(row).collect())
    }

    fn breakdown(&self, py: Python<'_>) -> Fallible<Vec<BreakdownTuple>> {
        let row = |it: BreakdownRow| {
            let name = it.function.as_ref().map(|it| Converted(Value::Text(it.name())));
            let file = it.function.as_ref().map(|it| Converted(Value::Text(it.file.clone())));
            let holder = it.holder.as_ref().map(participant_row);
            (
                it.kind.name(),
                it.time / 1e9,
                it.overhead.map(|it| it / 1e9),
                it.share,
                name,
                file,
                it.line,
                it.operation.map(|it| Converted(Value::Text(it.qualname))),
                holder,
            )
        };
        let rows = py.detach(|| breakdown(&self.0, &CodeFilter::default()))?;
        Ok(rows.into_iter().map(row).collect())
    }

    fn operations(&self) -> Vec<Vec<Converted<Value>>> {
        let fields =
            |row| operations::fields(&self.0, row).into_iter().map(|it| Converted(it.1)).collect();
        self.0.operation_rows().iter().map(fields).collect()
    }

    fn slowest(&self) -> Fallible<Vec<SlowBlockRow>> {
        let row = |(tag, it): (&Tag, Slow)| {
            let profile =
                yrs_model::Profile { clock: self.0.clock, ..format::open_slow(&self.0, &it)? };
            let (elapsed, began) = (seconds(it.elapsed.into()), seconds(it.began_ns.into()));
            Ok((Converted(tag.into()), elapsed, began, profile.into()))
        };
        self.0.slowest().into_iter().map(row).collect()
    }

    /// For each session: id, source, host, pid, argv, Python version and start time.
    fn sessions<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let fields = |it: &yrs_model::Session| {
            let argv = PyTuple::new(py, it.argv.iter().map(Converted))?;
            let (host, python) = (Converted(&it.host), Converted(&it.python));
            let (id, started) = (it.id.to_string(), seconds(it.started_ns.into()));
            (id, it.source.name(), host, it.pid, argv, python, started).into_pyobject(py)
        };
        self.0.sessions.iter().map(fields).collect()
    }

    #[pyo3(signature = (*, session_id=None, ctx_id=None, ctx_name=None, process=None, thread=None, tags=Vec::new(), tag_glob=None))]
    #[allow(clippy::too_many_arguments)]
    fn select(
        &self,
        session_id: Option<Converted<Text>>,
        ctx_id: Option<ContextId>,
        ctx_name: Option<Converted<Text>>,
        process: Option<Converted<Pattern>>,
        thread: Option<Converted<Pattern>>,
        tags: Vec<Converted<Tag>>,
        tag_glob: Option<Converted<Pattern>>,
    ) -> Fallible<Self> {
        let parse = |Converted(id): Converted<Text>| {
            let parsed = u128::from_str_radix(&id.to_unicode(), 16).map(SessionId);
            parsed.map_err(|_| usage(format!("{id:?} is not a session id")))
        };
        let selection = Selection {
            session: session_id.map(parse).transpose()?,
            context: ctx_id,
            context_name: ctx_name.map(|it| it.0),
            process: process.map(|it| it.0),
            thread: thread.map(|it| it.0),
            tags: tags.into_iter().map(|it| it.0).collect(),
            tag_glob: tag_glob.map(|it| it.0),
        };
        Ok(if selection.is_everything() { self.clone() } else { self.0.select(&selection)?.into() })
    }

    fn require_same_sessions(&self, other: &Self) -> Fallible<()> {
        Ok(self.0.require_same_sessions(&other.0)?)
    }

    /// As text in `style`, or without one as JSON.
    fn answer(
        &self,
        py: Python<'_>,
        question: &Bound<'_, PyDict>,
        style: Option<Converted<Style>>,
    ) -> Fallible<String> {
        let query = query(question)?;
        query.check(&self.0)?;
        query.filter.check(&[&self.0])?;
        Ok(py.detach(|| match style {
            Some(style) => report::render(&self.0, &query, style.0),
            None => written(|out| json::write_answer(&self.0, &query, out)),
        })?)
    }

    fn tree_as_html(&self, question: &Bound<'_, PyDict>) -> Fallible<String> {
        Ok(markup::tree(&self.0, &query(question)?)?)
    }

    /// All that was recorded during one test, under that test's tag.
    fn of_test(&self, tag: Converted<Tag>, file: Converted<Text>) -> Fallible<Self> {
        Ok(self.0.of_test(&tag.0, &file.0)?.into())
    }

    fn without_unasked_arguments(&self) -> Fallible<Self> {
        Ok(Self(format::without_unasked_arguments(&self.0)?))
    }

    /// Returns notes on anything that the output leaves out.
    #[pyo3(signature = (path, format, measure, is_raw, loaded_by=None))]
    fn export(
        &self,
        py: Python<'_>,
        path: FileName,
        format: Option<&str>,
        measure: &str,
        is_raw: bool,
        loaded_by: InputsTuple,
    ) -> Fallible<Vec<String>> {
        let format = format.map_or_else(|| Format::of_path(&path.0), str::parse)?;
        let options = Options { weight: measure.parse()?, is_raw, inputs: inputs(loaded_by) };
        let mut notes = Vec::new();
        py.detach(|| {
            format::write_atomically(&path.0, |out| {
                notes = export::write(&self.0, format, &options, out)?;
                Ok(())
            })
        })?;
        Ok(notes)
    }

    fn export_bytes<'py>(
        &self,
        py: Python<'py>,
        format: &str,
        measure: &str,
    ) -> Fallible<Bound<'py, PyBytes>> {
        let (format, weight, mut bytes) = (format.parse()?, measure.parse()?, Vec::new());
        py.detach(|| export::write(&self.0, format, &Options::new(weight), &mut bytes))?;
        Ok(PyBytes::new(py, &bytes))
    }
}
