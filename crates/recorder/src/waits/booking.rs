//! Books waits by their causes, and the time of collecting garbage.

use yrs_model::{Arrow, Cause, EventKind};
use yrs_system::clock::Wait;

use super::classifier::{Interval, WaitClassifier, WaitSource};
use crate::stack::Stack;
use crate::sums::{Split, Sums};

pub struct Waits {
    /// Whether coming back from a wait counts as a switch.
    are_switches: bool,
    classifier: Option<Box<WaitClassifier>>,
}

impl Waits {
    pub fn new(are_switches: bool, source: Option<Box<dyn WaitSource>>) -> Self {
        Self { are_switches, classifier: source.map(|it| Box::new(WaitClassifier::new(it))) }
    }

    /// Forgets the waits of a time when recording was off.
    pub(crate) fn start_again(&mut self) {
        if let Some(classifier) = &mut self.classifier {
            classifier.start_again();
        }
    }

    /// Books the gap between the previous event and the one now being handled. The stack is still
    /// as it was during the gap. Returns whether the next gap must be reported too, however short.
    pub(crate) fn book(&mut self, wait: Wait, stack: &mut Stack, sums: &mut Sums) -> bool {
        if sums.is_paused() {
            return false;
        }
        sums.count_switches((self.are_switches && Wait::is_noticeable(wait.off_cpu())).into());
        let is_explained = self.classifier.as_ref().is_some_and(|it| it.source.is_watching());
        if !is_explained && Wait::is_noticeable(wait.off_cpu()) {
            stack.need_open_calls(wait.from.wall);
        }
        let Some(classifier) = &mut self.classifier else { return false };
        let (partition, mut split) = (&mut sums.partitions[sums.partition], Split::default());
        let settled = classifier.explain(wait, |blame, tally| {
            split.waits[blame.cause as usize] += tally.time;
            if Cause::HELD.contains(&blame.cause) {
                partition.blames.get_or_insert_default().add(blame, tally);
            }
        });
        if let Some(blames) = &mut partition.blames {
            for (blame, tally) in settled {
                blames.find_holder(blame, tally);
            }
        }
        let is_drawn = is_explained && wait.off_cpu() >= sums.least_drawn;
        let intervals = is_drawn.then(|| classifier.source.take_intervals());
        let depth = stack.calls.len();
        // A collection's end goes unreported if watching stops meanwhile.
        stack.collecting_at.take_if(|&mut began| began > depth || !classifier.source.is_watching());
        // The finalizers that the collector calls have their own time.
        if stack.collecting_at == Some(depth) {
            split.collecting = (wait.until - wait.from).cpu;
        }
        if split != Split::default() {
            split.add_to_totals(&mut partition.values);
            stack.add_split(split, &mut sums.partitions, wait.until);
        }
        // Preemption, which a split leaves out, says nothing about whether light mode needs a function.
        if split.waits.iter().any(|&time| time > 0) {
            stack.need_open_calls(wait.from.wall);
        }
        if let Some((intervals, dropped)) = intervals {
            sums.shared.timelines.note_dropped(dropped);
            for interval in intervals {
                Self::draw(stack, sums, interval, wait, &split);
            }
        }
        stack.collecting_at.is_some()
    }

    /// Draws the part of an interval that lies in `gap`. `split` has the totals of the gap's waits.
    fn draw(stack: &Stack, sums: &Sums, interval: Interval, gap: Wait, split: &Split) {
        let Interval { cause, began, ended, off_cpu, holder } = interval;
        let (began, ended) = (began.max(gap.from.wall), ended.min(gap.until.wall));
        let length = ended.saturating_sub(began);
        let off_cpu = off_cpu.min(length).min(gap.off_cpu());
        let cause = match cause {
            Cause::Io if split.waits[Cause::Io as usize] == 0 => Cause::Preempted,
            cause => cause,
        };
        let what = EventKind::Wait(cause, off_cpu < length - length / 10);
        let arrow = holder.filter(|_| cause == Cause::Lock).map(Arrow::Release);
        sums.draw(sums.partition, (stack.lane, what), (ended - off_cpu, ended), arrow);
    }
}
