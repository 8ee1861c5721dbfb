//! Begins and ends a stretch of light mode. Hold the control lock.

use pyo3::prelude::*;

use crate::hook::sources;
use crate::hook::state::{Store, engine};
use crate::recorder::next_serial;

pub fn begin() {
    engine().with_switched_off(|off, _| _ = off.round.get_or_insert_with(next_serial));
}

/// Switches everything on again. Code stays hidden until all its events come, so that no call is
/// recorded whose exit would be missed.
pub fn end(py: Python<'_>, store: Option<&Store>, goes_on_recording: bool) -> PyResult<()> {
    if engine().with_switched_off(|off, _| off.round.take().is_none() && off.codes.is_empty()) {
        return Ok(());
    }
    sources::end_silence(py, goes_on_recording)?;
    engine().with_switched_off(|off, tables| {
        let codes = std::mem::take(off).codes;
        tables.inspect(|tables| codes.into_keys().for_each(|code| tables.codes.forget(code)));
    });
    Ok(store.map_or(Ok(()), |store| store.ledger().note_that_all_is_on())?)
}
