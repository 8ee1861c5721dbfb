//! Finds what an event costs, by timing empty calls and steps without the hooks and then with them.
//!
//! Most of that cost is the interpreter's, and cannot be seen from inside a hook. Recording is off
//! throughout, so no event takes the slow path, and only a dummy recording receives them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use yrs_model::Role;
use yrs_recorder::work::LogicalPaths;
use yrs_recorder::{Recorder, Shared, Waits};
use yrs_system::clock::{Instant, Prices, SystemClocks, monotonic};
use yrs_system::memory;

use super::lifecycle;
use crate::hook::attribution::{names, threads};
use crate::hook::cpython::support::calibration;
use crate::hook::cpython::{Exclusive, Fallible, State};
use crate::hook::sources;
use crate::hook::state::{Live, Recording, engine};
use crate::hook::tables::{CodeInfo, HookKind, Options, Tables, Traits};

/// Code that has not run for a while is slow at first, which would count against the hooks' cost.
const WARM_UP_NS: u64 = 150_000;
/// The median of so many rounds is used.
const ROUNDS: usize = 7;
/// How long a result is reused. A machine's speed drifts, but a program may start and stop thousands of times
/// a second.
const VALID_FOR: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Calibrated {
    hooks: (HookKind, bool),
    prices: Prices,
    found_at: Instant,
}

/// Only the holder of the control lock uses this, so if a fork has left it locked it is skipped.
static LATEST: Mutex<Option<Calibrated>> = Mutex::new(None);

static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

/// Unless recording is on already, measures what an event costs under these options, if possible.
pub fn set_price(state: State<'_>, options: &Options) -> Fallible<()> {
    let Some(_control) = engine().control(state.py) else { return Ok(()) };
    if engine().is_recording() {
        return Ok(());
    }
    // A signal handler may have come here in the middle of a calibration.
    threads::redirect(state, None);
    let (hooks, has_hooks) = ((options.hook, options.builtins), options.needs_hooks());
    let latest = || LATEST.try_lock()?.filter(|it| has_hooks && it.hooks == hooks);
    // Another profiler would be told of the calls, and they would take its time too.
    let is_alone = !state.is_in_callback() && !sources::has_other_profiler(state);
    if has_hooks && is_alone && latest().is_none_or(|it| it.found_at.elapsed() > VALID_FOR) {
        IS_UNDER_WAY.store(true, Relaxed);
        let found = calibrate(state, hooks);
        lifecycle::follow_options(state)?;
        IS_UNDER_WAY.store(false, Relaxed);
        if let Some((prices, mut latest)) = found.zip(LATEST.try_lock()) {
            *latest = Some(Calibrated { hooks, prices, found_at: Instant::now() });
        }
    }
    if !engine().is_recording() {
        engine().set_prices(latest().map(|it| it.prices));
    }
    Ok(())
}

/// In a child that was forked during a calibration, takes the hooks off again.
pub fn end_inherited(state: State<'_>) -> Fallible<()> {
    match IS_UNDER_WAY.swap(false, Relaxed) {
        true => engine().control(state.py).map_or(Ok(()), |_held| lifecycle::follow_options(state)),
        false => Ok(()),
    }
}

/// Leaves the hooks on.
fn calibrate(state: State<'_>, (hook, builtins): (HookKind, bool)) -> Option<Prices> {
    let is_off = || !engine().is_recording();
    let plain = median_round(state, || ()).filter(|_| is_off())?;
    let only_thread = Some(state.id());
    let options = Options { hook, builtins, only_thread, skips_causes: true, ..Options::default() };
    state.untraced(|| sources::install(state, &options)).ok().filter(|()| is_off())?;

    let live = Arc::new(Exclusive::new(Live::new(Some(dummy_recording()))));
    // An alert keeps events from the dummy recording, until the alert has been dealt with.
    let prepare = || {
        names::name_unrecorded_holders(state.py);
        let version = memory::has_room().then(|| state.context_version());
        live.lock(state.py).set_steady_at(version);
    };
    threads::redirect(state, Some(&live));
    let hooked = median_round(state, prepare);
    threads::redirect(state, None);
    let events = 2 * calibration().calls;
    let counted = live.lock(state.py).recording()?.last().1.overhead;
    let hooked = hooked.filter(|_| counted > 2 * events * ROUNDS as u64)?;
    let each = |at: usize| Some((hooked[at].checked_sub(plain[at])? + events / 2) / events);
    Some(Prices { event: each(0)?, step: each(1).unwrap_or(0) })
}

/// The nanoseconds that the calls take, and that the steps do.
fn median_round(state: State<'_>, prepare: impl Fn()) -> Option<[u64; 2]> {
    let round = |workload| {
        prepare();
        let began = monotonic();
        calibration().run(state.py, workload).map(|()| monotonic() - began)
    };
    let (mut times, warm_at) = ([[0; ROUNDS]; 2], monotonic() + WARM_UP_NS);
    while monotonic() < warm_at {
        round(0).and(round(1))?;
    }
    for (workload, times) in times.iter_mut().enumerate() {
        for time in times {
            *time = round(workload)?;
        }
    }
    Some(times.map(|mut it| *it.select_nth_unstable(ROUNDS / 2).1))
}

/// A recording that knows the calibration's code, and whose overhead counts its events.
fn dummy_recording() -> Box<Recording> {
    let tables = Tables::default();
    for (function, code) in (1..).zip(&calibration().codes) {
        let traits = Traits(0).with(Traits::RESUMABLE, function == 1);
        tables.codes.slots.set(code.as_ptr() as usize, CodeInfo::new(function, traits));
    }
    let shared = Shared::new(LogicalPaths::new(|_| Role::None));
    shared.budgets.change_limit(0, calibration().codes.len());
    let recorder = Recorder::new(0, 0, &shared, Waits::new(false, None));
    let mut recording = Recording::new(tables.into(), recorder, SystemClocks::for_this_thread());
    let (recorder, now) = recording.now();
    recorder.resume(now);
    recorder.sums.meter.set_prices(Prices { event: 1, step: 0 }, None);
    recording
}
