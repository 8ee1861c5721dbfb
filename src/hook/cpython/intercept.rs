//! Wraps a C builtin or a compiled method, through its `PyMethodDef`.
//!
//! A builtin stays the same object and gets a copy of its definition, with our code in it. So its identity, its
//! signature and the tracebacks through it are as they were. The definition of what the table of libraries names is changed in place, so that bound
//! methods from before and after are still equal. The hash of either includes the address of its code, so
//! [`hash_as_before`] stands in for that.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, Py_ssize_t, PyMethodDef, PyMethodDefPointer, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyList, PyTuple, PyType};

use super::door;
use super::objects::{class_attribute, item, type_c_name};
use super::panics::contain;

const FAST_WITH_KEYWORDS: c_int = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;
const WITH_DICTIONARY: c_int = ffi::METH_VARARGS | ffi::METH_KEYWORDS;
/// Stands for the convention of a type's `tp_iternext`, which has no flags.
const NEXT_ITEM: c_int = -1;
const WITH_CLASS: c_int = ffi::METH_METHOD | FAST_WITH_KEYWORDS;

/// An interceptor may call [`Call::proceed`]. If it does not, the original is called afterwards.
pub type Interceptor = fn(&Call<'_>);

struct Slot {
    original: PyMethodDefPointer,
    wrapper: PyMethodDefPointer,
    flags: c_int,
    interceptor: Interceptor,
    /// For a compiled method: where its function is kept, and its [`Call::entry`].
    method: Option<(Place, usize)>,
}

enum Place {
    Definition(*mut PyMethodDef),
    /// The slot wrapper that is a type's `__next__`.
    NextItem(Py<PyAny>),
}

// SAFETY: the pointers are to functions and to static data.
unsafe impl Send for Slot {}
// SAFETY: as above.
unsafe impl Sync for Slot {}

/// One function for each calling convention.
type Entries = (
    ffi::PyCFunction,
    ffi::PyCFunctionFast,
    ffi::PyCFunctionFastWithKeywords,
    ffi::PyCMethod,
    ffi::PyCFunctionWithKeywords,
    ffi::iternextfunc,
);

macro_rules! entries {
    ($($at:literal)*) => {
        [$((plain::<$at>, fast::<$at>, with_keywords::<$at>, with_class::<$at>, with_dictionary::<$at>, next_item::<$at>)),*]
    };
}

/// A C function has no closure, so each slot has functions of its own.
const ENTRIES: [Entries; 68] = entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24
        25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49
        50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67);
static SLOTS: [OnceLock<Slot>; ENTRIES.len()] = [const { OnceLock::new() }; _];
static USED: AtomicUsize = AtomicUsize::new(0);

fn slots() -> impl Iterator<Item = &'static Slot> {
    SLOTS.iter().take(USED.load(Relaxed)).filter_map(OnceLock::get)
}

/// Intercepts `module.name`, and returns a new function with the original behaviour. A builtin that this
/// Python lacks, or that the program has replaced, is left alone.
pub fn intercept<'py>(
    py: Python<'py>,
    module: &CStr,
    name: &CStr,
    interceptor: Interceptor,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Ok(function) = door::import(py, module, name) else { return Ok(None) };
    let Ok(function) = function.cast_exact::<PyCFunction>() else { return Ok(None) };
    // SAFETY: the object is a builtin, whose definition outlives it. The copy has a function of the
    // same convention, and is never freed. A thread that is reading the pointer gets one or the other.
    unsafe {
        let object = function.as_ptr().cast::<ffi::PyCFunctionObject>();
        let original: PyMethodDef = *(*object).m_ml;
        let unwrapped =
            ffi::PyCFunction_NewEx((*object).m_ml, (*object).m_self, (*object).m_module);
        let unwrapped = Bound::from_owned_ptr_or_err(py, unwrapped)?;
        let Some(ml_meth) = wrapper_of(original.ml_meth, original.ml_flags, interceptor, None)?
        else {
            return Ok(None);
        };
        (*object).m_ml = Box::leak(Box::new(PyMethodDef { ml_meth, ..original }));
        Ok(Some(unwrapped))
    }
}

