//! Which of Python's locks a thread is blocked on, and which it has taken.
//!
//! A `Lock` does not know its holder. But a `with` keeps the lock's `__exit__` among its frame's
//! operands for as long as it lasts.

use std::mem::offset_of;

use pyo3::ffi;
use yrs_model::Text;
use yrs_system::linux::memory::{Memory, WORD};
use yrs_views::dump::{self, AwaitTarget, HeldLock, Lock};

use super::frames::{Frame, names_in_function};
use super::objects::{HEAD, Object, named};

const RECURSIVE: &str = "_thread.RLock";
/// The interpreter's own import lock is no object. This class, which takes it, stands for it.
const IMPORT_CONTEXT: &str = "_ImportLockContext";

fn is_lock(object: &Object) -> bool {
    object.is_a("_thread.lock") || object.is_a(RECURSIVE)
}

/// The lock that `method` is bound to, if any.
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

fn is_in_threading(frame: &Frame, qualnames: &[&str]) -> bool {
    frame.code.is_in_module("threading")
        && qualnames.iter().any(|it| it.as_bytes() == frame.code.qualname.as_bytes())
}

/// The lock of the `with` whose operands end with `kept`.
fn lock_in_with(kept: &[Option<Object>]) -> Option<Object> {
    // From 3.14 the method and its object lie side by side.
    let (method, manager) = match *kept {
        [.., method, manager] if cfg!(Py_3_14) => (method?, manager?),
        [.., Some(method)] if cfg!(not(Py_3_14)) => {
            // A Python method has its object at the same place as a builtin one.
            (method, method.field(offset_of!(ffi::PyCFunctionObject, m_self))?)
        }
        _ => return None,
    };
    if manager.is_a(IMPORT_CONTEXT) {
        return manager.class();
    }
    match manager.is_a("Condition") && (method.is_a("method") || method.is_a("function")) {
        true => manager.attribute("_lock").filter(is_lock),
        false => Some(manager).filter(|it| is_lock(it) && is_exit(method)),
    }
}

/// `frames` are outermost first, and `awaited` is the lock that their thread is blocked on.
pub fn claims(frames: &[Frame], awaited: Option<usize>) -> Vec<HeldLock> {
    let mut claims = Vec::new();
    for (at, frame) in frames.iter().enumerate() {
        let kept = frame.kept_operands().unwrap_or_default();
        for depth in 1..=kept.len() {
            let Some(lock) = lock_in_with(&kept[..depth]) else { continue };
            // Acquiring one's own lock by hand is a way to wait for another thread to release it.
            let expects_release = || {
                awaited == Some(lock.address)
                    && frames.last().is_some_and(|it| uses(it.code.names(), "acquire"))
            };
            if !frames[at..].iter().any(|it| has_given_up(it, lock)) {
                let statement =
                    dump::Frame { line: frame.line_of_with(depth), ..frame.described() };
                // Another file's library releases locks of its own, as logging does.
                let may_know_it = |it: &&Frame| {
                    let function = it.described().function();
                    function.file == statement.file || !function.is_library()
                };
                let is_doubtful =
                    expects_release() || frames[at..].iter().filter(may_know_it).any(may_release);
                claims.push(HeldLock { lock: lock.address, statement, is_doubtful });
            }
        }
    }
    claims
}

/// A condition releases its lock while it waits.
fn has_given_up(frame: &Frame, lock: Object) -> bool {
    let its_lock = || Some(frame.first_argument()?.attribute("_lock")?.address);
    is_in_threading(frame, &["Condition.wait"]) && its_lock().is_none_or(|it| it == lock.address)
}

/// Names that could not be read are assumed to include `wanted`.
fn uses(names: Option<Vec<Text>>, wanted: &str) -> bool {
    names.is_none_or(|names| names.iter().any(|it| it.as_bytes() == wanted.as_bytes()))
}

/// Whether the frame's code may release a lock, directly or through a global function that it names.
fn may_release(frame: &Frame) -> bool {
    let releases = |names: Option<Vec<Text>>| {
        ["release", "release_lock", "__exit__"].iter().any(|it| uses(names.clone(), it))
    };
    let is_through_helper = || {
        let names = frame.code.names().unwrap_or_default();
        frame.globals().into_iter().any(|(name, value)| {
            name.text().is_some_and(|it| names.contains(&it))
                && value.is_a("function")
                && releases(names_in_function(value))
        })
    };
    !frame.code.is_in_module("threading") && (releases(frame.code.names()) || is_through_helper())
}

/// What a thread that is blocked on this semaphore waits for.
pub fn awaited(memory: Memory, frames: &[Frame], semaphore: usize) -> AwaitTarget {
    let Some(innermost) = frames.last() else { return AwaitTarget::Unknown };
    if is_in_threading(innermost, &["Thread.join", "Thread._wait_for_tstate_lock"]) {
        let ident = innermost.first_argument().and_then(|it| it.attribute("_ident")?.number());
        return ident.map_or(AwaitTarget::Signal, AwaitTarget::Thread);
    }
    if is_in_threading(innermost, &["Condition.wait", "_shutdown"]) {
        return AwaitTarget::Signal;
    }
    if let Some(lock) = import_lock(innermost) {
        return AwaitTarget::Lock(lock);
    }
    // Either the lock owns the semaphore, or the waiter does and stores the lock's address just before it.
    let parked_on = memory.word(semaphore.wrapping_sub(WORD));
    let parked_on = parked_on.and_then(|it| Object::at(memory, it.wrapping_sub(HEAD)));
    let operands = innermost.operands().unwrap_or_default().into_iter().flatten();
    let mut locks = operands.filter_map(|it| Some(it).filter(is_lock).or_else(|| receiver(it)));
    let found = locks.find(|lock| lock.word(HEAD) == Some(semaphore));
    let Some(lock) = found.or(parked_on.filter(|it| cfg!(Py_3_13) && is_lock(it))) else {
        return AwaitTarget::Unknown;
    };
    let owner = lock.word(HEAD + WORD).filter(|&ident| ident != 0 && lock.is_a(RECURSIVE));
    let name = name_of(innermost, lock).filter(|_| !innermost.code.is_in_module("threading"));
    AwaitTarget::Lock(Lock { address: lock.address, name, owner: owner.map(|it| it as u64) })
}

/// The lock that a blocked frame of importlib waits for: a module's, or the interpreter's own.
fn import_lock(frame: &Frame) -> Option<Lock> {
    let modules = ["importlib._bootstrap", "_frozen_importlib"];
    if !modules.iter().any(|it| frame.code.is_in_module(it)) {
        return None;
    }
    if frame.code.qualname.as_bytes() == b"_ModuleLock.acquire" {
        let lock = frame.first_argument()?;
        let module = lock.attribute("name")?.text()?;
        let name = Some(Text::join(&[b"for importing ", module.as_bytes()]));
        let owner = lock.attribute("owner")?.number();
        return Some(Lock { address: lock.address, name, owner });
    }
    let class = named(&frame.globals(), IMPORT_CONTEXT)?;
    let lock = Lock { address: class.address, name: Some("for all imports".into()), owner: None };
    uses(frame.code.names(), "acquire_lock").then_some(lock)
}

/// The name by which the frame knows the lock: as a global, a variable or an attribute of a variable.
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
