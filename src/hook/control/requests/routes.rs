//! Route templates, as each framework reveals them. None of the application's code is run.

use std::hash::Hasher;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rustc_hash::FxHasher;
use yrs_model::{RequestKind, Text};
use yrs_recorder::PathShape;

use super::tagger::{Tagger, call_helper};
use crate::hook::cpython::objects::{item, or_none, stored_attribute};
use crate::hook::cpython::{Fallible, State, strings};

type Object<'py> = Bound<'py, PyAny>;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// What hands a WSGI application the requests under a prefix, as opposed to a server that has one.
const DISPATCHERS: [&str; 4] =
    ["werkzeug.middleware.dispatcher", "starlette.middleware.wsgi", "a2wsgi.", "asgiref.wsgi"];

/// Empty for no string, and for one that is not valid Unicode.
pub fn bytes<'a>(string: Option<&'a Bound<'_, PyString>>) -> &'a [u8] {
    string.and_then(|it| or_none(it.py(), it.to_str())).unwrap_or_default().as_bytes()
}

fn string_item<'py>(dict: &Object<'py>, key: &Py<PyString>) -> Option<Bound<'py, PyString>> {
    item(dict, key)?.cast_into().ok()
}

fn attribute_if_set<'py>(object: &Object<'py>, name: &Py<PyString>) -> Option<Object<'py>> {
    stored_attribute(object, name.bind(object.py())).filter(|it| !it.is_none())
}

fn string_attribute<'py>(
    object: &Object<'py>,
    name: &Py<PyString>,
) -> Option<Bound<'py, PyString>> {
    attribute_if_set(object, name)?.cast_into().ok()
}

/// A client can send any word as its method, which must not become a tag. A WebSocket has none.
pub fn method(given: Option<Object<'_>>) -> &'static str {
    let Some(given) = given else { return "WEBSOCKET" };
    let given = bytes(given.cast().ok());
    METHODS.into_iter().find(|it| it.as_bytes() == given).unwrap_or("OTHER")
}

pub fn path_shape(method: &str, path: &[u8]) -> PathShape {
    let (mut fine, mut coarse) = (FxHasher::default(), FxHasher::default());
    fine.write(method.as_bytes());
    let mut count = 0;
    for segment in segments(path) {
        fine.write(if is_plain_word(segment) { segment } else { b"?" });
        count += 1;
        if count == 1 {
            coarse = fine.clone();
        }
    }
    coarse.write_usize(count);
    PathShape { fine: fine.finish() as u32, coarse: coarse.finish() as u32 }
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&it| it == b'/').filter(|it| !it.is_empty())
}

/// What [`write_template`] must know of a request as it came, before any dispatcher changed it.
///
/// For ASGI that is the prefix that it is served under, and for WSGI the path that is to be routed.
pub fn arrival<'py>(
    state: State<'py>,
    kind: RequestKind,
    description: &Object<'py>,
) -> Option<Bound<'py, PyString>> {
    let names = strings();
    match kind {
        RequestKind::Asgi => return string_item(description, &names.root_path),
        RequestKind::Wsgi => {}
        _ => return None,
    }
    let [prefix, path] =
        [&names.wsgi_prefix, &names.wsgi_path].map(|key| string_item(description, key));
    let is_dispatcher = |module: Text| DISPATCHERS.iter().any(|it| module.starts_with(it));
    let prefix = bytes(prefix.as_ref());
    if prefix.is_empty() || !state.frames().filter_map(|it| it.module()).any(is_dispatcher) {
        return path;
    }
    Some(PyString::new(
        state.py,
        &String::from_utf8_lossy(&[prefix, bytes(path.as_ref())].concat()),
    ))
}

/// Adds a WSGI or ASGI request's route template to `out`, or nothing if it has no route. `noted` gives the framework's own
/// object for the request.
pub fn write_template<'py>(
    out: &mut Vec<u8>,
    state: State<'py>,
    tagger: &Tagger,
    (kind, description, arrived): (RequestKind, &Object<'py>, Option<&Bound<'py, PyString>>),
    noted: impl FnOnce() -> Option<Object<'py>>,
) -> Fallible<()> {
    if kind == RequestKind::Asgi && item(description, &strings().endpoint).is_some() {
        let [mounts, route] = match starlette_route(description) {
            None => search_starlette_routes(state, tagger, description, arrived)?,
            route => [None, route],
        };
        let route = bytes(route.as_ref());
        out.extend_from_slice(bytes(mounts.as_ref()));
        out.extend_from_slice(route);
        if !route.is_empty() {
            return Ok(());
        }
    }
    let matched = |request: Object<'py>| matched_by(&request);
    let found = (noted().and_then(matched))
        .or_else(|| item(description, &strings().werkzeug_request).and_then(matched))
        .or_else(|| calling_django_requests(state).find_map(matched));
    let Some(Matched { start, route, path: inner_path }) = found else { return Ok(()) };
    let inner_path = bytes(Some(&inner_path));
    if kind == RequestKind::Wsgi {
        write_dispatched_prefix(out, bytes(arrived), inner_path);
    } else {
        let [path, root] =
            [&strings().path, &strings().root_path].map(|key| string_item(description, key));
        let (path, root) = (bytes(path.as_ref()), bytes(root.as_ref()));
        write_dispatched_prefix(out, path.strip_prefix(root).unwrap_or(path), inner_path);
    }
    out.extend_from_slice(start.as_bytes());
    out.extend_from_slice(bytes(Some(&route)));
    Ok(())
}

