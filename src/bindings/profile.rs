//! Profiles: loading, merging, selecting, reporting and exporting. Long work runs detached.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use super::convert::{FileName, entry, usage};
use crate::error::Result;
use crate::export::{self, Format, json};
use crate::findings::{Finding, find};
use crate::format;
use crate::profile::Measure;
use crate::profile::gate::parse_duration;
use crate::profile::naming::Pattern;
use crate::profile::query::{Query, Sort, View};
use crate::profile::sheet::{PartyFields, Value, party_fields};
use crate::profile::totals::seconds;
use crate::profile::tree::Weight;
use crate::profile::waits::Conflict;
use crate::profile::{
    self, Clock, CodeFilter, ContextId, Kinds, Selection, SessionId, Slow, Tag, Tally,
};
use crate::table::findings::SOME_FILE;
use crate::table::{Style, markup, report};
use crate::text::Text;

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
    module.add_class::<Profile>()
}

#[pyfunction]
fn set_aside(path: FileName) {
    format::set_aside(&path.0);
}

/// From text such as `20ms`.
#[pyfunction]
fn nanoseconds(text: &str) -> PyResult<u128> {
    Ok(parse_duration(text)?)
}

/// The export format that a file's name asks for, if any.
#[pyfunction]
fn format_of(path: FileName) -> Option<&'static str> {
    Format::of_path(&path.0).ok().map(Format::name)
}

#[pyclass(frozen, module = "yappi_rs._core", from_py_object)]
#[derive(Clone)]
pub struct Profile(pub Arc<profile::Profile>);

impl From<profile::Profile> for Profile {
    fn from(profile: profile::Profile) -> Self {
        Self(Arc::new(profile))
    }
}