/// A method or a function that is written in C or Cython.
pub enum CompiledMethod<'py> {
    Defined(*mut PyMethodDef),
    /// The slot wrapper that is a type's `__next__`.
    NextItem(Bound<'py, PyAny>),
}

impl<'py> CompiledMethod<'py> {
    pub fn of(method: &Bound<'py, PyAny>) -> Option<Self> {
        let (object, kind) = (method.as_ptr(), method.get_type());
        // SAFETY: each object is read as what its type says that it is. Cython's functions begin as builtins do, unless
        // they are built for the limited API, which puts the pointer to their entry elsewhere.
        let definition = unsafe {
            let entry_offset = (*kind.as_type_ptr()).tp_vectorcall_offset as usize;
            if kind.as_type_ptr() == &raw mut ffi::PyMethodDescr_Type {
                (*object.cast::<ffi::PyMethodDescrObject>()).d_method
            } else if method.is_exact_instance_of::<PyCFunction>()
                || type_c_name(&kind).ends_with(b"cython_function_or_method")
                    && entry_offset == std::mem::offset_of!(ffi::PyCFunctionObject, vectorcall)
            {
                (*object.cast::<ffi::PyCFunctionObject>()).m_ml
            } else if kind.as_type_ptr() == &raw mut ffi::PyWrapperDescr_Type {
                let ffi::PyDescrObject { d_name, .. } = *object.cast();
                let is_next =
                    ffi::PyUnicode_CompareWithASCIIString(d_name, c"__next__".as_ptr()) == 0;
                return is_next.then(|| Self::NextItem(method.clone()));
            } else {
                return None;
            }
        };
        Some(Self::Defined(definition))
    }

    /// The method is wrapped whenever [`switch_methods`] has been told so, starting with its next call. See [`Call::entry`]
    /// for `entry`.
    pub fn prepare(self, interceptor: Interceptor, entry: usize) -> PyResult<()> {
        // SAFETY: a definition is static data, and a slot wrapper keeps its type alive.
        let (original, flags, place) = unsafe {
            match self {
                Self::Defined(it) => ((*it).ml_meth, (*it).ml_flags, Place::Definition(it)),
                Self::NextItem(method) => {
                    let descriptor = method.as_ptr().cast::<ffi::PyWrapperDescrObject>();
                    let Some(original) = (*(*descriptor).d_common.d_type).tp_iternext else {
                        return Ok(());
                    };
                    (of_next_item(original), NEXT_ITEM, Place::NextItem(method.unbind()))
                }
            }
        };
        wrapper_of(original, flags, interceptor, Some((place, entry))).map(drop)
    }
}

