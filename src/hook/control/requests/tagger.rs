//! One middleware's settings, and the tags that it has given.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::{FxHashMap, FxHashSet};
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
    /// Those of the tags that are routes, by their text. Finding one here makes nothing new.
    routes: Mutex<FxHashMap<Box<[u8]>, Tag>>,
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
    pub fn start(&self, state: State<'_>) -> Fallible<()> {
        self.helpers.start.iter().try_for_each(|it| call_helper(state, it, []).map(drop))
    }

    /// Warns once that a request could not be recorded, which must not fail that request.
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

    /// As [`Self::admit`].
    pub fn admit_route(&self, text: &[u8]) -> Tag {
        let mut routes = self.routes.lock();
        routes.get(text).cloned().unwrap_or_else(|| {
            let tag = self.admit(Tag::Text(Text::new(text)));
            if routes.len() < self.max_tags {
                routes.insert(text.into(), tag.clone());
            }
            tag
        })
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
