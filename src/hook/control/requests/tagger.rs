//! One middleware's settings, and the tags that it has given.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use yrs_model::{Tag, Text};

use crate::hook::cpython::door::{self, Owned};
use crate::hook::cpython::exceptions::Exception;
use crate::hook::cpython::objects::or_none;
use crate::hook::cpython::support::{call_unseen, warn};
use crate::hook::cpython::{Fallible, State};

/// What is left to `yappi_rs._web`, which reports their failures itself. The usual request needs none of them.
pub struct Helpers {
    /// Starts recording, at the first request.
    pub start: Option<Owned>,
    /// Gives the tag of a request that has no route template, or `None`.
    pub name: Option<Owned>,
    /// Takes each request's own profile.
    pub deliver: Option<Owned>,
    /// Gives the templates of the Starlette mounts that a request has passed, and that of its route.
    pub search_routes: Owned,
}

#[pyclass(frozen, module = "yappi_rs._core")]
pub struct Tagger {
    pub helpers: Helpers,
    pub keep_slowest: u32,
    max_tags: usize,
    tags: Mutex<FxHashSet<Tag>>,
    /// Those of the tags that are routes, by the hash of their parts. Finding one here makes nothing new.
    routes: Mutex<FxHashMap<u64, Text>>,
    has_had_request: AtomicBool,
    has_failed: AtomicBool,
}

impl Tagger {
    pub fn new(helpers: Helpers, max_tags: usize, keep_slowest: u32) -> Self {
        let (tags, routes, has_had_request, has_failed) = Default::default();
        Self { helpers, keep_slowest, max_tags, tags, routes, has_had_request, has_failed }
    }

    /// True only once.
    pub fn is_first_request(&self) -> bool {
        !self.has_had_request.load(Relaxed) && !self.has_had_request.swap(true, Relaxed)
    }

    /// Starts recording, if the middleware is to do that.
    #[cold]
    pub fn start(&self, state: State<'_>) -> Fallible<()> {
        self.helpers.start.iter().try_for_each(|it| call_helper(state, it, []).map(drop))
    }

    /// Warns once that a request could not be recorded, which must not fail that request.
    #[cold]
    pub fn report_failure(&self, py: Python<'_>, Exception(error): Exception) {
        let error = error.into_value(py).into_bound(py).into_any();
        if !self.has_failed.swap(true, Relaxed) {
            let error = or_none(py, door::repr(&error)).unwrap_or_default();
            warn(py, &format!("[internal-error] beginning to record a request raised {error}"));
        }
        door::release(error);
    }

    /// The tag itself, unless it is new and there are too many.
    pub fn admit(&self, tag: Tag) -> Tag {
        let mut tags = self.tags.lock();
        match tags.get(&tag) {
            Some(known) => known.clone(),
            None if tags.len() >= self.max_tags => Tag::Text("<other>".into()),
            None => {
                tags.insert(tag.clone());
                tag
            }
        }
    }

    /// As [`Self::admit`], for the two parts of a route's template.
    pub fn admit_route(&self, method: &str, [prefix, route]: [&[u8]; 2]) -> Tag {
        let parts = [method.as_bytes(), b" ", prefix, route];
        let hash = parts.into_iter().fold(0, |hash, part| FxBuildHasher.hash_one((hash, part)));
        let is_it = |text: &&Text| {
            parts
                .into_iter()
                .try_fold(text.as_bytes(), <[u8]>::strip_prefix)
                .is_some_and(<[u8]>::is_empty)
        };
        let known = self.routes.lock().get(&hash).filter(is_it).cloned();
        known.map_or_else(|| self.admit_new_route(hash, &parts), Tag::Text)
    }

    #[cold]
    fn admit_new_route(&self, hash: u64, parts: &[&[u8]]) -> Tag {
        let text = Text::join(parts);
        let tag = self.admit(Tag::Text(text.clone()));
        if matches!(&tag, Tag::Text(admitted) if *admitted == text) {
            self.routes.lock().insert(hash, text);
        }
        tag
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Helpers { start, name, deliver, search_routes } = &self.helpers;
        let mut all = [start, name, deliver].into_iter().flatten().chain([search_routes]);
        all.try_for_each(|it| visit.call(&**it))
    }
}

/// A helper raises only what is the program's, such as `KeyboardInterrupt`. That must not pass through a hook.
pub fn call_helper<'py, const N: usize>(
    state: State<'py>,
    helper: &Owned,
    arguments: [&Bound<'_, PyAny>; N],
) -> Fallible<Option<Bound<'py, PyAny>>> {
    match state.is_in_callback() {
        true => Ok(call_unseen(helper.bind(state.py), arguments).ok()),
        false => Ok(Some(door::call(helper.bind(state.py), arguments)?)),
    }
}
