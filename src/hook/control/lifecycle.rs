//! Starting, stopping and clearing.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pyo3::prelude::*;

use super::engine::{HookKind, Options, Process, Settings, engine};
use super::interpreter::{State, is_finalizing};
use super::objects::{support, text, warn};
use super::store::Store;
use super::{code_cache, greenlets, reading, refresh, setprofile, thread};
use crate::error::Error;
use crate::ledger::Limits;
use crate::recorder::Wanted;

pub use super::builtins::full_name as builtin_full_name;
pub use super::callbacks::{Callback, parse_tag};

impl Options {
    pub const DEFAULT_LIMITS: Limits = Limits { paths: 1_000_000, finished_contexts: 20_000 };

    pub fn standard() -> Self {
        Self {
            #[cfg(Py_3_12)]
            hook: HookKind::Monitoring,
            #[cfg(not(Py_3_12))]
            hook: HookKind::SetProfile,
            builtins: false,
            only_thread: None,
            only_greenlet: None,
            probes_only: false,
            captures_only: false,
            before_program: false.into(),
            lines: Default::default(),
            instances: Default::default(),
            limits: Self::DEFAULT_LIMITS,
        }
    }

    pub fn restrict(&mut self, py: Python<'_>, to_this_thread: bool, to_this_greenlet: bool) {
        let to_this_greenlet = to_this_greenlet && engine().settings().greenlet_backend;
        let greenlet = to_this_greenlet.then(|| greenlets::current_object(py)).flatten();
        self.only_greenlet = greenlet.map(|greenlet| greenlet.as_ptr() as usize);
        self.only_thread = (to_this_thread || to_this_greenlet).then(|| State::of(py).id());
    }

    /// Whether the hook must be told of every call. Without a full profile that is still so where
    /// code is chosen by name or by class, and for lines on 3.11.
    pub fn sees_every_call(&self) -> bool {
        let finds_lines = !self.lines.named.is_empty() || !cfg!(Py_3_12) && !self.lines.is_empty();
        !self.probes_only || finds_lines || !self.instances.is_empty()
    }
}

/// Does nothing if recording is already on, unless it is on only for captures.
pub fn start(py: Python<'_>, options: Options) -> PyResult<()> {
    let (engine, state) = (engine(), State::of(py));
    // This runs Python code, and so signal handlers, which must not get between the check and the start.
    let process = Arc::new(describe_process(py)?);
    let _control = engine.control(py);
    match &engine.settings().running {
        Some(running) if running.captures_only => stop(py)?,
        Some(_) if options.singles_out_code() => {
            let message =
                "already running; call stop() before choosing probes_only, lines or instances";
            return Err(Error::Usage(message.into()).into());
        }
        Some(_) => return Ok(()),
        None => {}
    }
    code_cache::start_watching(py)?;
    engine.current.lock().process = process;
    if let Some(session) = engine.session() {
        session.ledger.set_limits(options.limits);
        session.is_incidental.fetch_and(options.captures_only, Relaxed);
        if options.singles_out_code() {
            session.codes.forget_all();
        }
    }
    if !options.captures_only {
        engine.captures.lock().values().for_each(|(capture, _)| capture.share_with_session());
    }
    // So that the thread that starts the first session is context 0, as in yappi.
    thread::attach(state);
    let options = Arc::new(options);
    engine.change(py, |settings| settings.running = Some(options.clone()));
    if let Err(error) = state.untraced(|| install_hooks(state, &options)) {
        stop(py)?;
        return Err(error);
    }
    refresh::refresh(state, false);
    Ok(())
}

fn describe_process(py: Python<'_>) -> PyResult<Process> {
    type Object<'py> = Bound<'py, PyAny>;
    let (host, python, argv): (Object, Object, Vec<Object>) =
        support(py).call_method0("describe_process")?.extract()?;
    let [host, python] = [host, python].map(|name| text(&name).unwrap_or_default());
    Ok(Process { host, python, argv: argv.iter().filter_map(text).collect() })
}

fn install_hooks(state: State<'_>, options: &Options) -> PyResult<()> {
    let every_call = options.sees_every_call();
    #[cfg(Py_3_12)]
    if every_call || !options.lines.is_empty() {
        super::monitoring::install(state.py, options, every_call)?;
    }
    if every_call && options.hook == HookKind::SetProfile {
        setprofile::install(state, options);
    }
    set_probing(state.py, options.probes_only)
}

fn set_probing(py: Python<'_>, on: bool) -> PyResult<()> {
    if is_finalizing() {
        return Ok(());
    }
    let flag = support(py).getattr("probing")?.cast_into::<pyo3::types::PyList>()?;
    flag.del_slice(0, flag.len())?;
    if on { flag.append(true) } else { Ok(()) }
}

