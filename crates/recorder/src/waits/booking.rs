//! Books waits by their causes, and the time of collecting garbage.

use std::sync::Arc;

use smallvec::SmallVec;
use yrs_model::{Arrow, Cause, Tally, TimeKind, TimelineKind};
use yrs_system::clock::Wait;

use super::classifier::{Interval, WaitClassifier, WaitEnd, WaitSource};
use crate::stack::Stack;
use crate::sums::{Holder, RawBlame, Split, Sums};

/// Some of a gap's time that was not spent computing.
#[derive(Clone)]
pub struct GapPart {
    pub kind: TimeKind,
    pub time: u64,
    /// Where the user's code was, if the wait has a stack trace. Otherwise zero.
    pub line: u32,
    pub holder: Option<Arc<Holder>>,
    /// Known only for a wait on a lock that is over.
    pub end: Option<WaitEnd>,
}

impl GapPart {
    pub fn new(kind: TimeKind, time: u64) -> Self {
        Self { kind, time, line: 0, holder: None, end: None }
    }

    /// Whether the thread was blocked, or where waits are not timed, may have been.
    pub fn is_blocked(&self) -> bool {
        matches!(self.kind, TimeKind::Io | TimeKind::Sleep | TimeKind::Unknown)
            && Wait::is_noticeable(self.time)
    }

    fn of(RawBlame { cause, waiter, holder }: &RawBlame, tally: Tally) -> Self {
        let line = waiter.as_ref().filter(|it| it.is_users()).and_then(|it| it.line());
        let part = Self::new((*cause).into(), tally.time);
        Self { line: line.unwrap_or(0), holder: holder.clone(), ..part }
    }
}

pub type GapParts = SmallVec<[GapPart; 3]>;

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
    /// as it was during the gap. Returns its parts, which add up to its time off the CPU and in the collector.
    pub(crate) fn book(&mut self, wait: Wait, stack: &mut Stack, sums: &mut Sums) -> GapParts {
        sums.count_switches((self.are_switches && Wait::is_noticeable(wait.off_cpu())).into());
        let is_explained = self.classifier.as_ref().is_some_and(|it| it.source.is_watching());
        if !is_explained && Wait::is_noticeable(wait.off_cpu()) {
            stack.need_open_calls(wait.from.wall);
        }
        let mut parts = GapParts::new();
        let Some(classifier) = &mut self.classifier else {
            parts.push(GapPart::new(TimeKind::Unknown, wait.off_cpu()));
            return parts;
        };
        let (partition, mut split) = (&mut sums.partitions[sums.partition], Split::default());
        let settled = classifier.explain(wait, |blame, tally| {
            split.waits[blame.cause as usize] += tally.time;
            parts.push(GapPart::of(&blame, tally));
            if Cause::HELD.contains(&blame.cause) {
                partition.blames.get_or_insert_default().add(blame, tally);
            }
        });
        for part in parts.iter_mut().filter(|it| it.kind == TimeKind::Lock) {
            part.end = classifier.lock_end;
        }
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
        let rest =
            if classifier.source.is_timing() { TimeKind::Preempted } else { TimeKind::Unknown };
        parts.push(GapPart::new(rest, wait.off_cpu() - split.waits.iter().sum::<u64>()));
        parts.push(GapPart::new(TimeKind::Gc, split.collecting));
        parts.retain(|it| it.time > 0);
        parts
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
        let what = TimelineKind::Wait(cause, off_cpu < length - length / 10);
        let arrow = holder.filter(|_| cause == Cause::Lock).map(Arrow::Release);
        sums.draw(sums.partition, (stack.lane, what), (ended - off_cpu, ended), arrow);
    }
}
