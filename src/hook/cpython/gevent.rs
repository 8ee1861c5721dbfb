//! What gevent's compiled greenlets keep of where they were started.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyWeakrefReference};

use super::greenlet;
use super::objects::{class_attribute, imported, lineage, type_c_name};
use super::state::State;
use super::strings::strings;

/// Through the compiled class's own descriptor, so that none of the program's code runs.
fn field<'py>(object: &Bound<'py, PyAny>, name: &Py<PyString>) -> Option<Bound<'py, PyAny>> {
    let class = lineage(&object.get_type())
        .find(|it| type_c_name(it).starts_with(b"gevent._gevent_cgreenlet."))?;
    greenlet::read(object, &class_attribute(&class, name)?.unbind()).filter(|it| !it.is_none())
}

/// For the running greenlet: the innermost frame that its starter has now, and the code that was running
/// when it was started, innermost first. Both are addresses.
pub fn starter(state: State<'_>) -> Option<(Option<usize>, Vec<usize>)> {
    let names = strings();
    imported(state.py, &names.gevent)?;
    let current = greenlet::current(state.py)?;
    let innermost = field(&current, &names.spawning_stack)?;
    let frames = std::iter::successors(Some(innermost), |it| field(it, &names.f_back));
    let codes = frames.filter_map(|it| Some(field(&it, &names.f_code)?.as_ptr().addr())).collect();
    let starter = field(&current, &names.spawning_greenlet)
        .and_then(|it| it.cast::<PyWeakrefReference>().ok()?.upgrade());
    Some((starter.and_then(|it| greenlet::top_frame(&it)), codes))
}
