//! Route templates, as each framework reveals them. None of the application's code is run.

use std::borrow::Cow;
use std::hash::Hasher;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rustc_hash::FxHasher;
use yrs_model::RequestKind;
use yrs_recorder::PathShape;

use super::tagger::{Tagger, call_helper};
use crate::hook::cpython::lookups::find_in;
use crate::hook::cpython::objects::{item, or_none, stored_attribute, text};
use crate::hook::cpython::{Fallible, State, strings};

type Object<'py> = Bound<'py, PyAny>;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// What hands a WSGI application the requests under a prefix, as opposed to a server that has one.
const DISPATCHERS: [&str; 4] =
    ["werkzeug.middleware.dispatcher", "starlette.middleware.wsgi", "a2wsgi.", "asgiref.wsgi"];

/// Each kind of aiohttp resource keeps its template under another name.
const AIOHTTP_ROUTES: [&str; 3] = [
    "_match_info._route._resource._path",
    "_match_info._route._resource._formatter",
    "_match_info._route._resource._prefix",
];

/// A route's template, in two parts so that the usual one need not be copied.
pub struct Template<'py> {
    /// What mounts or dispatchers have taken, and what the framework leaves off the start of its templates.
    pub prefix: Cow<'static, [u8]>,
    pub route: Option<Bound<'py, PyString>>,
}

impl<'py> Template<'py> {
    fn of(route: Bound<'py, PyString>) -> Self {
        Self { prefix: Cow::default(), route: Some(route) }
    }

    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.prefix, bytes(self.route.as_ref())]
    }
}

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

/// What [`template`] must know of a request as it came, before any dispatcher changed it.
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
    match bytes(prefix.as_ref()) {
        [] => path,
        prefix => with_dispatched_prefix(state, prefix, path),
    }
}

#[cold]
fn with_dispatched_prefix<'py>(
    state: State<'py>,
    prefix: &[u8],
    path: Option<Bound<'py, PyString>>,
) -> Option<Bound<'py, PyString>> {
    if !state.frames().any(|frame| DISPATCHERS.iter().any(|it| frame.is_in_module(it))) {
        return path;
    }
    let whole = [prefix, bytes(path.as_ref())].concat();
    Some(PyString::new(state.py, &String::from_utf8_lossy(&whole)))
}

#[cold]
pub fn aiohttp_template<'py>(request: &Object<'py>) -> Template<'py> {
    let route = find_in(request, &AIOHTTP_ROUTES).and_then(|it| text(&it));
    Template { prefix: route.unwrap_or_default().as_bytes().to_vec().into(), route: None }
}

/// Of a WSGI or ASGI request. It is empty if there is no route. `noted` gives the framework's own object for the request.
pub fn template<'py>(
    state: State<'py>,
    tagger: &Tagger,
    (kind, description, arrived): (RequestKind, &Object<'py>, Option<&Bound<'py, PyString>>),
    noted: impl FnOnce() -> Option<Object<'py>>,
) -> Fallible<Template<'py>> {
    let mut mounts = None;
    if kind == RequestKind::Asgi && item(description, &strings().endpoint).is_some() {
        if let Some(route) = starlette_route(description) {
            return Ok(Template::of(route));
        }
        let route;
        [mounts, route] = search_starlette_routes(state, tagger, description, arrived)?;
        if !bytes(route.as_ref()).is_empty() {
            return Ok(Template { prefix: bytes(mounts.as_ref()).to_vec().into(), route });
        }
    }
    let (mounts, matched) = (bytes(mounts.as_ref()), |request| matched_by(&request));
    let found = (noted().and_then(matched))
        .or_else(|| item(description, &strings().werkzeug_request).and_then(matched))
        .or_else(|| calling_django_requests(state).find_map(matched));
    let Some(Matched { start, route, path: inner_path }) = found else {
        return Ok(Template { prefix: mounts.to_vec().into(), route: None });
    };
    let (path, root) = match kind {
        RequestKind::Wsgi => (arrived.cloned(), None),
        _ => (
            string_item(description, &strings().path),
            string_item(description, &strings().root_path),
        ),
    };
    let (path, inner_path) = (bytes(path.as_ref()), bytes(Some(&inner_path)));
    let path = path.strip_prefix(bytes(root.as_ref())).unwrap_or(path);
    let prefix = match mounts.is_empty() && path == inner_path {
        true => start.as_bytes().into(),
        false => whole_prefix(mounts, path, inner_path, start).into(),
    };
    Ok(Template { prefix, route: Some(route) })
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
    let handlers = state.frames().filter(|it| it.is_in_module("django.core.handlers."));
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

/// The mounts' templates, what dispatchers have taken off the start of the path, and the start of the route.
#[cold]
fn whole_prefix(mounts: &[u8], outer_path: &[u8], inner_path: &[u8], start: &str) -> Vec<u8> {
    let taken = segments(outer_path).count().saturating_sub(segments(inner_path).count());
    let mut prefix = mounts.to_vec();
    for segment in segments(outer_path).take(taken) {
        prefix.push(b'/');
        prefix.extend_from_slice(if is_plain_word(segment) { segment } else { b"?" });
    }
    prefix.extend_from_slice(start.as_bytes());
    prefix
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
