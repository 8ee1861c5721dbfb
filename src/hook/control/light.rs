//! Begins and ends a stretch of light mode. Hold the control lock.

use pyo3::prelude::*;

use crate::hook::cpython::exceptions::Fallible;
use crate::hook::sources;
use crate::hook::state::{Store, engine};

pub fn begin() {
    engine().with_switched_off(|off, _| off.may_grow = true);
}

/// Switches everything on again.
pub fn end(py: Python<'_>, store: Option<&Store>) -> Fallible<()> {
    sources::end_silence(py)?;
    engine().with_switched_off(|off, tables| {
        let codes = std::mem::take(off).codes;
        let Some(tables) = tables else { return };
        for code in codes {
            tables.codes.forget(code);
        }
    });
    // The ledger may be in use for long.
    let store = store.filter(|it| !it.tables.catalog.switched_off.lock().is_empty());
    Ok(store.map_or(Ok(()), |store| store.ledger().note_that_all_is_on())?)
}
