//! The parts that time is split into, with the colours that every picture gives them.

use yrs_model::{Cause, Clock, Measure, Totals};

pub struct Part {
    pub name: &'static str,
    pub label: &'static str,
    /// Light enough for dark text, in either theme.
    pub color: &'static str,
}

const fn part(name: &'static str, label: &'static str, color: &'static str) -> Part {
    Part { name, label, color }
}

pub const PARTS: [Part; 15] = [
    part("cpu", "computing", "#f7a35c"),
    part("gc", "collecting", "#e3cf5b"),
    part("gil", "GIL", "#f4828c"),
    part("lock", "lock", "#bf9ef2"),
    part("sleep", "sleep", "#7fd1c3"),
    part("preempted", "preempted", "#c9a98c"),
    part("parked", "parked", "#a9d283"),
    part("io", "I/O", "#86b9ee"),
    part("wait", "waiting", "#9db4d6"),
    part("await", "awaiting", "#9fe0f0"),
    part("wall", "on the stack", "#d9c2b4"),
    part("idle", "idle", "#cfd4dc"),
    // Only a breakdown has these.
    part("queued", "queued for a worker", "#eea6d8"),
    part("loop", "waiting for the event loop", "#b5d96c"),
    part("unknown", "cause not seen", "#b9bfc9"),
];

/// Indices into [`PARTS`].
pub const AWAITING: usize = 9;
pub const UNSPLIT: usize = 10;
pub const IDLE: usize = 11;

/// Own wall time, by [`PARTS`], as far as it is known.
pub fn split(totals: &Totals) -> [u128; PARTS.len()] {
    let (get, mut parts) = (|measure| totals.get(measure, Clock::Wall), [0; PARTS.len()]);
    let [wall, cpu, gc] = [Measure::WallOwn, Measure::CpuOwn, Measure::GcOwn].map(get);
    let Some(cpu) = cpu else {
        parts[UNSPLIT] = wall.unwrap_or(0);
        return parts;
    };
    let (gc, causes) = (gc.unwrap_or(0).min(cpu), Cause::ALL.map(|it| get(it.own()).unwrap_or(0)));
    let unexplained = wall.unwrap_or(0).saturating_sub(cpu + causes.iter().sum::<u128>());
    for (at, time) in [cpu - gc, gc].into_iter().chain(causes).chain([unexplained]).enumerate() {
        parts[at] = time;
    }
    parts
}
