//! Books a method's call to the instance that it runs on.

use std::time::Duration;

use pyo3::prelude::*;
use yrs_model::{Function, FunctionId};
use yrs_system::clock::Instant;

use super::active::Active;
use crate::hook::cpython::State;
use crate::hook::cpython::objects::text;
use crate::hook::state::engine;

/// How long a thread waits for another to finish labelling an instance before doing so itself.
const LABEL_TIMEOUT: Duration = Duration::from_millis(500);

/// The id under which calls of `function` on `object` are booked. `None` if no rule splits the method.
pub fn site(
    state: State<'_>,
    active: &Active,
    function: FunctionId,
    object: &Bound<'_, PyAny>,
) -> Option<FunctionId> {
    let (instances, rules) = (&active.tables.instances, &active.options.instances);
    let known = instances.known(object);
    if let Some(site) = known.as_ref().and_then(|it| it.sites.lock().get(&function).copied()) {
        return Some(site);
    }
    let whole = active.tables.catalog.functions.get(function);
    let method = whole.qualname.after_last(".");
    let rule = rules.find(&method, object)?;
    // The attributes that a label function reads do not exist yet.
    if rule.label.is_some() && known.is_none() && method.as_bytes() == b"__init__" {
        return None;
    }
    let (instance, is_new) =
        known.map(|it| (it, false)).or_else(|| instances.add(object, on_freed))?;
    let deadline = Instant::now() + LABEL_TIMEOUT;
    while !is_new && instance.label.get().is_none() && Instant::now() < deadline {
        state.py.detach(|| std::thread::sleep(Duration::from_micros(50)));
    }
    let label = instance.label.get().cloned().unwrap_or_else(|| {
        let chosen =
            rule.label.as_ref().and_then(|label| label.call(state, Some(object), "a str", text));
        let label = || chosen.unwrap_or_else(|| instances.default_label(object));
        instance.label.get_or_init(label).clone()
    });
    let site = active.tables.catalog.functions.intern(Function { instance: Some(label), ..whole });
    instance.sites.lock().insert(function, site);
    Some(site)
}

fn on_freed(address: usize) {
    engine().with_switched_off(|_, tables| {
        if let Some(tables) = tables {
            tables.instances.note_freed(address);
        }
    });
}
