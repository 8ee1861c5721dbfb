//! Follows paths such as `self._conn.host` through objects, dictionaries and lists. None of the program's code runs.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use super::objects::{item, stored_attribute};

pub type Object<'py> = Bound<'py, PyAny>;

/// What the first of the lookups that leads anywhere leads to. `start` gives an object for a first step.
pub fn find<'py>(
    lookups: &[&str],
    start: &impl Fn(&str) -> Option<Object<'py>>,
) -> Option<Object<'py>> {
    lookups.iter().find_map(|lookup| {
        let mut steps = lookup.split('.');
        let start = start(steps.next()?)?;
        steps.try_fold(start, |object, step| part(&object, step)).filter(|it| !it.is_none())
    })
}

/// As [`find`], where each first step is a part of `object`.
pub fn find_in<'py>(object: &Object<'py>, lookups: &[&str]) -> Option<Object<'py>> {
    find(lookups, &|step| part(object, step))
}

pub fn part<'py>(object: &Object<'py>, step: &str) -> Option<Object<'py>> {
    match step.parse() {
        Ok(index) => items(object)?.nth(index),
        Err(_) if object.is_exact_instance_of::<PyDict>() => item(object, step),
        Err(_) => stored_attribute(object, &PyString::intern(object.py(), step)),
    }
}

/// Of a list or a tuple.
pub fn items<'py>(object: &Object<'py>) -> Option<impl Iterator<Item = Object<'py>> + use<'py>> {
    let (list, tuple) =
        (object.cast::<PyList>().ok().cloned(), object.cast::<PyTuple>().ok().cloned());
    (list.is_some() || tuple.is_some())
        .then(|| list.into_iter().flatten().chain(tuple.into_iter().flatten()))
}
