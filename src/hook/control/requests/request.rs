//! One request or job. Its work is set aside until the framework has routed it, and only then gets its tag.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxBuildHasher;
use yrs_model::{RequestKind, Tag, Text};
use yrs_recorder::ledger::CaptureWork;

use super::routes;
use super::tagger::{Tagger, call_helper};
use crate::hook::control::captures::{Opened, Purpose};
use crate::hook::cpython::door::Owned;
use crate::hook::cpython::lookups::find_in;
use crate::hook::cpython::objects::{is_true, item, text};
use crate::hook::cpython::{Fallible, State, strings};
use crate::hook::tables::parse_tag;

/// Each kind of aiohttp resource keeps its template under another name.
const AIOHTTP_ROUTES: [&str; 3] = [
    "_match_info._route._resource._path",
    "_match_info._route._resource._formatter",
    "_match_info._route._resource._prefix",
];

pub struct Request {
    pub opened: Opened,
    kind: RequestKind,
    /// The environ, the scope, aiohttp's request, Celery's message or RQ's job.
    pub description: Owned,
    /// See [`routes::arrival`].
    arrived: Text,
    tagger: Py<Tagger>,
    /// A middleware has the last word on a request that the hook has found.
    later_tagger: OnceLock<Py<Tagger>>,
    is_tagged: AtomicBool,
    has_trailers: AtomicBool,
    is_finished: AtomicBool,
}

impl Request {
    /// With [`Purpose::Block`], it only collects the profile of a request that something further out counts.
    pub fn new(
        state: State<'_>,
        tagger: &Bound<'_, Tagger>,
        (kind, description): (RequestKind, &Bound<'_, PyAny>),
        purpose: Purpose,
    ) -> Fallible<Self> {
        let is_tagged = AtomicBool::new(purpose == Purpose::Block);
        let (opened, mut arrived) = (Opened::new(state.py, purpose)?, Text::default());
        if matches!(kind, RequestKind::Wsgi | RequestKind::Asgi) {
            opened.capture.set_description(description.as_ptr().addr());
            arrived = routes::arrival(state, kind, description);
        }
        opened.capture.set_path_shape(path_shape(kind, description, &arrived));
        let (tagger, description) = (tagger.clone().unbind(), description.clone().into());
        let (later_tagger, has_trailers, is_finished) = Default::default();
        Ok(Self {
            opened,
            kind,
            description,
            arrived,
            tagger,
            later_tagger,
            is_tagged,
            has_trailers,
            is_finished,
        })
    }

    pub fn tagger(&self) -> &Tagger {
        self.later_tagger.get().unwrap_or(&self.tagger).get()
    }

    pub fn hand_over_to(&self, middleware: &Bound<'_, Tagger>) {
        self.later_tagger.get_or_init(|| middleware.clone().unbind());
    }

    /// Only the first call counts.
    pub fn choose_tag(&self, state: State<'_>) -> Fallible<()> {
        if !self.is_tagged.swap(true, Relaxed) {
            let tag = self.find_tag(state)?;
            self.opened.set_route(state.py, self.tagger().admit(tag));
        }
        Ok(())
    }

    fn find_tag(&self, state: State<'_>) -> Fallible<Tag> {
        let (kind, description) = (self.kind, self.description.bind(state.py));
        let route = match kind {
            RequestKind::Celery | RequestKind::Rq => {
                return Ok(Tag::Text(
                    job_name(kind, description).unwrap_or("<unknown job>".into()),
                ));
            }
            RequestKind::Aiohttp => text_at(description, &AIOHTTP_ROUTES).unwrap_or_default(),
            RequestKind::Wsgi | RequestKind::Asgi => {
                let noted = || self.opened.framework_request(state.py);
                routes::template(state, self.tagger(), (kind, description, &self.arrived), noted)?
            }
        };
        if route.is_empty()
            && let Some(name) = &self.tagger().helpers.name
            && let Some(tag) = call_helper(state, name, [description])?.as_ref().and_then(parse_tag)
        {
            return Ok(tag);
        }
        let route = if route.is_empty() { b"<no route>" } else { route.as_bytes() };
        Ok(Tag::Text(Text::join(&[method(kind, description).as_bytes(), b" ", route])))
    }

    /// An ASGI message has been sent, which may end the response.
    pub fn note_sent(&self, message: &Bound<'_, PyAny>) -> Option<()> {
        let names = strings();
        let is_set = |key| item(message, key).is_some_and(|it| is_true(&it));
        let kind = item(message, &names.message_type)?.cast_into::<PyString>().ok()?;
        let has_trailers = self.has_trailers.load(Relaxed);
        let is_last = match kind.to_string_lossy().as_ref() {
            "http.response.start" => {
                self.has_trailers.store(is_set(&names.trailers), Relaxed);
                false
            }
            "http.response.body"
            | "http.response.zerocopysend"
            | "websocket.http.response.body" => !has_trailers && !is_set(&names.more_body),
            "http.response.pathsend" | "websocket.close" => !has_trailers,
            "http.response.trailers" => !is_set(&names.more_trailers),
            _ => false,
        };
        is_last.then(|| self.opened.answer(message.py()))
    }

    /// Only the first call counts. It gives the request's own work, if that was wanted.
    pub fn finish(&self, state: State<'_>) -> Fallible<Option<CaptureWork>> {
        if self.is_finished.swap(true, Relaxed) {
            return Ok(None);
        }
        self.choose_tag(state)?;
        let work = self.opened.close(state.py)?;
        Ok(self.opened.wants_profile().then_some(work))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&*self.description)?;
        visit.call(&self.tagger)
    }
}

fn text_at(object: &Bound<'_, PyAny>, lookups: &[&str]) -> Option<Text> {
    text(&find_in(object, lookups)?)
}

/// RQ's is known only once the job has been unpickled.
fn job_name(kind: RequestKind, job: &Bound<'_, PyAny>) -> Option<Text> {
    text_at(job, &[if kind == RequestKind::Celery { "task" } else { "_func_name" }])
}

fn method(kind: RequestKind, description: &Bound<'_, PyAny>) -> &'static str {
    routes::method(match kind {
        RequestKind::Wsgi => item(description, &strings().wsgi_method),
        RequestKind::Asgi => item(description, &strings().method),
        _ => find_in(description, &["_method"]),
    })
}

fn path_shape(kind: RequestKind, description: &Bound<'_, PyAny>, arrived: &Text) -> u64 {
    let path = match kind {
        RequestKind::Wsgi => arrived.clone(),
        RequestKind::Asgi => routes::text_item(description, &strings().path),
        RequestKind::Aiohttp => text_at(description, &["_rel_url._path"]).unwrap_or_default(),
        RequestKind::Celery | RequestKind::Rq => {
            return FxBuildHasher.hash_one(job_name(kind, description));
        }
    };
    routes::path_shape(method(kind, description), path.as_bytes())
}