/// The usual case, in which no mount has been passed and the route has put itself in the scope.
fn starlette_route<'py>(scope: &Object<'py>) -> Option<Bound<'py, PyString>> {
    let names = strings();
    let route =
        item(scope, &names.route).filter(|_| item(scope, &names.app_root_path).is_none())?;
    // FastAPI keeps an included router's routes without their prefixes, and the whole path beside them.
    let included =
        item(scope, &names.fastapi).and_then(|it| item(&it, &names.effective_route_context));
    let with_prefix = included.and_then(|included| {
        let [original, copy] = [&names.original_route, &names.starlette_route]
            .map(|it| attribute_if_set(&included, it));
        let is_its = [&original, &copy].into_iter().flatten().any(|it| it.is(&route));
        is_its.then(|| copy.unwrap_or(included))
    });
    string_attribute(&with_prefix.unwrap_or(route), &names.path)
        .filter(|it| !bytes(Some(it)).is_empty())
}

/// Gives the templates of the mounts, and that of the route.
#[cold]
fn search_starlette_routes<'py>(
    state: State<'py>,
    tagger: &Tagger,
    scope: &Object<'_>,
    arrived: Option<&Bound<'py, PyString>>,
) -> Fallible<[Option<Bound<'py, PyString>>; 2]> {
    let arrived = arrived.cloned().unwrap_or_else(|| PyString::new(state.py, ""));
    let found = call_helper(state, &tagger.helpers.search_routes, [scope, &arrived])?;
    let mut parts = found.and_then(|it| it.cast_into::<PyTuple>().ok()).into_iter().flatten();
    Ok(std::array::from_fn(|_| parts.next()?.cast_into().ok()))
}

/// For when no hook has seen the routing. Django's request is in sight only while its handler is calling.
fn calling_django_requests(state: State<'_>) -> impl Iterator<Item = Object<'_>> {
    let is_handler = |module: Text| module.starts_with("django.core.handlers.");
    let handlers = state.frames().filter(move |it| it.module().is_some_and(is_handler));
    handlers.filter_map(|it| it.variable("request"))
}

/// What Flask or Django has matched.
struct Matched<'py> {
    /// What the framework leaves off the start of its templates.
    start: &'static str,
    route: Bound<'py, PyString>,
    /// The path that it was given.
    path: Bound<'py, PyString>,
}

fn matched_by<'py>(request: &Object<'py>) -> Option<Matched<'py>> {
    let names = strings();
    let (start, route, path) = match attribute_if_set(request, &names.resolver_match) {
        Some(found) => ("/", string_attribute(&found, &names.route)?, &names.path_info),
        None => (
            "",
            string_attribute(&attribute_if_set(request, &names.url_rule)?, &names.rule)?,
            &names.path,
        ),
    };
    Some(Matched { start, route, path: string_attribute(request, path)? })
}

/// Adds what dispatchers have taken off the start of a path to `out`.
fn write_dispatched_prefix(out: &mut Vec<u8>, outer_path: &[u8], inner_path: &[u8]) {
    let taken = segments(outer_path).count().saturating_sub(segments(inner_path).count());
    for segment in segments(outer_path).take(taken) {
        out.push(b'/');
        out.extend_from_slice(if is_plain_word(segment) { segment } else { b"?" });
    }
}

/// Such as `admin` or `v2`. Any other segment of a prefix may be an id.
fn is_plain_word(segment: &[u8]) -> bool {
    let digits = segment.iter().rev().take_while(|it| it.is_ascii_digit()).count();
    let word = &segment[..segment.len() - digits];
    digits <= 2
        && word.len() <= 31
        && word.first().is_some_and(u8::is_ascii_alphabetic)
        && word.iter().all(|it| it.is_ascii_alphabetic() || b"_.-".contains(it))
}
