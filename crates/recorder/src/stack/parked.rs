//! The stacks of greenlets that are switched out.

use rustc_hash::FxHashMap;
use yrs_model::{Cause, Measure};
use yrs_system::clock::Stamp;

use super::Stack;
use crate::PartitionId;
use crate::sums::{Partitions, Split, Sums};

pub struct Parked {
    pub stack: Stack,
    /// The thread's time when the stack was parked.
    pub left_at: Stamp,
    pub partition: PartitionId,
    /// The wall time up to which the parked time is booked.
    since: u64,
    /// Whether the greenlet is a context of its own, whose wall time runs on while it is parked.
    is_context: bool,
}

impl Parked {
    pub fn book_wait(&mut self, partitions: &mut Partitions, wall: u64) {
        let waited = wall - std::mem::replace(&mut self.since, wall);
        let split = Split::of(Cause::Parked, waited);
        self.stack.add_split(split, partitions, Stamp { wall, ..self.left_at });
        if self.is_context {
            partitions[self.partition].values[Measure::OnStack] += waited;
            split.add_to_totals(&mut partitions[self.partition].values);
        }
    }
}

#[derive(Default)]
pub struct ParkedStacks {
    /// The id of the one stack that is not parked.
    pub running_id: u64,
    /// The id of the stack that the thread was first seen on, once it has left that.
    pub first_id: Option<u64>,
    pub by_id: FxHashMap<u64, Parked>,
    /// Stack ids, by the address of the innermost frame.
    by_frame: FxHashMap<usize, u64>,
}

impl ParkedStacks {
    /// A stack with nothing to remember is dropped.
    pub fn park(&mut self, id: u64, stack: Stack, is_context: bool, sums: &mut Sums, now: Stamp) {
        if let Some(top) = stack.innermost() {
            self.by_frame.insert(top.activation.frame, id);
        }
        if is_context || !stack.calls.is_empty() || stack.muted_by.is_some() {
            let (partition, since) = (sums.partition, now.wall);
            sums.partitions[partition].parked += 1;
            let of_calls = stack.calls.iter().map(|call| sums.tree[call.place.node].partition);
            for uncounted in of_calls.filter(|&it| it != partition) {
                sums.partitions[uncounted].is_recyclable = false;
            }
            self.by_id.insert(id, Parked { stack, left_at: now, partition, since, is_context });
        }
    }

    pub fn remove(&mut self, id: u64, sums: &mut Sums) -> Option<Parked> {
        let parked = self.by_id.remove(&id)?;
        sums.partitions[parked.partition].parked -= 1;
        if let Some(top) = parked.stack.innermost() {
            self.forget_frame(top.activation.frame);
        }
        Some(parked)
    }

    /// `frame` is no longer the innermost frame of a parked stack.
    pub fn forget_frame(&mut self, frame: usize) {
        self.by_frame.remove(&frame);
    }

    pub fn with_innermost_frame(&mut self, frame: usize) -> Option<&mut Stack> {
        Some(&mut self.by_id.get_mut(self.by_frame.get(&frame)?)?.stack)
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Stack> {
        self.by_id.values_mut().map(|parked| &mut parked.stack)
    }

    /// Takes a stack out to run it. Its calls are not charged the CPU time that others used meanwhile.
    pub fn unpark(&mut self, id: u64, sums: &mut Sums, now: Stamp) -> Option<Stack> {
        let mut parked = self.remove(id, sums)?;
        parked.book_wait(&mut sums.partitions, now.wall);
        parked.stack.lag += Stamp { wall: 0, ..now - parked.left_at };
        Some(parked.stack)
    }

    /// The caller must reset the partitions' counts of parked stacks.
    pub fn drain(&mut self) -> impl Iterator<Item = Stack> + use<> {
        self.by_frame = FxHashMap::default();
        std::mem::take(&mut self.by_id).into_values().map(|parked| parked.stack)
    }

    /// Books the time so far of the parked stacks' open calls.
    pub fn settle(&mut self, sums: &mut Sums, wall: u64) {
        for parked in self.by_id.values_mut().filter(|parked| !parked.stack.calls.is_empty()) {
            parked.book_wait(&mut sums.partitions, wall);
            parked.stack.settle(sums, Stamp { wall, ..parked.left_at });
        }
    }

    /// The parked stacks, and then the running stack.
    pub fn chain<'a>(&'a self, running: &'a Stack) -> impl Iterator<Item = &'a Stack> + Clone {
        self.by_id.values().map(|parked| &parked.stack).chain([running])
    }
}
