//! Which of Python's locks a thread is blocked on, and which it has taken.
//!
//! A `Lock` does not know its holder. But a `with` keeps the lock's `__exit__` among its frame's
//! operands for as long as it lasts.

use std::mem::offset_of;

use pyo3::ffi;

use super::frames::Frame;
use super::objects::{HEAD, Object};
use crate::dump::{self, Awaited, Claim, Lock};
use crate::system::linux::memory::{Memory, WORD};
use crate::text::Text;

const RECURSIVE: &str = "_thread.RLock";

fn is_lock(object: &Object) -> bool {
    object.is_a("_thread.lock") || object.is_a(RECURSIVE)
}

/// The lock that this is a bound method of.
fn receiver(method: Object) -> Option<Object> {
    let is_builtin = method.is_a("builtin_function_or_method");
    method.field(offset_of!(ffi::PyCFunctionObject, m_self)).filter(|it| is_builtin && is_lock(it))
}

fn is_exit(method: Object) -> bool {
    let definition = match method.is_a("method_descriptor") {
        true => offset_of!(ffi::PyMethodDescrObject, d_method),
        false => offset_of!(ffi::PyCFunctionObject, m_ml),
    };
    method.field(definition).is_some_and(|it| it.has_c_string(0, "__exit__"))
}

fn is_threadings(frame: &Frame, qualnames: &[&str]) -> bool {
    frame.code.is_in_module("threading")
        && qualnames.iter().any(|it| it.as_bytes() == frame.code.qualname.as_bytes())
}

/// `frames` are outermost first.
pub fn claims(frames: &[Frame]) -> Vec<Claim> {
    let mut claims = Vec::new();
    for (at, frame) in frames.iter().enumerate() {
        let kept = frame.kept_operands().unwrap_or_default();
        for (slot, value) in kept.iter().enumerate() {
            // From 3.14 the method and the lock lie side by side.
            let method = || if cfg!(Py_3_14) { kept[slot.checked_sub(1)?] } else { *value };
            let lock = value
                .and_then(|it| if cfg!(Py_3_14) { Some(it).filter(is_lock) } else { receiver(it) });
            let Some(lock) = lock.filter(|_| method().is_some_and(is_exit)) else { continue };
            if !frames[at..].iter().any(|it| has_given_up(it, lock)) {
                let statement =
                    dump::Frame { line: frame.line_of_with(slot + 1), ..frame.described() };
                claims.push(Claim {
                    lock: lock.address,
                    statement,
                    is_doubtful: frames[at..].iter().any(may_release),
                });
            }
        }
    }
    claims
}

/// A condition releases its lock while it waits.
fn has_given_up(frame: &Frame, lock: Object) -> bool {
    let its_lock = || Some(frame.first_argument()?.attribute("_lock")?.address);
    is_threadings(frame, &["Condition.wait"]) && its_lock().is_none_or(|it| it == lock.address)
}

fn may_release(frame: &Frame) -> bool {
    let is_release =
        |name: &Text| name.to_unicode().contains("release") || name.as_bytes() == b"__exit__";
    !frame.code.is_in_module("threading")
        && frame.code.names().is_none_or(|it| it.iter().any(is_release))
}

/// What a thread that is blocked on this semaphore waits for.
pub fn awaited(memory: Memory, frames: &[Frame], semaphore: usize) -> Awaited {
    let Some(innermost) = frames.last() else { return Awaited::Unknown };
    if is_threadings(innermost, &["Thread.join", "Thread._wait_for_tstate_lock"]) {
        let ident = innermost.first_argument().and_then(|it| it.attribute("_ident")?.number());
        return ident.map_or(Awaited::Signal, Awaited::Thread);
    }
    if is_threadings(innermost, &["Condition.wait", "_shutdown"]) {
        return Awaited::Signal;
    }
    // A lock has a semaphore of its own, or else its waiter has, just after the address that it waits on.
    let parked_on = memory
        .word(semaphore.wrapping_sub(WORD))
        .and_then(|it| Object::at(memory, it.wrapping_sub(HEAD)));
    let operands = innermost.operands().unwrap_or_default().into_iter().flatten();
    let mut locks = operands.filter_map(|it| Some(it).filter(is_lock).or_else(|| receiver(it)));
    let found = locks.find(|lock| lock.word(HEAD) == Some(semaphore));
    let Some(lock) = found.or(parked_on.filter(|it| cfg!(Py_3_13) && is_lock(it))) else {
        return Awaited::Unknown;
    };
    let owner = lock.word(HEAD + WORD).filter(|&ident| ident != 0 && lock.is_a(RECURSIVE));
    let name = name_of(innermost, lock).filter(|_| !innermost.code.is_in_module("threading"));
    Awaited::Lock(Lock { address: lock.address, name, owner: owner.map(|it| it as u64) })
}

/// As a variable, a global, or an attribute of a variable.
fn name_of(frame: &Frame, lock: Object) -> Option<Text> {
    let key = |entries: Vec<(Object, Object)>| {
        entries.iter().find(|it| it.1.address == lock.address)?.0.text()
    };
    let variables = frame.variables()?;
    let variable = variables.iter().find(|it| it.1.address == lock.address).map(|it| it.0.clone());
    let attribute = |(name, value): &(Text, Object)| {
        Some(Text::join(&[name.as_bytes(), b".", key(value.attributes())?.as_bytes()]))
    };
    key(frame.globals()).or(variable).or_else(|| variables.iter().find_map(attribute))
}
