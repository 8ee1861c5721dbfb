//! Decides what becomes of a request that reaches one of our middlewares.

use pyo3::prelude::*;
use yrs_model::RequestKind;

use super::found;
use super::request::Request;
use super::tagger::Tagger;
use crate::hook::control::{labels, subscriptions};
use crate::hook::cpython::{Fallible, State};
use crate::hook::state::{engine, may_be_running, may_have_budget};
use crate::hook::tables::{SubscriberKind, Subscription};

/// `None` if the request is to pass straight through.
pub fn begin_in_middleware(
    middleware: &Bound<'_, Tagger>,
    kind: RequestKind,
    description: &Bound<'_, PyAny>,
) -> Fallible<Option<Request>> {
    let (state, tagger) = (State::of(middleware.py()), middleware.get());
    // The middleware must not turn the budget of `yrs run` into exact recording.
    let is_run_on_budget = || {
        let is_it =
            |it: &Subscription| it.kind == SubscriberKind::Command && it.options.budget.is_some();
        may_have_budget() && engine().settings().subscriptions.iter().any(is_it)
    };
    if tagger.is_first_request() && !is_run_on_budget() {
        tagger.start(state)?;
    }
    if !may_be_running() && !may_have_budget() {
        return Ok(None);
    }
    let wants_profile =
        tagger.helpers.deliver.is_some() && (subscriptions::is_running() || is_run_on_budget());
    // Whatever is further out counts a request that has passed it, and gives it its whole route.
    let is_inner = labels::is_within_request(state.py);
    if is_inner {
        found::hand_over_to(middleware);
        if !wants_profile || labels::is_cut(state.py) {
            return Ok(None);
        }
    }
    let begun = Request::new(state, middleware, (kind, description), wants_profile, is_inner);
    Ok(begun.map_err(|error| tagger.report_failure(state.py, error)).ok())
}
