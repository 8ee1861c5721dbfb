//! Pairs a recorder with the clock that gives it timestamps and reports waits to it.

use yrs_system::clock::{Clocks, Stamp, SystemClocks, ThreadClock};

use super::Recorder;
use crate::{Activation, Callee};

#[repr(C)] // Keeps what every event reads side by side.
pub struct Clocked<C = SystemClocks> {
    clock: ThreadClock<C>,
    recorder: Recorder,
}

impl<C: Clocks> Clocked<C> {
    pub fn new(clocks: C, recorder: Recorder) -> Self {
        Self { clock: ThreadClock::new(clocks), recorder }
    }

    /// A call of an ordinary function.
    #[inline(always)]
    pub fn enter(&mut self, callee: Callee, activation: Activation) {
        let Self { clock, recorder } = self;
        recorder.enter(
            callee,
            activation,
            #[inline(always)]
            |recorder| {
                clock.now(recorder.sums.meter.charge_event(), |wait| recorder.book_wait(wait))
            },
        );
    }

    /// The recorder, with the time now.
    #[inline(always)]
    pub fn now(&mut self) -> (&mut Recorder, Stamp) {
        let overhead = self.recorder.sums.meter.charge_event();
        let now = self.clock.now(overhead, |wait| self.recorder.book_wait(wait));
        (&mut self.recorder, now)
    }

    /// The garbage collector begins or ends.
    pub fn set_collecting(&mut self, is_collecting: bool) {
        let Recorder { stack, sums, .. } = self.now().0;
        stack.collecting_at = (is_collecting && !sums.is_paused()).then_some(stack.calls.len());
        self.clock.report_next_gap();
    }

    /// The recorder, with the time when the clock was last read.
    #[inline(always)]
    pub fn last(&mut self) -> (&mut Recorder, Stamp) {
        (&mut self.recorder, self.clock.last())
    }

    #[inline(always)]
    pub fn recorder(&mut self) -> &mut Recorder {
        &mut self.recorder
    }
}
