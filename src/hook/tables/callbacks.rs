//! The user's callbacks. Whatever they do, nothing is raised into the program.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::exceptions::{PyBaseException, PyRecursionError};
use pyo3::ffi;
use pyo3::prelude::*;

use super::interpreter::State;
use super::objects::{class_name, or_none, support, text, warn, wide_int};
use super::store::Store;
use super::thread::Answers;
use crate::profile::{ContextId, Tag};

pub struct Callback {
    function: Py<PyAny>,
    /// What messages call it.
    role: &'static str,
    is_dropped: AtomicBool,
}

/// An exception that a signal handler raised inside a callback is on its way back to the program.
static REDELIVERING: AtomicBool = AtomicBool::new(false);

impl Callback {
    pub fn new(function: Py<PyAny>, role: &'static str) -> Arc<Self> {
        Arc::new(Self { function, role, is_dropped: false.into() })
    }

    fn is_in_use(&self) -> bool {
        !self.is_dropped.load(Relaxed)
    }

    /// `None` if there is no answer this time. The first failure is reported.
    pub fn call<T>(
        &self,
        state: State<'_>,
        argument: Option<&Bound<'_, PyAny>>,
        expected: &str,
        parse: impl FnOnce(&Bound<'_, PyAny>) -> Option<T>,
    ) -> Option<T> {
        if REDELIVERING.load(Relaxed) {
            return None;
        }
        let (py, function) = (state.py, self.function.bind(state.py));
        state.untraced(|| {
            let result = call_or_hang(function, argument);
            let problem = match result.map_err(|error| error.into_value(py).into_bound(py)) {
                Ok(answer) => match parse(&answer) {
                    Some(parsed) => return Some(parsed),
                    None => format!("returned {}, not {expected}", class_name(&answer)),
                },
                // The program is near its recursion limit; the callback is not at fault.
                Err(error) if error.is_instance_of::<PyRecursionError>() => return None,
                Err(error) => explain(error)?,
            };
            if !self.is_dropped.swap(true, Relaxed) {
                warn(py, &format!("[callback-failed] the {} {problem}", self.role));
            }
            None
        })
    }
}

/// Older Pythons end a daemon thread with `pthread_exit` if it wants the GIL during finalization,
/// and unwinding through Rust would abort the process. Such a thread hangs instead, as in 3.14.
#[inline(never)]
fn call_or_hang<'py>(
    function: &Bound<'py, PyAny>,
    argument: Option<&Bound<'_, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Object = *mut ffi::PyObject;
    type Call = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;
    struct Hang;
    impl Drop for Hang {
        fn drop(&mut self) {
            loop {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
    }
    let (count, arguments) =
        (argument.is_some().into(), [argument.map_or(null_mut(), Bound::as_ptr)]);
    // SAFETY: `Call` is the function's signature, except that it may unwind, which `black_box` keeps
    // the optimizer from ruling out. The objects are alive, and the result is a new reference or null.
    unsafe {
        let call = std::mem::transmute::<*const (), Call>(std::hint::black_box(
            ffi::PyObject_Vectorcall as *const (),
        ));
        let hang = Hang;
        let result = call(function.as_ptr(), arguments.as_ptr(), count, null_mut());
        std::mem::forget(hang);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

/// Says what the callback raised; `None` if it was really a signal handler that did.
fn explain(error: Bound<'_, PyBaseException>) -> Option<String> {
    extern "C" fn raise(error: *mut c_void) -> c_int {
        REDELIVERING.store(false, Relaxed);
        // SAFETY: the main thread runs pending calls attached, and this one owns the reference.
        unsafe {
            ffi::PyErr_SetObject(ffi::Py_TYPE(error.cast()).cast(), error.cast());
            ffi::Py_DECREF(error.cast());
        }
        -1
    }
    let py = error.py();
    let explanation = or_none(py, support(py).call_method1("explain_failure", (&error,)));
    if !explanation.as_ref().is_some_and(|explanation| explanation.is_none()) {
        let explanation = explanation.and_then(|explanation| text(&explanation));
        return Some(format!("raised {}", explanation.unwrap_or_else(|| class_name(&error))));
    }
    // SAFETY: `raise` takes over the reference; if the queue is full, it leaks.
    let queued = unsafe { ffi::Py_AddPendingCall(Some(raise), error.into_ptr().cast()) } == 0;
    REDELIVERING.store(queued, Relaxed);
    None
}

#[derive(Clone, Default)]
pub struct Callbacks {
    pub context_id: Option<Arc<Callback>>,
    pub context_name: Option<Arc<Callback>>,
    pub tag: Option<Arc<Callback>>,
}

fn in_use(callback: &Option<Arc<Callback>>) -> Option<&Callback> {
    callback.as_deref().filter(|callback| callback.is_in_use())
}

pub fn parse_tag(object: &Bound<'_, PyAny>) -> Option<Tag> {
    wide_int(object).map(Tag::Int).or_else(|| text(object).map(Tag::Text))
}

impl Callbacks {
    pub fn has_context_id(&self) -> bool {
        in_use(&self.context_id).is_some()
    }

    pub fn runs_before_each_call(&self) -> bool {
        self.has_context_id() || in_use(&self.tag).is_some()
    }

    /// New answers, or the previous ones where a callback has none this time.
    pub fn ask(&self, state: State<'_>, previous: Answers) -> Answers {
        let context =
            in_use(&self.context_id).and_then(|c| c.call(state, None, "a 64-bit int", wide_int));
        let tag =
            in_use(&self.tag).and_then(|c| c.call(state, None, "a 64-bit int or a str", parse_tag));
        self.still_valid(Answers {
            context: context.or(previous.context),
            tag: tag.or(previous.tag),
        })
    }

    pub fn still_valid(&self, answers: Answers) -> Answers {
        let context = answers.context.filter(|_| self.has_context_id());
        Answers { context, tag: answers.tag.filter(|_| in_use(&self.tag).is_some()) }
    }

    /// Says whether the context needs no more asking about.
    pub fn name_context(
        &self,
        state: State<'_>,
        session: &Store,
        id: ContextId,
        may_ask: bool,
    ) -> bool {
        let Some(callback) = in_use(&self.context_name).filter(|_| !session.named.contains(&id))
        else {
            return true;
        };
        let parse = |answer: &Bound<'_, PyAny>| {
            if answer.is_none() { Some(None) } else { text(answer).map(Some) }
        };
        let name = may_ask.then(|| callback.call(state, None, "a str or None", parse)).flatten();
        let Some(name) = name.flatten() else { return false };
        session.named.insert(id);
        session
            .ledger
            .describe(id, |context| (context.name, context.thread_name) = (name.clone(), name));
        true
    }
}