/// Puts the wrappers of all prepared methods in place, or their originals. What another tool has put there stays.
pub fn switch_methods(py: Python<'_>, are_wrapped: bool) -> PyResult<()> {
    for &Slot { original, wrapper, ref method, .. } in slots() {
        let (old, new) = if are_wrapped { (original, wrapper) } else { (wrapper, original) };
        // SAFETY: a definition is static data that the C API takes as mutable, and its module is never unloaded. The slot
        // keeps a slot wrapper alive. Both functions have the same convention, and a thread that is reading the pointer gets
        // one or the other.
        unsafe {
            match method {
                Some((Place::Definition(it), _)) if (**it).ml_meth == old => {
                    (&raw mut (**it).ml_meth).write_volatile(new)
                }
                Some((Place::NextItem(it), _)) => {
                    let descriptor = it.as_ptr().cast::<ffi::PyWrapperDescrObject>();
                    let (old, new) = (as_next_item(old), as_next_item(new));
                    if (*descriptor).d_wrapped == old as *mut _ {
                        // Later subclasses take their slot from here, as does `super().__next__()`.
                        (&raw mut (*descriptor).d_wrapped).write_volatile(new as *mut _);
                        let class =
                            PyType::from_borrowed_type_ptr(py, (*descriptor).d_common.d_type);
                        replace_next_item(&class, old, new)?;
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Replaces a type's `tp_iternext`, and that of each subclass that has inherited it.
fn replace_next_item(
    class: &Bound<'_, PyType>,
    old: ffi::iternextfunc,
    new: ffi::iternextfunc,
) -> PyResult<()> {
    // SAFETY: the type is alive. A thread that is reading the pointer gets one function or the other.
    unsafe {
        let slot = &raw mut (*class.as_type_ptr()).tp_iternext;
        if slot.read().is_some_and(|it| std::ptr::fn_addr_eq(it, old)) {
            slot.write_volatile(Some(new));
        }
    }
    // This is `type`'s own method, so no metaclass's code runs.
    let Some(subclasses) = class_attribute(&class.py().get_type::<PyType>(), "__subclasses__")
    else {
        return Ok(());
    };
    let subclasses = door::call(&subclasses, [class.as_any()])?.cast_into::<PyList>()?;
    subclasses.iter().try_for_each(|it| replace_next_item(it.cast()?, old, new))
}

/// # Safety
/// The pointer must be to a function of the convention [`NEXT_ITEM`].
unsafe fn as_next_item(function: PyMethodDefPointer) -> ffi::iternextfunc {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute::<PyMethodDefPointer, ffi::iternextfunc>(function) }
}

fn of_next_item(function: ffi::iternextfunc) -> PyMethodDefPointer {
    // SAFETY: the union is one pointer to a function of any type.
    unsafe { std::mem::transmute::<ffi::iternextfunc, PyMethodDefPointer>(function) }
}

/// A function that calls the interceptor round the original. `None` for a convention that has no such function.
fn wrapper_of(
    original: PyMethodDefPointer,
    flags: c_int,
    interceptor: Interceptor,
    method: Option<(Place, usize)>,
) -> PyResult<Option<PyMethodDefPointer>> {
    let at = USED.fetch_add(1, Relaxed);
    let (plain, fast, with_keywords, with_class, with_dictionary, next_item) =
        *ENTRIES.get(at).ok_or_else(|| PyRuntimeError::new_err("too many interceptions"))?;
    let flags = if flags == NEXT_ITEM { flags } else { flags & !ffi::METH_COEXIST };
    let wrapper = match flags {
        ffi::METH_NOARGS | ffi::METH_O | ffi::METH_VARARGS => {
            PyMethodDefPointer { PyCFunction: plain }
        }
        ffi::METH_FASTCALL => PyMethodDefPointer { PyCFunctionFast: fast },
        FAST_WITH_KEYWORDS => PyMethodDefPointer { PyCFunctionFastWithKeywords: with_keywords },
        WITH_CLASS => PyMethodDefPointer { PyCMethod: with_class },
        WITH_DICTIONARY => PyMethodDefPointer { PyCFunctionWithKeywords: with_dictionary },
        NEXT_ITEM => of_next_item(next_item),
        _ => return Ok(None),
    };
    let _ = SLOTS[at].set(Slot { original, wrapper, flags, interceptor, method });
    keep_hashes();
    Ok(Some(wrapper))
}

static OWN_HASH: OnceLock<Option<ffi::hashfunc>> = OnceLock::new();

fn keep_hashes() {
    // SAFETY: the two types are static, and share one hash function, which is kept before either is given ours. A thread
    // that is reading a pointer gets one function or the other.
    unsafe {
        OWN_HASH.get_or_init(|| (&raw const ffi::PyCFunction_Type.tp_hash).read());
        for class in [&raw mut ffi::PyCFunction_Type, &raw mut ffi::PyCMethod_Type] {
            (&raw mut (*class).tp_hash).write_volatile(Some(hash_as_before));
        }
    }
}

/// Hashes a copy of a wrapped builtin that has the original's code, so that it stays in the sets that it is in.
unsafe extern "C" fn hash_as_before(object: *mut PyObject) -> ffi::Py_hash_t {
    let Some(&Some(own_hash)) = OWN_HASH.get() else { return 0 };
    // SAFETY: the interpreter passes a live builtin. Its hash function only reads the addresses of the receiver and of
    // the code, so the copies need no reference counts.
    unsafe {
        let builtin = object.cast::<ffi::PyCFunctionObject>();
        let definition = *(*builtin).m_ml;
        let Some(slot) = slots().find(|it| it.wrapper == definition.ml_meth) else {
            return own_hash(object);
        };
        let mut definition = PyMethodDef { ml_meth: slot.original, ..definition };
        let mut copy: ffi::PyCFunctionObject = std::mem::zeroed();
        (copy.m_ml, copy.m_self) = (&raw mut definition, (*builtin).m_self);
        copy.ob_base.ob_type = ffi::Py_TYPE(object);
        own_hash((&raw mut copy).cast())
    }
}

/// A call that has been intercepted. Its pointers are the caller's, and live until it returns.
pub struct Call<'py> {
    pub py: Python<'py>,
    slot: &'static Slot,
    /// A builtin's module, or a method's object.
    receiver: *mut PyObject,
    /// The class that defines a method, under the one convention that has it.
    class: *mut ffi::PyTypeObject,
    /// Under the plain convention the argument or a tuple of them, and otherwise the keywords' names.
    /// It may be null.
    packed: *mut PyObject,
    /// The dictionary of keywords, under the one convention that has it. It may be null.
    keywords: *mut PyObject,
    values: *const *mut PyObject,
    count: Py_ssize_t,
    /// A new reference, or null with an exception set.
    outcome: Cell<Option<*mut PyObject>>,
}

impl<'py> Call<'py> {
    fn tuple(&self) -> Option<Bound<'py, PyTuple>> {
        // SAFETY: it is null or a live object.
        let object = unsafe { Bound::from_borrowed_ptr_or_opt(self.py, self.packed) }?;
        object.cast_into().ok().filter(|_| self.slot.flags != ffi::METH_O)
    }

    /// The address of the object that a method is called on.
    pub fn receiver(&self) -> usize {
        self.receiver.addr()
    }

    pub fn receiver_object(&self) -> Option<Bound<'py, PyAny>> {
        // SAFETY: it is null or a live object.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.py, self.receiver) }
    }

    /// The number that the method was intercepted with, which tells apart the methods of one interceptor.
    pub fn entry(&self) -> usize {
        self.slot.method.as_ref().map_or(0, |it| it.1)
    }

    /// The argument at this position, or else the one given under `name`.
    pub fn argument(&self, position: usize, name: &str) -> Option<Bound<'py, PyAny>> {
        if self.slot.flags == ffi::METH_O {
            // SAFETY: under this convention the pointer is the one argument.
            return (position == 0)
                .then(|| unsafe { Bound::from_borrowed_ptr(self.py, self.packed) });
        }
        if self.slot.flags == NEXT_ITEM || self.slot.flags & ffi::METH_FASTCALL == 0 {
            // SAFETY: it is null or a live dictionary.
            let keywords = unsafe { Bound::from_borrowed_ptr_or_opt(self.py, self.keywords) };
            return self.tuple()?.iter().nth(position).or_else(|| item(&keywords?, name));
        }
        let is_named = |it: Bound<'_, PyAny>| it.extract::<&str>().is_ok_and(|it| it == name);
        let at = match position < self.count as usize {
            true => position,
            false => self.count as usize + self.tuple()?.iter().position(is_named)?,
        };
        // SAFETY: there is a value for each position and for each name.
        Some(unsafe { Bound::from_borrowed_ptr(self.py, *self.values.add(at)) })
    }

    /// How many arguments there are, by position and by name.
    pub fn len(&self) -> usize {
        let is_single = self.slot.flags == ffi::METH_O;
        self.count as usize + self.tuple().map_or(is_single.into(), |tuple| tuple.len())
    }

    /// Calls the original, again if it has returned before. Gives `None` if it has raised: the
    /// exception stays set for the caller, so nothing more may be asked of Python.
    pub fn proceed(&self) -> Option<Bound<'py, PyAny>> {
        let Self {
            slot: Slot { original, flags, .. }, receiver, class, packed, values, count, ..
        } = *self;
        // SAFETY: the flags say which convention the function has, and the arguments are those that
        // the interpreter gave for it. An outcome that is not null is a reference of ours.
        unsafe {
            if let Some(earlier) = self.outcome.get() {
                drop(Bound::from_owned_ptr_or_opt(self.py, earlier)?);
            }
            let outcome = match *flags {
                ffi::METH_FASTCALL => {
                    door::pass3(original.PyCFunctionFast, receiver, values.cast_mut(), count)
                }
                FAST_WITH_KEYWORDS => door::pass4(
                    original.PyCFunctionFastWithKeywords,
                    receiver,
                    values,
                    count,
                    packed,
                ),
                WITH_CLASS => {
                    door::pass5(original.PyCMethod, receiver, class, values, count, packed)
                }
                WITH_DICTIONARY => {
                    door::pass3(original.PyCFunctionWithKeywords, receiver, packed, self.keywords)
                }
                NEXT_ITEM => door::pass1(as_next_item(*original), receiver),
                _ => door::pass2(original.PyCFunction, receiver, packed),
            };
            self.outcome.set(Some(outcome));
            Bound::from_borrowed_ptr_or_opt(self.py, outcome)
        }
    }

    /// Lets `work` ask things of Python after the original has raised.
    pub fn with_exception_aside<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore([*mut PyObject; 3]);
        impl Drop for Restore {
            fn drop(&mut self) {
                let [class, value, traceback] = self.0;
                // SAFETY: the thread is attached, and these are the references that were taken below.
                #[allow(deprecated)]
                unsafe {
                    ffi::PyErr_Restore(class, value, traceback)
                }
            }
        }
        let mut aside = Restore([null_mut(); 3]);
        let [class, value, traceback] = &mut aside.0;
        // SAFETY: the thread is attached, and each is a place for a reference.
        #[allow(deprecated)]
        unsafe {
            ffi::PyErr_Fetch(class, value, traceback)
        };
        work()
    }

    /// Raises `error` in place of calling the original.
    pub fn fail(&self, error: PyErr) {
        error.restore(self.py);
        self.outcome.set(Some(null_mut()));
    }
}

