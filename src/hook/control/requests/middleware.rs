//! Decides what becomes of a request that reaches one of our middlewares.

use pyo3::prelude::*;
use yrs_model::RequestKind;

use super::found;
use super::request::Request;
use super::tagger::Tagger;
use crate::hook::control::captures::Purpose;
use crate::hook::control::{labels, subscriptions};
use crate::hook::cpython::{Fallible, State};
use crate::hook::state::engine;

/// `None` if the request is to pass straight through.
pub fn begin_in_middleware(
    middleware: &Bound<'_, Tagger>,
    kind: RequestKind,
    description: &Bound<'_, PyAny>,
) -> Fallible<Option<Request>> {
    let (state, tagger) = (State::of(middleware.py()), middleware.get());
    tagger.start_if_first(state)?;
    if !engine().is_recording() {
        return Ok(None);
    }
    let wants_profile = tagger.helpers.deliver.is_some() && subscriptions::is_running();
    let mut purpose = Purpose::Request { wants_profile, keep_slowest: tagger.keep_slowest };
    // Whatever is further out counts a request that has passed it, and gives it its whole route.
    if labels::is_within_request(state.py) {
        found::hand_over_to(middleware);
        if !wants_profile {
            return Ok(None);
        }
        purpose = Purpose::Block;
    }
    let begun = Request::new(state, middleware, (kind, description), purpose);
    Ok(begun.map_err(|error| tagger.report_failure(state.py, error)).ok())
}
