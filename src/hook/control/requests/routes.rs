//! Route templates, as each framework reveals them. None of the application's code is run.

use std::hash::Hasher;

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rustc_hash::FxHasher;
use yrs_model::{RequestKind, Text};

use super::tagger::{Tagger, call_helper};
use crate::hook::cpython::objects::{item, stored_attribute, text};
use crate::hook::cpython::{Fallible, State, strings};

type Object<'py> = Bound<'py, PyAny>;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// What hands a WSGI application the requests under a prefix, as opposed to a server that has one.
const DISPATCHERS: [&str; 4] =
    ["werkzeug.middleware.dispatcher", "starlette.middleware.wsgi", "a2wsgi.", "asgiref.wsgi"];

pub fn text_item(dict: &Object<'_>, key: &Py<PyString>) -> Text {
    item(dict, key).as_ref().and_then(text).unwrap_or_default()
}

fn attribute_if_set<'py>(object: &Object<'py>, name: &Py<PyString>) -> Option<Object<'py>> {
    stored_attribute(object, name.bind(object.py())).filter(|it| !it.is_none())
}

fn text_attribute(object: &Object<'_>, name: &Py<PyString>) -> Option<Text> {
    text(&attribute_if_set(object, name)?)
}

/// A client can send any word as its method, which must not become a tag. A WebSocket has none.
pub fn method(given: Option<Object<'_>>) -> &'static str {
    let Some(given) = given else { return "WEBSOCKET" };
    let given = given.cast::<PyString>().ok();
    METHODS.into_iter().find(|&it| given.is_some_and(|given| given == it)).unwrap_or("OTHER")
}

/// A guess at the route, for before it is known: a hash of the method, and of the path without its ids.
pub fn path_shape(method: &str, path: &[u8]) -> u64 {
    let mut shape = FxHasher::default();
    shape.write(method.as_bytes());
    for segment in path.split(|&it| it == b'/') {
        shape.write(if is_plain_word(segment) { segment } else { b"?" });
    }
    shape.finish()
}

/// What [`template`] must know of a request as it came, before any dispatcher changed it.
///
/// For ASGI that is the prefix that it is served under, and for WSGI the path that is to be routed.
pub fn arrival(state: State<'_>, kind: RequestKind, description: &Object<'_>) -> Text {
    if kind != RequestKind::Wsgi {
        return text_item(description, &strings().root_path);
    }
    let [prefix, path] =
        [&strings().wsgi_prefix, &strings().wsgi_path].map(|key| text_item(description, key));
    let is_dispatcher = |module: Text| DISPATCHERS.iter().any(|it| module.starts_with(it));
    match !prefix.is_empty() && state.frames().filter_map(|it| it.module()).any(is_dispatcher) {
        true => Text::join(&[prefix.as_bytes(), path.as_bytes()]),
        false => path,
    }
}

/// Of a WSGI or ASGI request, and empty if it has no route. `noted` is the framework's own object for it.
pub fn template<'py>(
    state: State<'py>,
    tagger: &Tagger,
    (kind, description, arrived): (RequestKind, &Object<'py>, &Text),
    noted: impl FnOnce() -> Option<Object<'py>>,
) -> Fallible<Text> {
    let mut mounts = Text::default();
    if item(description, &strings().endpoint).is_some() {
        let [passed, route] = match starlette_route(description) {
            Some(route) => return Ok(route),
            None => search_starlette_routes(state, tagger, description, arrived)?,
        };
        if !route.is_empty() {
            return Ok(Text::join(&[passed.as_bytes(), route.as_bytes()]));
        }
        mounts = passed;
    }
    let matched = |request: Object<'_>| matched_by(&request);
    let found = (noted().and_then(matched))
        .or_else(|| item(description, &strings().werkzeug_request).and_then(matched))
        .or_else(|| calling_django_requests(state).find_map(matched));
    let Some((route, inner_path)) = found else { return Ok(mounts) };
    let prefix = match kind {
        RequestKind::Wsgi => dispatched_prefix(arrived.as_bytes(), inner_path.as_bytes()),
        _ => {
            let [path, root] =
                [&strings().path, &strings().root_path].map(|key| text_item(description, key));
            let path = path.as_bytes();
            dispatched_prefix(
                path.strip_prefix(root.as_bytes()).unwrap_or(path),
                inner_path.as_bytes(),
            )
        }
    };
    Ok(Text::join(&[mounts.as_bytes(), &prefix, route.as_bytes()]))
}

/// The usual case, in which no mount has been passed and the route has put itself in the scope.
fn starlette_route(scope: &Object<'_>) -> Option<Text> {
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
    text_attribute(&with_prefix.unwrap_or(route), &names.path).filter(|it| !it.is_empty())
}

fn search_starlette_routes(
    state: State<'_>,
    tagger: &Tagger,
    scope: &Object<'_>,
    arrived: &Text,
) -> Fallible<[Text; 2]> {
    let arrived = PyString::new(state.py, &arrived.to_unicode());
    let found = call_helper(state, &tagger.helpers.search_routes, [scope, &arrived])?;
    let found = found.and_then(|it| it.cast_into::<PyTuple>().ok());
    let mut parts = found.into_iter().flatten().map(|it| text(&it).unwrap_or_default());
    Ok(std::array::from_fn(|_| parts.next().unwrap_or_default()))
}

/// For when no hook has seen the routing. Django's request is in sight only while its handler is calling.
fn calling_django_requests(state: State<'_>) -> impl Iterator<Item = Object<'_>> {
    let is_handler = |module: Text| module.starts_with("django.core.handlers.");
    let handlers = state.frames().filter(move |it| it.module().is_some_and(is_handler));
    handlers.filter_map(|it| it.variable("request"))
}

/// The template that Flask or Django has matched, and the path that it was given.
fn matched_by(request: &Object<'_>) -> Option<(Text, Text)> {
    let names = strings();
    if let Some(found) = attribute_if_set(request, &names.resolver_match) {
        let route = Text::join(&[b"/", text_attribute(&found, &names.route)?.as_bytes()]);
        return Some((route, text_attribute(request, &names.path_info)?));
    }
    let rule = text_attribute(&attribute_if_set(request, &names.url_rule)?, &names.rule)?;
    Some((rule, text_attribute(request, &names.path)?))
}

/// What dispatchers have taken off the start of a path.
fn dispatched_prefix(outer_path: &[u8], inner_path: &[u8]) -> Vec<u8> {
    fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        path.split(|&it| it == b'/').filter(|it| !it.is_empty())
    }
    let taken = segments(outer_path).count().saturating_sub(segments(inner_path).count());
    let shown =
        segments(outer_path).take(taken).map(|it| if is_plain_word(it) { it } else { b"?" });
    shown.flat_map(|it| [b"/", it]).flatten().copied().collect()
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
