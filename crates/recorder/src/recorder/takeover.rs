//! Lets a new subscription record the calls that are already open.

use yrs_system::clock::Stamp;

use super::Recorder;
use crate::{Activation, Callee, PartitionId, SubscriptionId, Subscriptions, flag};

/// A frame that is running, whether or not its entry was seen.
#[derive(Clone, Copy)]
pub struct RunningFrame {
    pub activation: Activation,
    /// `None` for code that is not recorded.
    pub callee: Option<Callee>,
    pub is_resumable: bool,
    pub awaits: bool,
}

/// A change to the subscriptions that open calls are recorded under.
#[derive(Clone, Copy)]
struct Change<'a> {
    added: &'a [SubscriptionId],
    live: &'a [SubscriptionId],
    /// Whether to keep the calls that were taken over, which began before they were recorded.
    keeps_older: bool,
}

impl Change<'_> {
    fn applied_to(self, subscriptions: &Subscriptions) -> Subscriptions {
        let kept =
            subscriptions.iter().filter(|it| self.live.contains(it) && !self.added.contains(it));
        self.added.iter().copied().chain(kept).collect()
    }
}

impl Recorder {
    /// From now on the thread's time and its open calls are also booked to `added`, which count as
    /// older than the subscriptions that are still `live`. Any `frames` (outermost first) beneath the open
    /// calls become calls for `added` alone. They add nothing to call counts, since they began earlier.
    pub fn take_over(
        &mut self,
        added: &[SubscriptionId],
        live: &[SubscriptionId],
        frames: &[RunningFrame],
        now: Stamp,
    ) {
        let beneath = match self.stack.calls.first().map(|call| call.activation) {
            _ if self.stack.older_calls() > 0 => 0,
            None => frames.len(),
            // A builtin or a region has the frame of the code that it is in.
            Some(first) => (frames.iter().position(|it| it.activation.frame == first.frame))
                .map_or(0, |at| at + usize::from(frames[at].activation != first)),
        };
        let was_paused = self.sums.is_paused();
        if was_paused {
            self.sums.subscriptions = Subscriptions::default();
        }
        let change = Change { added, live, keeps_older: true };
        self.change_subscriptions(change, &frames[..beneath], now);
        if was_paused {
            self.resume(now);
        }
    }

    /// Keeps only the `live` subscriptions. Unless `keeps_older`, drops the calls that were taken over.
    pub fn end_takeover(&mut self, live: &[SubscriptionId], keeps_older: bool, now: Stamp) {
        if !self.sums.is_paused() {
            self.change_subscriptions(Change { added: &[], live, keeps_older }, &[], now);
        }
    }

    fn change_subscriptions(&mut self, change: Change<'_>, frames: &[RunningFrame], now: Stamp) {
        self.settle_works(false, now.wall);
        self.settle(None, now);
        self.restack(change, frames, now);
        let mut all_parked = std::mem::take(&mut self.parked.by_id);
        for parked in all_parked.values_mut() {
            parked.book_wait(&mut self.sums.partitions, now.wall);
            self.sums.partitions[parked.partition].parked -= 1;
            parked.partition = self.changed(parked.partition, change);
            self.sums.partitions[parked.partition].parked += 1;
            std::mem::swap(&mut self.stack, &mut parked.stack);
            let top = self.stack.innermost().map(|call| call.activation.frame);
            self.restack(change, &[], now);
            if let Some(top) = top.filter(|_| self.stack.calls.is_empty()) {
                self.parked.forget_frame(top);
            }
            std::mem::swap(&mut self.stack, &mut parked.stack);
        }
        self.parked.by_id = all_parked;
        self.sums.subscriptions = change.applied_to(&self.sums.subscriptions);
        self.sums.partition = self.sums.under_current_subscriptions(self.sums.partition);
        self.sums.tree.forget_guess();
    }

    fn changed(&mut self, partition: PartitionId, change: Change<'_>) -> PartitionId {
        let subscriptions = change.applied_to(&self.sums.owner(partition).subscriptions);
        self.sums.partitions.variant(partition, |owner| owner.subscriptions = subscriptions)
    }

    /// Moves the open calls to their nodes under the new subscriptions. Their time must have been booked.
    fn restack(&mut self, change: Change<'_>, frames: &[RunningFrame], now: Stamp) {
        let dropped = if change.keeps_older { 0 } else { self.stack.older_calls() };
        let open = self.stack.calls.split_off(dropped);
        self.stack.calls.clear();
        for frame in frames {
            let Some(callee) = frame.callee else { continue };
            let partition = self.sums.partitions.variant(self.sums.partition, |owner| {
                owner.subscriptions = change.added.iter().copied().collect();
                owner.labels = Default::default();
            });
            let flags = (flag::RESUMABLE * u16::from(frame.is_resumable))
                | (flag::AWAITS * u16::from(frame.awaits));
            let place = self.stack.locate(&mut self.sums, callee, partition);
            self.stack.push_step(place, frame.activation, flags, 0, now);
            self.stack.taken_over_at = Some(now.wall);
        }
        self.stack.shift_depths(self.stack.calls.len() as isize - dropped as isize);
        for call in open {
            let callee = self.sums.tree.paths.callee(call.place.path);
            let partition = self.changed(self.sums.tree[call.place.node].partition, change);
            let place = self.stack.locate(&mut self.sums, callee, partition);
            self.stack.push_again(place, call);
        }
    }
}
