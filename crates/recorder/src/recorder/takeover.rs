//! Lets a lease that begins in the middle of things have the calls that are open already.

use yrs_system::clock::Stamp;

use super::calls::Recorder;
use crate::leases::{LeaseId, Leases};
use crate::stack::call::{Activation, Call, Callee, Extra, StrandId, flag};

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
        let was_paused = self.is_paused();
        if was_paused {
            self.leases = Leases::default();
        }
        self.change_leases(Change { added, live, keeps_older: true }, &frames[..beneath], now);
        was_paused.then(|| self.resume(now));
    }

    /// Leaves the thread under the `live` leases alone, and maybe without the calls that were taken over.
    pub fn hand_back(&mut self, live: &[LeaseId], keeps_older: bool, now: Stamp) {
        if !self.is_paused() {
            self.change_leases(Change { added: &[], live, keeps_older }, &[], now);
        }
    }

    fn change_leases(&mut self, change: Change<'_>, frames: &[RunningFrame], now: Stamp) {
        self.settle_works(false, now.wall);
        self.settle(None, now);
        self.restack(change, frames, now);
        let mut all_parked = std::mem::take(&mut self.parked);
        for parked in all_parked.values_mut() {
            parked.book_wait(&mut self.strands, now.wall);
            self.strands[parked.strand].parked -= 1;
            parked.strand = self.changed(parked.strand, change);
            self.strands[parked.strand].parked += 1;
            std::mem::swap(&mut self.stack, &mut parked.stack);
            let top = self.innermost();
            self.restack(change, &[], now);
            top.filter(|_| self.is_idle()).map(|top| self.parked_by_frame.remove(&top.frame));
            std::mem::swap(&mut self.stack, &mut parked.stack);
        }
        self.parked = all_parked;
        self.leases = change.applied_to(&self.leases);
        self.strand = self.under_current_leases(self.strand);
        self.tree.paths.forget_guess();
    }

    fn changed(&mut self, strand: StrandId, change: Change<'_>) -> StrandId {
        self.strands.variant(strand, |owner| owner.leases = change.applied_to(&owner.leases))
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
            let strand = self.strands.variant(self.strand, |owner| {
                (owner.leases, owner.marks) =
                    (change.added.iter().copied().collect(), Default::default());
            });
            let flags = (flag::RESUMABLE * u8::from(frame.is_resumable))
                | (flag::AWAITS * u8::from(frame.awaits));
            let place = self.place(callee, strand);
            self.stack.push_step(place, frame.activation, flags, 0, now);
            self.stack.taken_over_at = Some(now.wall);
        }
        self.stack.shift_depths(self.stack.calls.len() as isize - dropped as isize);
        for (call, extra) in open {
            let strand = self.changed(self.tree[call.node].strand, change);
            let place = self.place(self.tree.paths[call.path].callee(), strand);
            self.stack.push_again(place, call, extra);
        }
    }
}
