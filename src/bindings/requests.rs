//! What the ASGI and WSGI middlewares are made of.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use yrs_model::RequestKind;

use super::markers::Captured;
use crate::hook::control::requests::{self, Helpers, Tagger, found};
use crate::hook::cpython::{Fallible, State, door};

type Object<'py> = Bound<'py, PyAny>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Tagger>()?;
    module.add_class::<Request>()
}

#[pymethods]
impl Tagger {
    #[new]
    fn from_python(
        max_tags: usize,
        keep_slowest: u32,
        search_routes: Object<'_>,
        start: Option<Object<'_>>,
        name: Option<Object<'_>>,
        deliver: Option<Object<'_>>,
    ) -> Self {
        let [start, name, deliver] = [start, name, deliver].map(|it| it.map(Into::into));
        let helpers = Helpers { start, name, deliver, search_routes: search_routes.into() };
        Self::new(helpers, max_tags, keep_slowest)
    }

    /// `None` if the request is not to be recorded. It has been entered, which spares the middleware a call.
    fn begin_asgi(this: &Bound<'_, Self>, scope: &Object<'_>) -> Fallible<Option<Py<Request>>> {
        let request = begin(this, RequestKind::Asgi, scope)?;
        request.iter().try_for_each(|it| it.get().enter(this.py()))?;
        Ok(request)
    }

    fn begin_wsgi(this: &Bound<'_, Self>, environ: &Object<'_>) -> Fallible<Option<Py<Request>>> {
        begin(this, RequestKind::Wsgi, environ)
    }

    /// Makes this the tagger of the requests that the hook finds.
    fn serve_hook(this: Py<Self>) {
        found::initialize(this);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.traverse(&visit)
    }
}

fn begin(
    tagger: &Bound<'_, Tagger>,
    kind: RequestKind,
    description: &Object<'_>,
) -> Fallible<Option<Py<Request>>> {
    let request = requests::begin_in_middleware(tagger, kind, description)?;
    let made = |it| door::without_collecting(tagger.py(), |py| Py::new(py, Request(it)));
    Ok(request.map(made).transpose()?)
}

/// Work belongs to the request from `enter` until `leave` or `finish`.
#[pyclass(frozen, module = "yappi_rs._core")]
struct Request(requests::Request);

#[pymethods]
impl Request {
    /// Otherwise a budget only times it, and `enter` and `leave` do nothing.
    #[getter]
    fn is_recorded(&self) -> bool {
        self.0.is_recorded()
    }

    fn enter(&self, py: Python<'_>) -> Fallible<()> {
        self.0.enter(py)
    }

    fn leave(&self, py: Python<'_>) -> Fallible<()> {
        self.0.leave(py)
    }

    /// Call as the response begins, since the framework has routed the request by then.
    fn choose_tag(&self, py: Python<'_>) -> Fallible<()> {
        self.0.choose_tag(State::of(py))
    }

    /// Also chooses the tag.
    fn note_sent(&self, message: &Object<'_>) -> Fallible<()> {
        self.0.note_sent(State::of(message.py()), message)
    }

    /// The response has ended, though the request's work may go on.
    fn answer(&self, py: Python<'_>) {
        self.0.answer(py);
    }

    /// Only the first call counts.
    fn finish(&self, py: Python<'_>) -> Fallible<()> {
        let work = self.0.finish(State::of(py))?;
        if let Some((work, deliver)) = work.zip(self.0.tagger().helpers.deliver.as_ref()) {
            let work = Bound::new(py, Captured::from(*work))?;
            door::call(deliver.bind(py), [&work, self.0.description.bind(py)])?;
        }
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }
}
