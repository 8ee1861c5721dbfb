//! The user's callbacks. Whatever they do, nothing is raised into the program.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use yrs_model::{ContextId, Tag, Text};

use crate::hook::cpython::objects::{class_name, text, wide_int};
use crate::hook::cpython::support::{Failure, call_unseen, warn};
use crate::hook::cpython::{State, door};

pub struct Callback {
    function: door::ProgramObject<PyAny>,
    /// The callback's name in warnings.
    kind: &'static str,
    is_dropped: AtomicBool,
}

impl Callback {
    pub fn new(function: Py<PyAny>, kind: &'static str) -> Arc<Self> {
        Arc::new(Self { function: function.into(), kind, is_dropped: false.into() })
    }

    /// `None` if there is no answer this time. The first failure is reported.
    pub fn call<T>(
        &self,
        state: State<'_>,
        argument: Option<&Bound<'_, PyAny>>,
        expected: &str,
        parse: impl FnOnce(&Bound<'_, PyAny>) -> Option<T>,
    ) -> Option<T> {
        let (py, function) = (state.py, self.function.bind(state.py));
        state.untraced(|| {
            let result = match argument {
                Some(argument) => call_unseen(function, [argument]),
                None => call_unseen(function, []),
            };
            let problem = match result {
                Ok(answer) => {
                    let parsed = parse(&answer).ok_or_else(|| class_name(&answer));
                    door::release(answer);
                    match parsed {
                        Ok(parsed) => return Some(parsed),
                        Err(class) => format!("returned {class}, not {expected}"),
                    }
                }
                Err(Failure::Interrupted) => return None,
                Err(Failure::Raised(error)) => format!("raised {error}"),
            };
            if !self.is_dropped.swap(true, Relaxed) {
                warn(py, &format!("[callback-failed] the {} {problem}", self.kind));
            }
            None
        })
    }
}

/// What the id and tag callbacks last said.
#[derive(Clone, Default)]
pub struct Answers {
    pub context: Option<ContextId>,
    pub tag: Option<Tag>,
}

#[derive(Clone, Default)]
pub struct Callbacks {
    pub context_id: Option<Arc<Callback>>,
    pub context_name: Option<Arc<Callback>>,
    pub tag: Option<Arc<Callback>>,
}

fn in_use(callback: &Option<Arc<Callback>>) -> Option<&Callback> {
    callback.as_deref().filter(|callback| !callback.is_dropped.load(Relaxed))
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

    pub fn ask_context_id(&self, state: State<'_>) -> Option<ContextId> {
        in_use(&self.context_id)?.call(state, None, "a 64-bit int", wide_int)
    }

    /// New answers, or the previous ones where a callback has none this time.
    pub fn ask(&self, state: State<'_>, previous: Answers) -> Answers {
        let context = self.ask_context_id(state).or(previous.context);
        let ask_tag = |it: &Callback| it.call(state, None, "a 64-bit int or a str", parse_tag);
        let tag = in_use(&self.tag).and_then(ask_tag).or(previous.tag);
        self.still_valid(Answers { context, tag })
    }

    pub fn still_valid(&self, answers: Answers) -> Answers {
        let context = answers.context.filter(|_| self.has_context_id());
        Answers { context, tag: answers.tag.filter(|_| in_use(&self.tag).is_some()) }
    }

    pub fn has_context_name(&self) -> bool {
        in_use(&self.context_name).is_some()
    }

    /// `None` if the callback has no name for the context yet.
    pub fn ask_context_name(&self, state: State<'_>) -> Option<Text> {
        let parse = |answer: &Bound<'_, PyAny>| {
            if answer.is_none() { Some(None) } else { text(answer).map(Some) }
        };
        in_use(&self.context_name)?.call(state, None, "a str or None", parse)?
    }
}
