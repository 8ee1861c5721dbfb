//! Lets a lease that begins in the middle of things have the calls that are open already.

use yrs_system::clock::Stamp;

use super::calls::Recorder;
use crate::call::{Activation, Call, Callee, Extra, StrandId, flag};
use crate::{LeaseId, Leases};

/// A frame that is running, whether or not its entry was seen.
#[derive(Clone, Copy)]
pub struct RunningFrame {
    pub activation: Activation,
    /// `None` for code that is not recorded.
    pub callee: Option<Callee>,
    pub is_resumable: bool,
    pub awaits: bool,
}

/// What becomes of the leases that open calls are under.
#[derive(Clone, Copy)]
struct Change<'a> {
    added: &'a [LeaseId],
    live: &'a [LeaseId],
    /// Whether the calls that began before they were recorded stay.
    keeps_older: bool,
}

impl Change<'_> {
    fn applied_to(self, leases: &Leases) -> Leases {
        let kept = leases.iter().filter(|it| self.live.contains(it) && !self.added.contains(it));
        self.added.iter().copied().chain(kept).collect()
    }
}

impl Recorder {
    /// From now on the thread's time and its open calls are also booked to `added`, which count as
    /// older than the leases that are still `live`. The `frames` beneath its calls, outermost first,
    /// become calls for `added` alone. They are not counted, since they began earlier.
    pub fn take_over(
        &mut self,
        added: &[LeaseId],
        live: &[LeaseId],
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
            self.sums.leases = Leases::default();
        }
        self.change_leases(Change { added, live, keeps_older: true }, &frames[..beneath], now);
        if was_paused {
            self.resume(now);
        }
    }

    /// Leaves the thread under the `live` leases alone, and maybe without the calls that were taken over.
    pub fn hand_back(&mut self, live: &[LeaseId], keeps_older: bool, now: Stamp) {
        if !self.sums.is_paused() {
            self.change_leases(Change { added: &[], live, keeps_older }, &[], now);
        }
    }

    fn change_leases(&mut self, change: Change<'_>, frames: &[RunningFrame], now: Stamp) {
        self.settle_works(false, now.wall);
        self.settle(None, now);
        self.restack(change, frames, now);
        let mut all_parked = std::mem::take(&mut self.parked.by_id);
        for parked in all_parked.values_mut() {
            parked.book_wait(&mut self.sums.strands, now.wall);
            self.sums.strands[parked.strand].parked -= 1;
            parked.strand = self.changed(parked.strand, change);
            self.sums.strands[parked.strand].parked += 1;
            std::mem::swap(&mut self.stack, &mut parked.stack);
            let top = self.stack.innermost().map(|call| call.activation.frame);
            self.restack(change, &[], now);
            if let Some(top) = top.filter(|_| self.stack.calls.is_empty()) {
                self.parked.by_frame.remove(&top);
            }
            std::mem::swap(&mut self.stack, &mut parked.stack);
        }
        self.parked.by_id = all_parked;
        self.sums.leases = change.applied_to(&self.sums.leases);
        self.sums.strand = self.sums.under_current_leases(self.sums.strand);
        self.sums.tree.paths.forget_guess();
    }

    fn changed(&mut self, strand: StrandId, change: Change<'_>) -> StrandId {
        self.sums.strands.variant(strand, |owner| owner.leases = change.applied_to(&owner.leases))
    }

    /// The open calls, whose time must have been booked, go on at whatever nodes they now belong to.
    fn restack(&mut self, change: Change<'_>, frames: &[RunningFrame], now: Stamp) {
        let dropped = if change.keeps_older { 0 } else { self.stack.older_calls() };
        let open: Vec<(Call, Extra)> = (dropped..self.stack.calls.len())
            .map(|depth| (self.stack.calls[depth], self.stack.extra(depth)))
            .collect();
        self.stack.calls.clear();
        for frame in frames {
            let Some(callee) = frame.callee else { continue };
            let strand = self.sums.strands.variant(self.sums.strand, |owner| {
                (owner.leases, owner.marks) =
                    (change.added.iter().copied().collect(), Default::default());
            });
            let flags = (flag::RESUMABLE * u8::from(frame.is_resumable))
                | (flag::AWAITS * u8::from(frame.awaits));
            let place = self.stack.locate(&mut self.sums, callee, strand);
            self.stack.push_step(place, frame.activation, flags, 0, now);
            self.stack.taken_over_at = Some(now.wall);
        }
        self.stack.shift_depths(self.stack.calls.len() as isize - dropped as isize);
        for (call, extra) in open {
            let callee = self.sums.tree.paths[call.path].callee();
            let strand = self.changed(self.sums.tree[call.node].strand, change);
            let place = self.stack.locate(&mut self.sums, callee, strand);
            self.stack.push_again(place, call, extra);
        }
    }
}
