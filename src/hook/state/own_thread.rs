//! Tells a recorder which lines of the user's code its thread has spent time on.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use yrs_model::{LEAST_LONG_NS, Text};
use yrs_recorder::{Activation, OwnThread};
use yrs_system::clock::WallClock;
use yrs_system::threads;

use super::wait_state::RegisteredThread;
use crate::hook::cpython::stack_traces::own_line_of;

const MOST_DETACHED_LINES: usize = 8;

/// A line whose calls of C functions, such as a database driver's, have let go of the GIL. No event shows those.
#[derive(Clone, Copy)]
struct DetachedLine {
    frame: usize,
    line: u32,
    time: u64,
    /// When the first of them did so.
    since: u64,
}

thread_local! {
    static DETACHED_AT: Cell<u64> = const { Cell::new(0) };
    static DETACHED_LINES: RefCell<[Option<DetachedLine>; MOST_DETACHED_LINES]> = const { RefCell::new([None; _]) };
}

/// The calling thread lets go of the GIL.
#[cfg_attr(not(can_time_waits), allow(dead_code))]
pub fn note_detached() {
    DETACHED_AT.set(WallClock::get().now());
}

/// The calling thread has taken the GIL back. `place` gives its innermost frame's address and line.
#[cfg_attr(not(can_time_waits), allow(dead_code))]
pub fn note_attached(place: impl FnOnce() -> Option<(usize, u32)>) {
    let since = DETACHED_AT.take();
    let time = WallClock::get().now().saturating_sub(since);
    let Some((frame, line)) = (since != 0 && time >= LEAST_LONG_NS).then(place).flatten() else {
        return;
    };
    DETACHED_LINES.with(|lines| {
        let Ok(mut lines) = lines.try_borrow_mut() else { return };
        if lines[0].is_some_and(|it| it.frame != frame) {
            *lines = [None; _];
        }
        if let Some(slot) = lines.iter_mut().find(|it| it.is_none_or(|it| it.line == line)) {
            slot.get_or_insert(DetachedLine { frame, line, time: 0, since }).time += time;
        }
    });
}

pub struct RecordedThread {
    pub ident: u64,
    pub state_address: usize,
    pub waits: Option<Arc<RegisteredThread>>,
}

impl OwnThread for RecordedThread {
    fn is_calling(&self) -> bool {
        self.ident == threads::ident()
    }

    fn name(&self) -> Option<Arc<OnceLock<Text>>> {
        self.waits.as_ref()?.shared_name()
    }

    fn line_of(&self, frame: Activation) -> Option<u32> {
        own_line_of(self.state_address, frame)
    }

    fn take_detached_lines(&self, frame: Activation, since: u64) -> SmallVec<[(u32, u64); 4]> {
        let lines = if self.is_calling() { DETACHED_LINES.take() } else { [None; _] };
        let lines =
            lines.into_iter().flatten().filter(|it| it.frame == frame.frame && it.since >= since);
        lines.map(|it| (it.line, it.time)).collect()
    }
}