/// Cause, time, count, waiter and holder.
type ContentionRow = (&'static str, f64, u64, PartyFields, Option<PartyFields>);

/// Kind, function, seconds, text, file, line and command.
type FindingRow = (String, Option<Value>, f64, String, Option<Value>, Option<u32>, String);

/// As strings: making a `pathlib.Path` would import that module behind a once-lock.
type Overlaps = Vec<(OsString, OsString)>;

/// From what `yrs show` was asked. `argument` is the name or the time that the view needs.
fn query(question: &Bound<'_, PyDict>) -> PyResult<Query> {
    let argument: String = entry(question, "argument")?;
    let view = match &*entry::<String>(question, "view")? {
        "summary" => View::Summary,
        "findings" => View::Findings,
        "function" => View::Functions,
        "instance" => View::Instances,
        "line" => View::Lines,
        "package" => View::Packages,
        "tree" => View::Tree,
        "imports" => View::Imports,
        "latency" => View::Latency,
        "waits" => View::Waits,
        "slowest" => {
            View::Slowest(argument.parse().ok().filter(|&it| it > 0).unwrap_or(usize::MAX))
        }
        "callers" => View::Callers(argument),
        "callees" => View::Callees(argument),
        "blocking" => View::Blocking(parse_duration(&argument)?),
        grouping => View::Groups(grouping.parse()?),
    };
    let sort = entry::<Option<String>>(question, "sort")?
        .map(|key| if key == "name" { Ok(Sort::Name) } else { key.parse().map(Sort::Largest) });
    let filter = CodeFilter { packages: entry(question, "only")?, mine: entry(question, "mine")? };
    let (top, omits_notes) = (entry(question, "top")?, entry(question, "omits_notes")?);
    Ok(Query {
        view,
        filter,
        sort: sort.transpose()?,
        top,
        omits_gaps: false,
        omits_notes,
        omits_commands: entry(question, "omits_commands")?,
        is_logical: entry(question, "logical")?,
        focus: entry(question, "focus")?,
        folds: entry(question, "folds")?,
        is_raw: entry(question, "raw")?,
        inputs: entry(question, "inputs")?,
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
    fn from_bytes(py: Python<'_>, data: std::borrow::Cow<'_, [u8]>) -> PyResult<Self> {
        Ok(py.detach(|| format::from_bytes(&data))?.into())
    }

    /// Gives the sum, the pairs of files that overlap, and the files passed over.
    #[staticmethod]
    #[pyo3(signature = (inputs, output=None, progress=false))]
    fn load(
        py: Python<'_>,
        inputs: Vec<FileName>,
        output: Option<FileName>,
        progress: bool,
    ) -> PyResult<(Self, Overlaps, Vec<OsString>)> {
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.0).collect();
        let output = output.map(|output| output.0);
        let merged = py.detach(|| format::merge_files(&inputs, output.as_deref(), progress))?;
        let name = |file: usize| OsString::from(&merged.files[file]);
        let pair = |&(a, b): &(usize, usize)| (name(a), name(b));
        let overlaps = merged.overlaps.iter().map(pair).collect();
        Ok((merged.profile.into(), overlaps, merged.skipped.into_iter().map(Into::into).collect()))
    }

    #[staticmethod]
    fn merge(py: Python<'_>, mut profiles: Vec<Self>) -> PyResult<Self> {
        if profiles.len() == 1 {
            return Ok(profiles.remove(0));
        }
        let profiles = profiles.into_iter().map(|it| Arc::unwrap_or_clone(it.0));
        Ok(py.detach(|| profile::Profile::merge(profiles))?.into())
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| format::to_bytes(&self.0))?))
    }

    fn save(&self, py: Python<'_>, path: FileName) -> PyResult<()> {
        Ok(py.detach(|| format::save(&self.0, &path.0))?)
    }

    #[getter]
    fn clock(&self) -> &'static str {
        self.0.clock.name()
    }

    fn with_clock(&self, clock: Clock) -> Self {
        if clock == self.0.clock {
            self.clone()
        } else {
            profile::Profile { clock, ..(*self.0).clone() }.into()
        }
    }

    fn is_partial(&self) -> bool {
        !self.0.partial_functions().is_empty()
    }

    fn is_empty(&self) -> bool {
        self.0.strands.is_empty()
    }

    fn strands(&self) -> PyResult<Vec<Self>> {
        Ok(self.0.each_strand()?.into_iter().map(Self::from).collect())
    }

    fn gaps(&self) -> Vec<String> {
        self.0.gaps.describe()
    }

    fn with_gap(&self, note: &str) -> Self {
        let mut noted = (*self.0).clone();
        noted.gaps.note(note);
        noted.into()
    }

    fn contention(&self, cause: Option<Text>) -> PyResult<Vec<ContentionRow>> {
        let cause = cause.map(|name| name.to_string().parse()).transpose()?;
        let row = |(it, tally): (Conflict, Tally)| {
            let (waiter, holder) = (party_fields(&it.waiter), it.holder.as_ref().map(party_fields));
            (it.cause.name(), seconds(tally.time.into()), tally.count, waiter, holder)
        };
        Ok(self.0.contention(cause).into_iter().map(row).collect())
    }

    fn findings(&self, py: Python<'_>, only: Vec<String>) -> PyResult<Vec<FindingRow>> {
        let filter = CodeFilter { packages: only, mine: false };
        filter.check(&[&self.0])?;
        let row = |it: Finding| {
            let (name, file) = it
                .function
                .as_ref()
                .map(|it| (Value::Text(it.name()), Value::Text(it.file.clone())))
                .unzip();
            let command = it.command(SOME_FILE);
            (it.kind.name(), name, it.gain / 1e9, it.text, file, it.line, command)
        };
        Ok(py.detach(|| find(&self.0, &filter)).into_iter().map(row).collect())
    }

    /// For each block: tag, elapsed time, start time and profile.
    fn slowest(&self) -> PyResult<Vec<(Value, f64, f64, Self)>> {
        let row = |(tag, it): (&Tag, Slow)| {
            let profile =
                profile::Profile { clock: self.0.clock, ..format::open_slow(&self.0, &it)? };
            Ok((
                tag.into(),
                seconds(it.elapsed.into()),
                seconds(it.began_ns.into()),
                profile.into(),
            ))
        };
        self.0.slowest().into_iter().map(row).collect()
    }

    /// For each session: id, source, host, pid, argv, Python version and start time.
    fn sessions<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let fields = |it: &profile::Session| {
            let (argv, started) = (PyTuple::new(py, &it.argv)?, seconds(it.started_ns.into()));
            (it.id.to_string(), it.source.name(), &it.host, it.pid, argv, &it.python, started)
                .into_pyobject(py)
        };
        self.0.sessions.iter().map(fields).collect()
    }

    #[pyo3(signature = (*, session_id=None, ctx_id=None, ctx_name=None, process=None, thread=None, tags=Vec::new(), tag_glob=None))]
    #[allow(clippy::too_many_arguments)]
    fn select(
        &self,
        session_id: Option<Text>,
        ctx_id: Option<ContextId>,
        ctx_name: Option<Text>,
        process: Option<Pattern>,
        thread: Option<Pattern>,
        tags: Vec<Tag>,
        tag_glob: Option<Pattern>,
    ) -> PyResult<Self> {
        let parse = |id: Text| {
            let parsed = u128::from_str_radix(&id.to_unicode(), 16).map(SessionId);
            parsed.map_err(|_| usage(format!("{id:?} is not a session id")))
        };
        let session = session_id.map(parse).transpose()?;
        let selection = Selection {
            session,
            context: ctx_id,
            context_name: ctx_name,
            process,
            thread,
            tags,
            tag_glob,
        };
        Ok(if selection.is_everything() { self.clone() } else { self.0.select(&selection)?.into() })
    }

    fn require_same_sessions(&self, other: &Self) -> PyResult<()> {
        Ok(self.0.require_same_sessions(&other.0)?)
    }

    /// As text in `style`, or without one as JSON.
    fn answer(
        &self,
        py: Python<'_>,
        question: &Bound<'_, PyDict>,
        style: Option<Style>,
    ) -> PyResult<String> {
        let query = query(question)?;
        query.check(&self.0)?;
        query.filter.check(&[&self.0])?;
        Ok(py.detach(|| match style {
            Some(style) => report::render(&self.0, &query, style),
            None => written(|out| json::write_answer(&self.0, &query, out)),
        })?)
    }

    fn tree_as_html(&self, question: &Bound<'_, PyDict>) -> PyResult<String> {
        Ok(markup::tree(&self.0, &query(question)?)?)
    }

    /// All that was recorded during one test, under that test's tag.
    fn of_test(&self, tag: Tag, file: Text) -> PyResult<Self> {
        Ok(self.0.of_test(&tag, &file)?.into())
    }

    /// Gives notes on anything that the output leaves out.
    fn without_unasked_arguments(&self) -> PyResult<Self> {
        Ok(Self(format::without_unasked_arguments(&self.0)?))
    }

    fn export(
        &self,
        py: Python<'_>,
        path: FileName,
        format: Option<&str>,
        measure: &str,
        is_raw: bool,
    ) -> PyResult<Vec<String>> {
        let (format, weight) =
            (format.map_or_else(|| Format::of_path(&path.0), str::parse)?, measure.parse()?);
        let mut notes = Vec::new();
        py.detach(|| {
            format::write_atomically(&path.0, |out| {
                export::write(&self.0, format, (weight, is_raw), out).map(|it| notes = it)
            })
        })?;
        Ok(notes)
    }

    fn export_bytes<'py>(
        &self,
        py: Python<'py>,
        format: &str,
        measure: &str,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (format, weight, mut bytes) = (format.parse()?, measure.parse()?, Vec::new());
        py.detach(|| export::write(&self.0, format, (weight, false), &mut bytes))?;
        Ok(PyBytes::new(py, &bytes))
    }
}
