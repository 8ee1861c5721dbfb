//! Books waits by their causes, and the time of collecting garbage.

use yrs_model::Cause;
use yrs_system::clock::Wait;

use super::explainer::{Explainer, Timed, Witness};
use crate::recorder::calls::Recorder;
use crate::sums::split::Split;

impl Recorder {
    pub fn set_witness(&mut self, witness: Box<dyn Witness>) {
        self.explainer = Some(Box::new(Explainer::new(witness)));
    }

    /// Hears of the gap between the previous event and the one now being handled. The stack is still
    /// as it was meanwhile. Says whether it must hear of the next gap too, however short.
    pub fn wait(&mut self, wait: Wait) -> bool {
        self.meter.correct(wait.until.overhead);
        if self.is_paused() {
            return false;
        }
        self.count_switches((self.counts_waits && Wait::is_noticeable(wait.off_cpu())).into());
        let is_explained = self.explainer.as_ref().is_some_and(|it| it.is_watching());
        if !is_explained && Wait::is_noticeable(wait.off_cpu()) {
            self.need_open_calls(wait.from.wall);
        }
        let Some(explainer) = &mut self.explainer else { return false };
        let (strand, mut split) = (&mut self.strands[self.strand], Split::default());
        let Timed { settled, .. } = explainer.explain(wait, |blame, tally| {
            split.waits[blame.cause as usize] += tally.time;
            if Cause::HELD.contains(&blame.cause) {
                strand.blames.get_or_insert_default().add(blame, tally);
            }
        });
        if let Some(blames) = &mut strand.blames {
            settled.into_iter().for_each(|(blame, tally)| blames.find_holder(blame, tally));
        }
        let is_drawn = is_explained && wait.off_cpu() >= self.least_drawn;
        let intervals = is_drawn.then(|| explainer.take_intervals());
        let depth = self.stack.calls.len();
        // Its end goes unreported if watching stops meanwhile.
        self.stack.collecting_at.take_if(|&mut began| began > depth || !explainer.is_watching());
        // The finalizers that it calls have their own time.
        if self.stack.collecting_at == Some(depth) {
            split.collecting = (wait.until - wait.from).cpu;
        }
        if split != Split::default() {
            split.add_to_totals(&mut strand.figures);
            self.stack.add_split(split, &mut self.strands, wait.until);
        }
        // Being preempted, which a split leaves out, says nothing of a function.
        if split.waits.iter().any(|&time| time > 0) {
            self.need_open_calls(wait.from.wall);
        }
        if let Some((intervals, dropped)) = intervals {
            self.shared.timelines.note_dropped(dropped);
            intervals.into_iter().for_each(|it| self.draw_wait(it, wait, &split));
        }
        self.stack.collecting_at.is_some()
    }

    pub(crate) fn set_collecting(&mut self, is_collecting: bool) {
        self.stack.collecting_at =
            (is_collecting && !self.is_paused()).then_some(self.stack.calls.len());
    }
}
