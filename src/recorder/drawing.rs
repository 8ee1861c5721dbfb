//! Puts calls, steps and waits on the timeline.

use super::call::{Ending, StrandId, flag};
use super::calls::Recorder;
use super::running::Running;
use crate::clock::Wait;
use crate::profile::Cause;
use crate::profile::histogram::LEAST_LONG_NS;
use crate::profile::timeline::{Arrow, Event, What};

/// A cause, its time, and the native id of the thread that ended it.
pub(super) type WaitPart = (Cause, u64, Option<u64>);

impl Recorder {
    /// Events at least this long are drawn.
    pub fn set_timeline(&mut self, least: Option<u64>) {
        self.least_drawn = least.map_or(u64::MAX, |least| least.max(1));
        self.least_long = self.least_drawn.min(LEAST_LONG_NS);
    }

    #[inline]
    pub(super) fn draw(
        &self,
        strand: StrandId,
        (lane, what): (u32, What),
        (began, ended): (u64, u64),
        arrow: Option<Arrow>,
    ) {
        let length = ended.saturating_sub(began);
        if length >= self.least_drawn {
            self.shared
                .timelines
                .add(Event { length, began, lane, what, arrow }, self.owner(strand));
        }
    }

    /// A step goes on its thread's lane, and a coroutine's call, up to each `yield`, on its task's.
    pub(super) fn draw_call(&self, running: &mut Running, depth: usize, ending: Ending, now: u64) {
        let (call, extra) = (&self.stack.calls[depth], self.stack.extra(depth));
        let (strand, what) =
            (self.tree[call.node].strand, What::Call(self.tree.paths[call.path].site));
        let is_root =
            running.depth == Some(depth) && (ending == Ending::Call || !running.work.is_task);
        let mut arrow = running.from.take_if(|_| is_root).map(|from| Arrow::Spawn(from.0, from.1));
        if running.work.is_task
            && call.has(flag::AWAITS)
            && matches!(ending, Ending::Call | Ending::Yield)
        {
            self.draw(strand, (running.id, what), (extra.began(), now), arrow.take());
        }
        self.draw(
            strand,
            (self.stack.lane, what),
            (extra.step_began.max(self.stack.drawn_until), now),
            arrow,
        );
    }

    /// Only the lengths of the parts are known, and that the last ended `ago` before the gap did.
    pub(super) fn draw_waits(&self, wait: Wait, mut parts: Vec<WaitPart>, ago: u64) {
        let (gap, off_cpu) = (wait.until.wall - wait.from.wall, wait.off_cpu());
        let preempted = off_cpu.saturating_sub(parts.iter().map(|it| it.1).sum());
        parts.insert(0, (Cause::Preempted, preempted, None));
        // A thread that comes back from I/O goes on to wait for the GIL.
        parts.sort_by_key(|it| it.0 != Cause::Io);
        let (mut ended, is_guess) =
            (wait.until.wall - ago.min(gap - off_cpu), off_cpu < gap - gap / 10);
        for (cause, time, holder) in parts.into_iter().rev() {
            let (began, arrow) =
                (ended - time, holder.filter(|_| cause == Cause::Lock).map(Arrow::Release));
            self.draw(
                self.strand,
                (self.stack.lane, What::Wait(cause, is_guess)),
                (began, ended),
                arrow,
            );
            ended = began;
        }
    }
}
