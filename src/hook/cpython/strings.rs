//! Strings made at import, so that a hook never has to.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyString;

macro_rules! strings {
    ([$($same:ident),*] $($field:ident: $text:literal,)*) => {
        pub struct Strings { $(pub $same: Py<PyString>,)* $(pub $field: Py<PyString>,)* }

        fn intern_all(py: Python<'_>) -> Strings {
            let intern = |text| PyString::intern(py, text).unbind();
            Strings { $($same: intern(stringify!($same)),)* $($field: intern($text),)* }
        }
    };
}

strings! {
    // The text of each of these is its own name.
    [
        app_root_path, args, cls, co_argcount, co_filename, co_firstlineno, co_flags, co_name, co_qualname, co_varnames,
        coro, dead, debug_info, direct_passthrough, effective_route_context, endpoint, f_back, f_code, fastapi, func, future,
        getcurrent, gettrace, gevent, gr_frame, greenlet, method, more_body, more_trailers, name, original_route, parent, path,
        path_info, resolver_match, response, root_path, route, rule, settrace, spawning_greenlet, spawning_stack,
        starlette_route, threading, trailers, url_rule, user_middleware
    ]
    active: "_active",
    bound_function: "__func__",
    bound_to: "__self__",
    call: "__call__",
    closure: "__closure__",
    code: "__code__",
    context: "_context",
    dunder_module: "__module__",
    dunder_name: "__name__",
    ident: "_ident",
    iterator: "_iterator",
    jinja_template: "__jinja_template__",
    limbo: "_limbo",
    main: "__main__",
    main_thread: "_main_thread",
    message_type: "type",
    native_id: "_native_id",
    qualname: "__qualname__",
    state: "_state",
    state_key: "yappi_rs.thread",
    tags_requests: "_tags_requests",
    task_coroutine: "_coro",
    thread_name: "_name",
    waiters: "_waiters",
    werkzeug_request: "werkzeug.request",
    wrapped: "__wrapped__",
    wsgi_method: "REQUEST_METHOD",
    wsgi_path: "PATH_INFO",
    wsgi_prefix: "SCRIPT_NAME",
}

static STRINGS: OnceLock<Strings> = OnceLock::new();

pub fn initialize(py: Python<'_>) {
    let _ = STRINGS.set(intern_all(py));
}

#[inline]
pub fn strings() -> &'static Strings {
    STRINGS.get().expect("set at import")
}