unsafe extern "C" fn plain<const AT: usize>(
    receiver: *mut PyObject,
    packed: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the interpreter is calling.
    unsafe { with_keywords::<AT>(receiver, std::ptr::null(), 0, packed) }
}

unsafe extern "C" fn fast<const AT: usize>(
    receiver: *mut PyObject,
    values: *mut *mut PyObject,
    count: Py_ssize_t,
) -> *mut PyObject {
    // SAFETY: the interpreter is calling.
    unsafe { with_keywords::<AT>(receiver, values, count, null_mut()) }
}

unsafe extern "C" fn with_keywords<const AT: usize>(
    receiver: *mut PyObject,
    values: *const *mut PyObject,
    count: Py_ssize_t,
    packed: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the interpreter is calling.
    unsafe { with_class::<AT>(receiver, null_mut(), values, count, packed) }
}

unsafe extern "C" fn with_class<const AT: usize>(
    receiver: *mut PyObject,
    class: *mut ffi::PyTypeObject,
    values: *const *mut PyObject,
    count: Py_ssize_t,
    packed: *mut PyObject,
) -> *mut PyObject {
    let Some(slot) = SLOTS[AT].get() else { return null_mut() };
    // SAFETY: the interpreter calls a builtin attached.
    let py = unsafe { Python::assume_attached() };
    let (keywords, outcome) = (null_mut(), Cell::new(None));
    finish(&Call { py, slot, receiver, class, packed, keywords, values, count, outcome })
}

unsafe extern "C" fn with_dictionary<const AT: usize>(
    receiver: *mut PyObject,
    packed: *mut PyObject,
    keywords: *mut PyObject,
) -> *mut PyObject {
    let Some(slot) = SLOTS[AT].get() else { return null_mut() };
    // SAFETY: the interpreter calls a builtin attached.
    let py = unsafe { Python::assume_attached() };
    let (class, values, outcome) = (null_mut(), std::ptr::null(), Cell::new(None));
    finish(&Call { py, slot, receiver, class, packed, keywords, values, count: 0, outcome })
}

unsafe extern "C" fn next_item<const AT: usize>(receiver: *mut PyObject) -> *mut PyObject {
    // SAFETY: the interpreter is calling.
    unsafe { plain::<AT>(receiver, null_mut()) }
}

#[inline(never)]
fn finish(call: &Call<'_>) -> *mut PyObject {
    contain(|| (call.slot.interceptor)(call));
    if call.outcome.get().is_none() {
        call.proceed();
    }
    call.outcome.get().unwrap_or(null_mut())
}
