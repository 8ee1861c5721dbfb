//! Learns what a code object is, the first time that it runs.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::code_cache::CodeInfo;
use super::interpreter::{Frame, State};
use super::lines;
use super::objects::{
    attribute, class_attribute, item, lineage, names, or_none, own_attribute, package_folder, text,
    wide_int,
};
use super::refresh::Active;
use crate::profile::{Function, FunctionKind};
use crate::text::Text;

/// Our modules that call the user's code, which must still be recorded.
const TRANSPARENT_MODULES: [&str; 5] =
    ["_probes.py", "_decorator.py", "asgi.py", "wsgi.py", "exits.py"];

/// The first and the last method that `threading` calls on a thread that knows its ident.
const NAMING_METHODS: [&str; 2] = ["Thread._set_native_id", "Thread._delete"];

#[derive(Clone, Copy)]
pub struct Traits(pub u8);

impl Traits {
    pub const RESUMABLE: Self = Self(1);
    pub const AWAITS: Self = Self(2);
    const ASYNC_GENERATOR: Self = Self(4);
    /// Not recorded, though its callees are.
    pub const HIDDEN: Self = Self(8);
    /// Our own code: nothing that it calls is recorded.
    pub const MUTES: Self = Self(16);
    pub const NAMES_THREAD: Self = Self(32);
    pub const BY_INSTANCE: Self = Self(64);
    pub const BY_LINE: Self = Self(128);
    pub const NEEDS_ATTENTION: Self =
        Self(Self::MUTES.0 | Self::NAMES_THREAD.0 | Self::BY_INSTANCE.0);

    #[inline(always)]
    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    #[inline(always)]
    pub fn is_ordinary(self) -> bool {
        self.0 & !Self::BY_LINE.0 == 0
    }

    fn with(self, other: Self, condition: bool) -> Self {
        Self(self.0 | if condition { other.0 } else { 0 })
    }

    /// Whether handing out `value` is an `await`. An async generator's own `yield` is not.
    ///
    /// # Safety
    /// `value` must be a live object.
    #[inline(always)]
    pub unsafe fn awaits_by_yielding(self, value: *mut PyObject) -> bool {
        // SAFETY: a live object has a type, and a type has a name.
        let type_name = || unsafe { CStr::from_ptr((*ffi::Py_TYPE(value)).tp_name) };
        self.has(Self::AWAITS)
            && !(self.has(Self::ASYNC_GENERATOR) && type_name() == c"async_generator_wrapped_value")
    }
}

pub fn of_frame(state: State<'_>, active: &Active, frame: Frame<'_>) -> Option<CodeInfo> {
    let known = active.session.codes.get(frame.code() as usize);
    known.or_else(|| learn(state, active, &frame.code_object()?, &frame.function()?, Some(frame)))
}

