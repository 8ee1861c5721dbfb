//! Learns what a code object is, the first time that it runs.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCode, PyFunction, PyTuple};
use yrs_model::{Function, FunctionId, FunctionKind, Text, Trigger};

use crate::hook::attribution::Active;
use crate::hook::cpython::objects::{
    attribute, class_attribute, function_globals, item, mro, or_none, own_attribute, text, wide_int,
};
use crate::hook::cpython::support::{package_folder, source_lines};
#[cfg(Py_3_12)]
use crate::hook::cpython::tool;
use crate::hook::cpython::{Frame, State, strings};
use crate::hook::state::{Problem, SwitchedOff, engine};
use crate::hook::tables::{CodeInfo, Tables, Traits};

/// Our modules that call the user's code, which must still be recorded.
const TRANSPARENT_MODULES: [&str; 5] = ["_magics", "_probes", "decorator", "asgi", "wsgi"];

/// The first and the last method that `threading` calls on a thread that knows its ident.
const NAMING_METHODS: [&str; 2] = ["Thread._set_native_id", "Thread._delete"];
/// The property's setter, if it has two arguments. A save without the GIL cannot look names up.
const RENAMING_METHOD: &[u8] = b"Thread.name";

pub fn of_frame(state: State<'_>, active: &Active, frame: Frame<'_>) -> Option<CodeInfo> {
    let known = active.tables.codes.get(frame.code());
    known.or_else(|| {
        learn(state, active, &frame.code_object()?, Some(&frame.function()?), Some(frame))
    })
}

/// For code that has no frame at hand. Compiled code has no `function` either.
pub fn of_code(
    state: State<'_>,
    active: &Active,
    code: &Bound<'_, PyAny>,
    function: Option<&Bound<'_, PyAny>>,
) -> Option<CodeInfo> {
    let known = active.tables.codes.get(code.as_ptr() as usize);
    known.or_else(|| learn(state, active, code, function, None))
}

