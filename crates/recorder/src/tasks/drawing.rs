//! Puts calls, steps and waits on the timeline.

use yrs_model::{Arrow, Cause, Event, LEAST_LONG_NS, What};
use yrs_system::clock::Wait;

use crate::recorder::calls::Recorder;
use crate::stack::call::{Ending, StrandId, flag};
use crate::stack::running::Running;
use crate::sums::split::Split;
use crate::waits::explainer::Interval;

impl Recorder {
    /// Events at least this long are drawn.
    pub fn set_timeline(&mut self, least: Option<u64>) {
        self.least_drawn = least.map_or(u64::MAX, |least| least.max(1));
        self.least_long = self.least_drawn.min(LEAST_LONG_NS);
    }

    #[inline]
    pub(crate) fn draw(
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
    pub(crate) fn draw_call(&self, running: &mut Running, depth: usize, ending: Ending, now: u64) {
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

    /// Draws as much of an interval as lies in a gap, whose waits came to `split`.
    pub(crate) fn draw_wait(&self, interval: Interval, gap: Wait, split: &Split) {
        let Interval { cause, began, ended, off_cpu, holder } = interval;
        let (began, ended) = (began.max(gap.from.wall), ended.min(gap.until.wall));
        let length = ended.saturating_sub(began);
        let off_cpu = off_cpu.min(length).min(gap.off_cpu());
        let cause = match cause {
            Cause::Io if split.waits[Cause::Io as usize] == 0 => Cause::Preempted,
            cause => cause,
        };
        let what = What::Wait(cause, off_cpu < length - length / 10);
        let arrow = holder.filter(|_| cause == Cause::Lock).map(Arrow::Release);
        self.draw(self.strand, (self.stack.lane, what), (ended - off_cpu, ended), arrow);
    }
}