/// `frame` is a running call of `function`, if there is one.
pub fn learn(
    state: State<'_>,
    active: &Active,
    code: &Bound<'_, PyAny>,
    function: &Bound<'_, PyAny>,
    frame: Option<Frame<'_>>,
) -> Option<CodeInfo> {
    // SAFETY: both are live objects.
    if unsafe {
        ffi::PyCode_Check(code.as_ptr()) == 0 || ffi::PyFunction_Check(function.as_ptr()) == 0
    } {
        return None;
    }
    let number = |name| wide_int(&attribute(code, name)?);
    let (flags, takes_self) =
        (number(&names().co_flags)? as i32, number(&names().co_argcount)? > 0);
    let name = attribute(code, &names().co_name)?;
    let globals = attribute(function, &names().globals)?;
    let module = item(&globals, &names().dunder_name).and_then(|name| text(&name));
    let mut described = Function {
        kind: FunctionKind::Python,
        file: text(&attribute(code, &names().co_filename)?)?,
        line: number(&names().co_firstlineno)?.try_into().unwrap_or(0),
        qualname: text(&attribute(code, &names().co_qualname)?)?,
        // A spawned worker runs the parent's main module under this name.
        module: module
            .map(|m| if m.as_bytes() == b"__mp_main__" { "__main__".into() } else { m })
            .unwrap_or_default(),
        instance: None,
    };
    if described.file.starts_with("<") && !described.file.starts_with("<frozen ") {
        // SAFETY: the frame's code takes a positional argument.
        let receiver =
            frame.filter(|_| takes_self).and_then(|frame| unsafe { frame.first_argument() });
        described.qualname = generated_name(&described.qualname, &name, function, receiver)
            .unwrap_or(described.qualname);
    }

    let (name, options) = (text(&name)?, &active.options);
    if options.before_program.load(Relaxed) {
        let place = (described.module.as_bytes(), name.as_bytes());
        let is_program =
            matches!(place, (b"__main__", b"<module>") | (b"runpy", b"_run_module_as_main"));
        // Without a call hook, only the program's own probes come here.
        (is_program || options.probes_only)
            .then(|| options.before_program.store(false, Relaxed))?;
    }
    let awaits =
        flags & (ffi::CO_COROUTINE | ffi::CO_ITERABLE_COROUTINE | ffi::CO_ASYNC_GENERATOR) != 0;
    let is_generator = flags & ffi::CO_GENERATOR != 0;
    let own_file = described.file.as_bytes().strip_prefix(package_folder().as_bytes());
    let is_transparent = own_file.is_some()
        && TRANSPARENT_MODULES.contains(&&*described.file.file_name().to_unicode());
    let names_thread = described.module.as_bytes() == b"threading"
        && NAMING_METHODS.iter().any(|name| name.as_bytes() == described.qualname.as_bytes());
    let by_line = own_file.is_none() && options.lines.includes(code, &described);
    let by_instance = own_file.is_none() && takes_self && options.instances.may_split(&name);
    let traits = Traits(0)
        .with(Traits::RESUMABLE, awaits || is_generator)
        .with(Traits::AWAITS, awaits || is_generator && name.as_bytes() == b"__await__")
        .with(Traits::ASYNC_GENERATOR, flags & ffi::CO_ASYNC_GENERATOR != 0)
        .with(Traits::HIDDEN, own_file.is_some() || options.probes_only && !by_line && !by_instance)
        .with(Traits::MUTES, own_file.is_some() && !is_transparent)
        .with(Traits::NAMES_THREAD, names_thread && takes_self)
        .with(Traits::BY_INSTANCE, by_instance)
        .with(Traits::BY_LINE, by_line);

    let id = if own_file.is_some() { 0 } else { active.session.ledger.functions.intern(described) };
    if by_line {
        state.untraced(|| lines::begin_watching(active, id, code, &globals));
    }
    let info = CodeInfo::new(id, traits);
    active.session.codes.learn(code, info);
    Some(info)
}

/// Generated methods share a file, a line and a name. Their generator usually renames the function
/// for its class; `dataclasses` leaves out those that it wraps.
fn generated_name(
    compiled_as: &Text,
    name: &Bound<'_, PyAny>,
    function: &Bound<'_, PyAny>,
    receiver: Option<Bound<'_, PyAny>>,
) -> Option<Text> {
    let renamed = text(&attribute(function, &names().qualname)?).filter(|name| name != compiled_as);
    if renamed.is_some() {
        // A decorator's wrapper borrows the name of whichever function it wraps.
        return renamed.filter(|_| own_attribute(function, &names().wrapped).is_none());
    }
    let receiver = receiver.filter(|_| compiled_as.starts_with("__create_fn__."))?;
    let owner =
        lineage(&receiver.get_type()).find(|class| class_attribute(class, name).is_some())?;
    let owner = text(or_none(function.py(), owner.qualname())?.as_any())?;
    Some(Text::join(&[owner.as_bytes(), b".", text(name)?.as_bytes()]))
}