pub fn stop(py: Python<'_>) -> PyResult<()> {
    let (engine, state) = (engine(), State::of(py));
    let _control = engine.control(py);
    let Some(options) = engine.settings().running.clone() else { return Ok(()) };
    refresh::refresh(state, false);
    let session = engine.session();
    let mut displaced = setprofile::is_displaced(state);
    engine.change(py, |settings| settings.running = None);
    session.iter().for_each(|session| pause(py, session));

    setprofile::remove(state);
    #[cfg(Py_3_12)]
    {
        displaced |= super::monitoring::remove(py)?;
    }
    set_probing(py, false)?;
    greenlets::stop_tracing(state);
    if let Some(session) = session {
        displaced |= session.hook_was_displaced.load(Relaxed);
        reading::name_contexts(py, &session, true);
        if options.singles_out_code() {
            session.codes.forget_all();
        }
        report_problems(py, &session, displaced);
    }
    report_unused_targets(py, &options);
    Ok(())
}

fn pause(py: Python<'_>, session: &Store) {
    for thread in session.threads() {
        if let Some(recording) = thread.live.lock(py).recording_in(session) {
            let now = recording.checkpoint();
            recording.recorder.pause(now);
        }
    }
    session.orphans.iter_mut().for_each(|mut orphan| orphan.awaiting = false);
}

/// Warns, once for each session, of anything that makes the figures incomplete.
pub(super) fn check_health(py: Python<'_>, session: &Store) {
    let Some(_control) = engine().try_control() else { return };
    let displaced = setprofile::is_displaced(State::of(py));
    #[cfg(Py_3_12)]
    let displaced = displaced || super::monitoring::is_displaced(py).unwrap_or(true);
    report_problems(py, session, displaced || session.hook_was_displaced.load(Relaxed));
}

fn report_problems(py: Python<'_>, session: &Store, displaced: bool) {
    if displaced && !session.displacement_reported.swap(true, Relaxed) {
        warn(
            py,
            "[hook-displaced] another tool replaced the profiler's hook for a time, so calls are missing from this session",
        );
    }
    #[cfg(not(Py_3_12))]
    if super::lines::tracing::WAS_BLOCKED.swap(false, Relaxed) {
        warn(
            py,
            "[lines-blocked] a debugger or coverage tool holds the trace function, so lines are missing",
        );
    }
    if super::FAILED.swap(false, Relaxed) {
        warn(
            py,
            "[internal-error] the profiler failed while handling an event, so its figures may be wrong; please report this",
        );
    }
}

fn report_unused_targets(py: Python<'_>, options: &Options) {
    for target in options.lines.named.iter().filter(|target| !target.was_used.swap(true, Relaxed)) {
        let (module, name) = (&target.module, &target.qualname);
        let colon = if name.is_empty() { "" } else { ":" };
        warn(
            py,
            &format!("[unused-target] no Python function that ran matches {module}{colon}{name}"),
        );
    }
    for rule in &options.instances.rules {
        if let (super::instances::Class::Named { module, qualname }, false) =
            (&rule.class, rule.was_used.swap(true, Relaxed))
        {
            warn(
                py,
                &format!(
                    "[unused-target] no method matching {} ran on a {module}:{qualname}",
                    rule.pattern
                ),
            );
        }
    }
}

/// Ends the session. If recording is on, a new one begins.
pub fn clear(py: Python<'_>) -> PyResult<()> {
    let engine = engine();
    let _control = engine.control(py);
    let has_captures = !engine.captures.lock().is_empty();
    if let Some(session) = engine.session().filter(|_| has_captures) {
        reading::name_contexts(py, &session, false);
    }
    let Some(session) = engine.current.lock().session.take() else { return Ok(()) };
    session.is_cleared.store(true, SeqCst);
    for thread in session.threads() {
        let mut live = thread.live.lock(py);
        if live.recording_in(&session).is_none() {
            continue;
        }
        let (_settings, recording) = (live.forget_settings(), live.recording.take());
        drop(live);
        let Some(mut recording) = recording else { continue };
        if has_captures {
            let now = recording.checkpoint();
            recording.recorder.pause(now);
            session.ledger.take(&mut recording.recorder, &Wanted::All, now)?;
        }
        recording.release(py);
    }
    refresh::refresh(State::of(py), false);
    Ok(())
}

/// Changes settings. `check` sees them first, with whether there is a session, and may refuse.
pub fn configure(
    py: Python<'_>,
    check: impl FnOnce(&Settings, bool) -> Result<(), Error>,
    change: impl FnOnce(&mut Settings),
) -> PyResult<()> {
    let engine = engine();
    let _control = engine.control(py);
    check(&engine.settings(), engine.session().is_some())?;
    engine.change(py, change);
    Ok(())
}