/// `frame` is a running call of `function`, if there is one. Compiled code has neither.
fn learn(
    state: State<'_>,
    active: &Active,
    code: &Bound<'_, PyAny>,
    function: Option<&Bound<'_, PyAny>>,
    frame: Option<Frame<'_>>,
) -> Option<CodeInfo> {
    if code.cast::<PyCode>().is_err() || function.is_some_and(|it| it.cast::<PyFunction>().is_err())
    {
        return None;
    }
    let number = |name| wide_int(&attribute(code, name)?);
    let (flags, arguments) = (number(&strings().co_flags)? as i32, number(&strings().co_argcount)?);
    let (flags, takes_self) = if function.is_some() { (flags, arguments > 0) } else { (0, false) };
    let name = attribute(code, &strings().co_name)?;
    let globals = function.and_then(|it| it.cast().ok()).map(function_globals);
    let module = globals.as_ref().and_then(|it| match item(it, &strings().jinja_template) {
        Some(_) => Some(Function::JINJA_TEMPLATE.into()),
        None => text(&item(it, &strings().dunder_name)?),
    });
    let mut described = Function {
        kind: FunctionKind::Python,
        file: text(&attribute(code, &strings().co_filename)?)?,
        line: number(&strings().co_firstlineno)?.try_into().unwrap_or(0),
        qualname: text(&attribute(code, &strings().co_qualname)?)?,
        // A spawned worker runs the parent's main module under this name.
        module: module
            .map(|m| if m.as_bytes() == b"__mp_main__" { "__main__".into() } else { m })
            .unwrap_or_default(),
        ..Function::default()
    };
    let first_parameter = || {
        let names = attribute(code, &strings().co_varnames)?.cast_into::<PyTuple>().ok()?;
        text(&names.iter().next().filter(|_| arguments > 0)?)
    };
    described.lacks_self =
        described.name().as_bytes().contains(&b'.') && first_parameter() != Some("self".into());
    let is_generated = described.file.starts_with("<") && !described.file.starts_with("<frozen ");
    if let Some(function) = function.filter(|_| is_generated) {
        let receiver = frame.and_then(Frame::first_argument);
        described.qualname = generated_name(&described.qualname, &name, function, receiver)
            .unwrap_or(described.qualname);
    }

    let (name, options) = (text(&name)?, &active.options);
    if active.tables.before_program.load(Relaxed) {
        let place = (described.module.as_bytes(), name.as_bytes());
        let is_program =
            matches!(place, (b"__main__", b"<module>") | (b"runpy", b"_run_module_as_main"));
        // Without a call hook, only the program's own probes come here.
        if !is_program && !options.probes_only {
            return None;
        }
        active.tables.before_program.store(false, Relaxed);
    }
    let awaits =
        flags & (ffi::CO_COROUTINE | ffi::CO_ITERABLE_COROUTINE | ffi::CO_ASYNC_GENERATOR) != 0;
    let is_generator = flags & ffi::CO_GENERATOR != 0;
    let own_file = described.file.as_bytes().strip_prefix(package_folder().as_bytes());
    let is_transparent = own_file.is_some()
        && TRANSPARENT_MODULES.contains(&&*described.module.after_last(".").to_unicode());
    let names_thread = described.module.as_bytes() == b"threading"
        && (NAMING_METHODS.iter().any(|name| name.as_bytes() == described.qualname.as_bytes())
            || described.qualname.as_bytes() == RENAMING_METHOD && arguments == 2);
    let by_line =
        own_file.is_none() && globals.is_some() && options.lines.includes(code, &described);
    let by_instance = own_file.is_none() && takes_self && options.instances.may_split(&name);
    let trigger = described.trigger().filter(|_| !options.probes_only && function.is_some());
    let traits = Traits(0)
        .with(Traits::RESUMABLE, awaits || is_generator)
        .with(Traits::AWAITS, awaits || is_generator && name.as_bytes() == b"__await__")
        .with(Traits::ASYNC_GENERATOR, flags & ffi::CO_ASYNC_GENERATOR != 0)
        .with(Traits::HIDDEN, own_file.is_some() || options.probes_only && !by_line && !by_instance)
        .with(Traits::MUTES, own_file.is_some() && !is_transparent)
        .with(Traits::WATCHED, names_thread && takes_self || trigger.is_some())
        .with(
            Traits::WATCHED_EXIT,
            matches!(trigger, Some(Trigger::Request(_) | Trigger::Sent | Trigger::Closed)),
        )
        .with(Traits::BY_INSTANCE, by_instance)
        .with(Traits::BY_LINE, by_line)
        .in_mode(options.is_light);

    let id = match own_file {
        Some(_) => 0,
        // Triggers and lines are kept by id, so these must not share one.
        None if trigger.is_some() || by_line => active.tables.catalog.functions.intern(described),
        None => intern(active, described),
    };
    if let Some(trigger) = trigger {
        active.tables.spawns.triggers.insert(id, trigger);
    }
    if let Some(globals) = globals.filter(|_| by_line) {
        state.untraced(|| {
            active.tables.catalog.add_source(id, source_lines(code, &globals));
            #[cfg(Py_3_12)]
            or_none(state.py, tool::watch_lines(code, !options.sees_every_call()));
        });
    }
    let info = CodeInfo::new(id, traits);
    let (codes, address) = (&active.tables.codes, code.as_ptr().addr());
    codes.learn(code, info, options.code_rules);
    // It may have been switched off in an earlier store.
    let hide = |off: &mut SwitchedOff| off.codes.contains(&address).then(|| codes.hide(address))?;
    let hidden = options.is_light.then(|| engine().with_switched_off(|off, _| hide(off)));
    hidden.flatten().or(Some(info))
}

fn intern(active: &Active, function: Function) -> FunctionId {
    let Tables { catalog, codes, folding, .. } = &*active.tables;
    let substitute = folding.substitute(&function, &catalog.functions, || codes.count());
    if substitute.is_some()
        && let Some(store) = active.store()
    {
        store.problems.note(Problem::CodeFolded);
    }
    catalog.functions.intern(substitute.unwrap_or(function))
}

/// Generated methods share a file, a line and a name. Their generator usually renames the function
/// for its class; `dataclasses` leaves out those that it wraps.
fn generated_name(
    compiled_as: &Text,
    name: &Bound<'_, PyAny>,
    function: &Bound<'_, PyAny>,
    receiver: Option<Bound<'_, PyAny>>,
) -> Option<Text> {
    let renamed =
        text(&attribute(function, &strings().qualname)?).filter(|name| name != compiled_as);
    if renamed.is_some() {
        // A decorator's wrapper borrows the name of whichever function it wraps.
        return renamed.filter(|_| own_attribute(function, &strings().wrapped).is_none());
    }
    let receiver = receiver.filter(|_| compiled_as.starts_with("__create_fn__."))?;
    let owner = mro(&receiver.get_type()).find(|class| class_attribute(class, name).is_some())?;
    let owner = text(or_none(function.py(), owner.qualname())?.as_any())?;
    Some(Text::join(&[owner.as_bytes(), b".", text(name)?.as_bytes()]))
}
