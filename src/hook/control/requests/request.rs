//! One request or job. Its work is set aside until the framework has routed it, and only then gets its tag.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use yrs_model::{RequestKind, Tag, Text};
use yrs_recorder::PathShape;
use yrs_recorder::ledger::CaptureWork;

use super::routes;
use super::tagger::{Tagger, call_helper};
use super::timer::Timer;
use crate::hook::attribution::routing;
use crate::hook::control::captures::{Opened, Purpose};
use crate::hook::cpython::door::Owned;
use crate::hook::cpython::lookups::find_in;
use crate::hook::cpython::objects::{is_true, item, text};
use crate::hook::cpython::{Fallible, State, strings};
use crate::hook::tables::parse_tag;

struct Recorded {
    opened: Opened,
    is_entered: AtomicBool,
    /// Set if the request is dropped while it is entered, since nothing else would leave its capture.
    is_abandoned: Arc<AtomicBool>,
}

impl Recorded {
    fn enter(&self, py: Python<'_>) -> Fallible<()> {
        self.is_entered.store(true, Relaxed);
        self.opened.enter(py, Some(self.is_abandoned.clone()))
    }

    fn leave(&self, py: Python<'_>) -> Fallible<()> {
        if self.is_entered.load(Relaxed) && self.opened.leave(py)? {
            self.is_entered.store(false, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.is_abandoned.store(*self.is_entered.get_mut(), Relaxed);
    }
}

enum Work {
    Recorded(Box<Recorded>),
    Timed(Timer),
}

impl Work {
    #[cold]
    fn recorded(py: Python<'_>, purpose: Purpose) -> Fallible<Self> {
        let opened = Opened::new(py, purpose)?;
        let (is_entered, is_abandoned) = Default::default();
        Ok(Self::Recorded(Recorded { opened, is_entered, is_abandoned }.into()))
    }
}

pub struct Request {
    work: Work,
    kind: RequestKind,
    /// The environ, the scope, aiohttp's request, Celery's message or RQ's job.
    pub description: Owned,
    /// See [`routes::arrival`].
    arrived: Option<Py<PyString>>,
    tagger: Py<Tagger>,
    /// A middleware has the last word on a request that the hook has found.
    later_tagger: OnceLock<Py<Tagger>>,
    is_tagged: AtomicBool,
    has_trailers: AtomicBool,
    is_finished: AtomicBool,
}

impl Request {
    /// One that `is_inner` only collects the profile of a request that something further out counts.
    pub fn new(
        state: State<'_>,
        tagger: &Bound<'_, Tagger>,
        (kind, description): (RequestKind, &Bound<'_, PyAny>),
        wants_profile: bool,
        is_inner: bool,
    ) -> Fallible<Self> {
        let arrived = routes::arrival(state, kind, description);
        let (shape, keep_slowest) =
            (path_shape(kind, description, arrived.as_ref()), tagger.get().keep_slowest);
        let recorded = |purpose| Work::recorded(state.py, purpose);
        let work = match is_inner {
            true => recorded(Purpose::InnerRequest)?,
            false => match Timer::begin(state, shape)? {
                Some(timer) => Work::Timed(timer),
                None => recorded(Purpose::Request { wants_profile, keep_slowest, shape })?,
            },
        };
        let (later_tagger, has_trailers, is_finished) = Default::default();
        let request = Self {
            work,
            kind,
            description: description.clone().into(),
            arrived: arrived.map(Bound::unbind),
            tagger: tagger.clone().unbind(),
            later_tagger,
            is_tagged: is_inner.into(),
            has_trailers,
            is_finished,
        };
        if matches!(kind, RequestKind::Wsgi | RequestKind::Asgi) {
            request.show_in_dumps(description);
        }
        Ok(request)
    }

    fn recorded(&self) -> Option<&Recorded> {
        match &self.work {
            Work::Recorded(recorded) => Some(recorded),
            Work::Timed(_) => None,
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.recorded().is_some()
    }

    pub fn id(&self) -> u64 {
        match &self.work {
            Work::Recorded(it) => it.opened.capture.id,
            Work::Timed(timer) => timer.id(),
        }
    }

    /// `description` is a scope or an environ, which must outlive the request.
    pub fn show_in_dumps(&self, description: &Bound<'_, PyAny>) {
        self.recorded()
            .inspect(|it| it.opened.capture.set_description(description.as_ptr().addr()));
    }

    #[inline]
    pub fn enter(&self, py: Python<'_>) -> Fallible<()> {
        self.recorded().map_or(Ok(()), |it| it.enter(py))
    }

    pub fn leave(&self, py: Python<'_>) -> Fallible<()> {
        self.recorded().map_or(Ok(()), |it| it.leave(py))
    }

    /// The request's elapsed time ends here, though its work may go on.
    pub fn answer(&self, py: Python<'_>) {
        match &self.work {
            Work::Recorded(it) => it.opened.answer(py),
            Work::Timed(timer) => timer.answer(),
        }
    }

    pub fn tagger(&self) -> &Tagger {
        self.later_tagger.get().unwrap_or(&self.tagger).get()
    }

    pub fn hand_over_to(&self, middleware: &Bound<'_, Tagger>) {
        self.later_tagger.get_or_init(|| middleware.clone().unbind());
    }

    /// Only the first call counts.
    #[inline]
    pub fn choose_tag(&self, state: State<'_>) -> Fallible<()> {
        if self.is_tagged.load(Relaxed) { Ok(()) } else { self.set_route(state) }
    }

    #[inline(never)]
    fn set_route(&self, state: State<'_>) -> Fallible<()> {
        if !self.is_tagged.swap(true, Relaxed) {
            let tag = match self.kind {
                RequestKind::Celery | RequestKind::Rq => self.job_tag(state.py),
                _ => self.route_tag(state)?,
            };
            match &self.work {
                Work::Recorded(it) => it.opened.set_route(state.py, tag),
                Work::Timed(timer) => timer.set_route(state.py, tag),
            }
        }
        Ok(())
    }

    #[cold]
    fn job_tag(&self, py: Python<'_>) -> Tag {
        let job = job_name(self.kind, self.description.bind(py));
        self.tagger().admit(Tag::Text(job.unwrap_or("<unknown job>".into())))
    }

    fn route_tag(&self, state: State<'_>) -> Fallible<Tag> {
        let (kind, description) = (self.kind, self.description.bind(state.py));
        let tagger = self.tagger();
        let template = match kind {
            RequestKind::Aiohttp => routes::aiohttp_template(description),
            _ => {
                let arrived = self.arrived.as_ref().map(|it| it.bind(state.py));
                let noted = || routing::find(state.py, self.id());
                routes::template(state, tagger, (kind, description, arrived), noted)?
            }
        };
        match template.parts() {
            [[], []] => self.tag_without_route(state),
            parts => Ok(tagger.admit_route(method(kind, description), parts)),
        }
    }

    #[cold]
    fn tag_without_route(&self, state: State<'_>) -> Fallible<Tag> {
        let (tagger, description) = (self.tagger(), self.description.bind(state.py));
        if let Some(namer) = &tagger.helpers.name
            && let Some(tag) =
                call_helper(state, namer, [description])?.as_ref().and_then(parse_tag)
        {
            return Ok(tagger.admit(tag));
        }
        Ok(tagger.admit_route(method(self.kind, description), [b"", b"<no route>"]))
    }

    /// An ASGI message has been sent, so the request has been routed, and its response may have ended.
    #[inline]
    pub fn note_sent(&self, state: State<'_>, message: &Bound<'_, PyAny>) -> Fallible<()> {
        self.choose_tag(state)?;
        if self.ends_response(message) == Some(true) {
            self.answer(state.py);
        }
        Ok(())
    }

    #[inline]
    fn ends_response(&self, message: &Bound<'_, PyAny>) -> Option<bool> {
        let names = strings();
        let is_set = |key| item(message, key).is_some_and(|it| is_true(&it));
        let kind = item(message, &names.message_type)?.cast_into::<PyString>().ok()?;
        let has_trailers = self.has_trailers.load(Relaxed);
        Some(match kind.to_str().unwrap_or_default() {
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
        })
    }

    /// Leaves the request, if it has been entered. Only the first call counts. It gives the request's own work, if that was wanted.
    #[inline]
    pub fn finish(&self, state: State<'_>) -> Fallible<Option<Box<CaptureWork>>> {
        if self.is_finished.swap(true, Relaxed) {
            return Ok(None);
        }
        match &self.work {
            Work::Recorded(it) => self.close(state, it),
            Work::Timed(timer) => {
                self.choose_tag(state)?;
                timer.end(state.py);
                Ok(None)
            }
        }
    }

    #[inline(never)]
    fn close(&self, state: State<'_>, recorded: &Recorded) -> Fallible<Option<Box<CaptureWork>>> {
        recorded.leave(state.py)?;
        self.choose_tag(state)?;
        let work = recorded.opened.close(state.py)?;
        Ok(recorded.opened.wants_profile().then(|| work.into()))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&*self.description)?;
        visit.call(&self.tagger)
    }
}

/// RQ's is known only once the job has been unpickled.
#[cold]
fn job_name(kind: RequestKind, job: &Bound<'_, PyAny>) -> Option<Text> {
    text(&find_in(job, &[if kind == RequestKind::Celery { "task" } else { "_func_name" }])?)
}

fn method(kind: RequestKind, description: &Bound<'_, PyAny>) -> &'static str {
    routes::method(match kind {
        RequestKind::Wsgi => item(description, &strings().wsgi_method),
        RequestKind::Asgi => item(description, &strings().method),
        _ => find_in(description, &["_method"]),
    })
}

fn path_shape(
    kind: RequestKind,
    description: &Bound<'_, PyAny>,
    arrived: Option<&Bound<'_, PyString>>,
) -> PathShape {
    let path = match kind {
        RequestKind::Wsgi => arrived.cloned().map(Bound::into_any),
        RequestKind::Asgi => item(description, &strings().path),
        RequestKind::Aiohttp => find_in(description, &["_rel_url._path"]),
        RequestKind::Celery | RequestKind::Rq => {
            return PathShape::of_name(&job_name(kind, description));
        }
    };
    routes::path_shape(
        method(kind, description),
        routes::bytes(path.as_ref().and_then(|it| it.cast().ok())),
    )
}
