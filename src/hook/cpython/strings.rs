//! Strings made at import, so that a hook never has to.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyString;

macro_rules! strings {
    ($($field:ident: $text:literal),* $(,)?) => {
        pub struct Strings { $(pub $field: Py<PyString>),* }

        fn intern_all(py: Python<'_>) -> Strings {
            Strings { $($field: PyString::intern(py, $text).unbind()),* }
        }
    };
}

strings! {
    active: "_active",
    co_argcount: "co_argcount",
    co_filename: "co_filename",
    co_firstlineno: "co_firstlineno",
    co_flags: "co_flags",
    co_name: "co_name",
    co_qualname: "co_qualname",
    co_varnames: "co_varnames",
    code: "__code__",
    context: "_context",
    dead: "dead",
    dunder_module: "__module__",
    dunder_name: "__name__",
    f_back: "f_back",
    f_code: "f_code",
    future: "future",
    getcurrent: "getcurrent",
    gettrace: "gettrace",
    gevent: "gevent",
    globals: "__globals__",
    gr_frame: "gr_frame",
    greenlet: "greenlet",
    ident: "_ident",
    limbo: "_limbo",
    main: "__main__",
    main_thread: "_main_thread",
    name: "name",
    native_id: "_native_id",
    parent: "parent",
    qualname: "__qualname__",
    settrace: "settrace",
    spawning_greenlet: "spawning_greenlet",
    spawning_stack: "spawning_stack",
    state: "_state",
    state_key: "yappi_rs.thread",
    thread_name: "_name",
    threading: "threading",
    wrapped: "__wrapped__",
}

static STRINGS: OnceLock<Strings> = OnceLock::new();

pub fn initialize(py: Python<'_>) {
    let _ = STRINGS.set(intern_all(py));
}

#[inline]
pub fn strings() -> &'static Strings {
    STRINGS.get().expect("set at import")
}
