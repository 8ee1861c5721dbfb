//! Rows. Python's row objects hold a sheet and a position, and ask for fields as they are read.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyAttributeError, PyIndexError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use yrs_model::{Group, GroupKey, Partial};
use yrs_views::analysis::sheet::{self, Rows, Value};
use yrs_views::table::{Style, stats};
use yrs_views::units::plural;

use super::convert::Converted;
use super::profile::Profile;
use crate::hook::cpython::{Fallible, door, objects, usage};

/// The second field caches a copy with bare file names, once a row has asked for one.
#[pyclass(frozen, module = "yappi_rs._core")]
pub struct Sheet(pub Arc<sheet::Sheet>, OnceLock<Arc<sheet::Sheet>>);

impl From<sheet::Sheet> for Sheet {
    fn from(sheet: sheet::Sheet) -> Self {
        Self(Arc::new(sheet), OnceLock::new())
    }
}

impl Sheet {
    fn checked(&self, row: usize) -> Fallible<usize> {
        if row < self.0.len() { Ok(row) } else { Err(PyIndexError::new_err("no such row").into()) }
    }
}

#[pymethods]
impl Sheet {
    #[new]
    fn new(profile: &Profile, kind: &str) -> Fallible<Self> {
        let profile =
            &if kind == "logical" { profile.0.as_logical()?.into() } else { profile.0.clone() };
        let is_tagged = |row: &Group| row.key != GroupKey::Tag(None);
        let rows = match kind {
            "function" => Rows::Functions(profile.function_rows()),
            "instance" => Rows::Instances(profile.instance_rows()),
            "line" => Rows::Lines(profile.line_rows()),
            "path" | "logical" => Rows::Paths(profile.call_tree()?.nodes),
            "block" => Rows::Groups(profile.tag_rows().into_iter().filter(is_tagged).collect()),
            grouping => Rows::Groups(profile.groups_by_total(grouping.parse()?)),
        };
        Ok(sheet::Sheet::new(profile, rows).into())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn profile(&self) -> Profile {
        Profile(self.0.profile.clone())
    }

    #[getter]
    fn kind(&self) -> &'static str {
        match self.0.rows {
            Rows::Functions(_) => "function",
            Rows::Instances(_) => "instance",
            _ if self.0.is_of_tags() => "block",
            Rows::Groups(_) => "thread",
            Rows::Lines(_) => "line",
            Rows::Paths(_) => "path",
        }
    }

    fn field_names(&self) -> Vec<&'static str> {
        self.0.field_names()
    }

    fn field(&self, row: usize, name: &str) -> Fallible<Converted<Value>> {
        let value = self.0.field(self.checked(row)?, name);
        if !self.0.field_names().contains(&name) {
            return Err(PyAttributeError::new_err(format!("the row has no field {name:?}")).into());
        }
        Ok(Converted(value))
    }

    /// The rows in which each named field equals the value given.
    fn matching(&self, wanted: &Bound<'_, PyDict>) -> Fallible<Vec<usize>> {
        let (names, mut rows) = (self.0.field_names(), (0..self.0.len()).collect::<Vec<_>>());
        for (key, value) in wanted {
            let given = objects::text(&key).unwrap_or_default();
            let Some(name) = names.iter().find(|name| name.as_bytes() == given.as_bytes()) else {
                let (key, names) = (door::repr(&key)?, names.join(", "));
                return Err(usage(format!("unknown filter key {key}; choose from {names}")));
            };
            let is =
                |field: Value| door::equals(&value, &Converted(field).into_pyobject(value.py())?);
            let is_equal = |row| -> PyResult<bool> {
                Ok(is(self.0.field(row, name))?
                    || self.0.yappi_field(row, name).map_or(Ok(false), is)?)
            };
            let kept = rows.into_iter().map(|row| Ok(is_equal(row)?.then_some(row)));
            rows = kept.filter_map(PyResult::transpose).collect::<PyResult<_>>()?;
        }
        Ok(rows)
    }

    fn callees(&self, row: usize) -> Fallible<Self> {
        Ok(self.0.callees(self.checked(row)?).into())
    }

    /// For a sheet of paths: a root that sums them, then each node, with its parent's position.
    fn nodes<'py>(&self, py: Python<'py>) -> Fallible<Vec<(u32, Bound<'py, PyDict>)>> {
        let Rows::Paths(nodes) = &self.0.rows else { return Ok(Vec::new()) };
        let names = self.0.field_names();
        let keys: Vec<_> = names.iter().map(|name| PyString::new(py, name)).collect();
        let fields = |value: &dyn Fn(&str) -> Value| {
            let fields = PyDict::new(py);
            for (name, key) in names.iter().zip(&keys) {
                fields.set_item(key, Converted(value(name)))?;
            }
            PyResult::Ok(fields)
        };
        let whole = yrs_model::sum_of_roots(nodes);
        let root = fields(&|name| match name {
            "name" | "full_name" => Value::Text("<all>".into()),
            "spawned" => Value::Bool(false),
            "is_partial" => Value::Bool(whole.partial != Partial::Nothing),
            _ => Value::of_measure(&whole, name, self.0.profile.clock).unwrap_or(Value::Absent),
        });
        let node = |row: usize| {
            Ok((nodes[row].parent.wrapping_add(1), fields(&|name| self.0.field(row, name))?))
        };
        [Ok((0, root?))].into_iter().chain((0..nodes.len()).map(node)).collect()
    }

    fn profile_of(&self, rows: Vec<usize>) -> Fallible<Profile> {
        for &row in &rows {
            self.checked(row)?;
        }
        Ok(self.0.profile_of(&rows)?.into())
    }

    fn with_bare_file_names(&self) -> Self {
        let stripped = self.1.get_or_init(|| Arc::new(self.0.with_bare_file_names()));
        Self(stripped.clone(), stripped.clone().into())
    }

    /// A table of rows, which may come from other sheets of this kind.
    fn render(
        &self,
        rows: Vec<(Bound<'_, Self>, usize)>,
        columns: Option<Vec<(String, usize)>>,
        style: Converted<Style>,
    ) -> Fallible<String> {
        Ok(stats::render(&self.0, &located(&rows)?, columns.as_deref(), style.0)?)
    }

    /// As `render`, for a notebook, which has left `more` rows out.
    fn html(&self, rows: Vec<(Bound<'_, Self>, usize)>, more: usize) -> Fallible<String> {
        let footnote =
            if more > 0 { format!("... and {}", plural(more, "more row")) } else { String::new() };
        Ok(stats::grid(&self.0, &located(&rows)?, None)?.html(&footnote))
    }
}

fn located<'a>(rows: &'a [(Bound<'_, Sheet>, usize)]) -> Fallible<Vec<stats::Located<'a>>> {
    rows.iter().map(|(sheet, row)| Ok((&*sheet.get().0, sheet.get().checked(*row)?))).collect()
}
