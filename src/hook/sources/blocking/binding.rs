//! Points the interpreter's imports at our wrappers, and back. Hold the control lock to do either.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::Python;
use yrs_system::imports::{self, Slot};

use super::platform;
use super::wrappers::Import;
use crate::hook::state::wait_source::IS_TIMING;

struct Binding {
    import: Import,
    slots: Vec<Slot>,
    /// What the loader would put in a slot that it binds lazily.
    resolved: usize,
}

struct Bindings {
    all: Vec<Binding>,
    interpreter: Range<usize>,
}

static BINDINGS: OnceLock<Option<Bindings>> = OnceLock::new();
static IS_REFUSED: AtomicBool = AtomicBool::new(false);
/// Another tool took a slot from us and may call our wrapper, which must then never call that tool.
static WAS_DISPLACED: AtomicBool = AtomicBool::new(false);

/// Only finds the slots. That takes the loader's locks, as importing this module has just done.
pub fn initialize(py: Python<'_>) {
    let _ = BINDINGS.set(find(py));
}

fn find(py: Python<'_>) -> Option<Bindings> {
    let (wanted, inside) = (platform::all(), platform::find_interpreter(py)?);
    let names: Vec<_> = wanted.iter().map(|it| it.name).collect();
    // SAFETY: the interpreter's code outlives our own use.
    let found = unsafe { imports::find(inside, &names) }?;
    let mut all = Vec::new();
    for (import, slots) in wanted.into_iter().zip(found.slots) {
        if slots.is_empty() && import.is_needed {
            return None;
        }
        if !slots.is_empty() {
            let resolved =
                imports::look_up(import.name).filter(|it| !found.own_addresses.contains(it))?;
            all.push(Binding { import, slots, resolved });
        }
    }
    Some(Bindings { all, interpreter: found.own_addresses })
}

fn bindings() -> Option<&'static Bindings> {
    BINDINGS.get()?.as_ref()
}

impl Bindings {
    fn slots(&self) -> impl Iterator<Item = (&Import, Slot)> {
        self.all.iter().flat_map(|it| it.slots.iter().map(|&slot| (&it.import, slot)))
    }
}

pub fn bind() {
    let Some(bindings) = bindings().filter(|_| !IS_TIMING.load(Relaxed)) else { return };
    let is_known = |(import, slot): (&Import, Slot)| {
        [import.wrapper, import.real.load(Relaxed)].contains(&slot.get())
    };
    if WAS_DISPLACED.load(Relaxed) && !bindings.slots().all(is_known) {
        return;
    }
    for Binding { import, slots, resolved } in &bindings.all {
        // Whatever is there may be another tool's, which then goes on getting the calls.
        match slots[0].get() {
            ours if ours == import.wrapper => {}
            lazy if bindings.interpreter.contains(&lazy) => import.real.store(*resolved, Relaxed),
            bound => import.real.store(bound, Relaxed),
        }
    }
    let changes: Vec<_> = bindings.slots().map(|(import, slot)| (slot, import.wrapper)).collect();
    // SAFETY: each wrapper has its function's signature and behaviour, and is never unloaded.
    let is_done = unsafe { imports::write(&changes) }.is_ok();
    IS_REFUSED.store(!is_done, Relaxed);
    IS_TIMING.store(is_done, Relaxed);
    #[cfg(windows)]
    yrs_system::blockings::set_counted(is_done);
}

pub fn unbind() {
    let Some(bindings) = bindings().filter(|_| IS_TIMING.swap(false, Relaxed)) else { return };
    #[cfg(windows)]
    yrs_system::blockings::set_counted(false);
    let ours = bindings.slots().filter(|(import, slot)| slot.get() == import.wrapper);
    let changes: Vec<_> = ours.map(|(import, slot)| (slot, import.real.load(Relaxed))).collect();
    WAS_DISPLACED.fetch_or(changes.len() < bindings.slots().count(), Relaxed);
    // SAFETY: each is what the slot would have held without us. If they cannot be put back, the
    // wrappers pass every call on.
    let _ = unsafe { imports::write(&changes) };
}

/// Why waits are not being timed, though [`bind`] has been called. It takes no lock.
pub fn failure() -> Option<&'static str> {
    let Some(bindings) = bindings() else {
        return Some("this build of Python does not import its blocking calls");
    };
    if IS_TIMING.load(Relaxed) && bindings.slots().all(|(it, slot)| slot.get() == it.wrapper) {
        None
    } else if IS_REFUSED.load(Relaxed) {
        Some("the system does not let Python's imports be rebound")
    } else {
        Some("another tool has rebound Python's blocking calls")
    }
}
