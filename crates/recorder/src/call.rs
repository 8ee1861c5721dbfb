//! An open call, and the ids that say where it is booked.

use yrs_model::{FunctionId, NONE};
use yrs_system::clock::Stamp;

pub type PathId = u32;
pub type NodeId = u32;
pub type PartitionId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    pub function: FunctionId,
    /// The id that the call is booked to: the function's, or that of the function on one instance.
    pub site: FunctionId,
    /// For the root of started work, its logical path. Otherwise [`NONE`].
    pub logical: u32,
}

impl Callee {
    /// Tells apart the children of one path.
    #[inline(always)]
    pub fn key(self) -> u64 {
        u64::from(!self.logical) << 32 | u64::from(self.site)
    }
}

impl From<FunctionId> for Callee {
    #[inline(always)]
    fn from(function: FunctionId) -> Self {
        Self { function, site: function, logical: NONE }
    }
}

/// Identifies an open call. An exit can come without its entry, so under recursion the code alone would not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Activation {
    pub code: usize,
    /// The address of the interpreter's frame. Builtins and regions give their caller's.
    pub frame: usize,
}

pub mod flag {
    /// A generator or coroutine.
    pub const RESUMABLE: u16 = 1;
    /// A coroutine, or a region in one: its steps block an event loop.
    pub const AWAITS: u16 = 2;
    pub const REGION: u16 = 4;
    /// A region in a generator or coroutine whose suspensions are not reported.
    pub const FLOATING: u16 = 8;
    /// The call has an entry in the stack's line cursors.
    pub const ON_A_LINE: u16 = 16;
    /// The call is in the stack's recursion index.
    pub const INDEXED: u16 = 32;
    /// The call is counted for percentiles, however short it turns out. Each of the first four flags implies this.
    pub const RANKED: u16 = 64;
    /// The call or a callee has time in waits or garbage collection that is not booked yet.
    pub const HAS_SPLIT: u16 = 128;
    /// Light mode must keep this coroutine. See [`Stack::need_open_calls`](crate::stack::Stack::need_open_calls).
    pub const NEEDED: u16 = 256;
    /// An operation has begun in this call.
    pub const OPERATION: u16 = 512;

    /// The flags that hold for all of a call's steps.
    pub const LASTING: u16 = RESUMABLE | AWAITS | REGION | FLOATING | OPERATION;
}

/// Where a call is booked.
#[derive(Clone, Copy)]
pub struct NodeRef {
    pub path: PathId,
    pub node: NodeId,
    /// For a call past the node budget, the node that shows its own time in the tree. Otherwise [`NONE`].
    pub overflow: NodeId,
}

impl NodeRef {
    pub const ROOT: Self = Self { path: NONE, node: NONE, overflow: NONE };
}

/// An open call on the stack.
#[derive(Clone, Copy)]
pub struct Call {
    pub activation: Activation,
    pub place: NodeRef,
    pub flags: u16,
    /// The line that the caller is at, for a long call from the user's code into a library. Otherwise zero.
    pub called_at: u16,
    /// The call's time is booked up to here, not counting any time that its task has been parked since.
    pub since: Stamp,
    /// The time spent in callees after `since`, without the open callee's. It may have wrapped below zero: when a
    /// parked task returns, its root's earlier steps are subtracted here, since they are added again as the root leaves.
    pub in_callees: Stamp,
    /// The wall time at which this step began.
    pub step_began: u64,
    /// The wall time that the call had taken before this step.
    pub earlier: u64,
    /// The part of `earlier` since the last `yield`. It consists only of steps and awaits.
    pub unbroken: u64,
}

impl Call {
    #[inline(always)]
    pub fn has(&self, any_of: u16) -> bool {
        self.flags & any_of != 0
    }

    /// A region inside a coroutine awaits too, but is not one.
    #[inline(always)]
    pub fn is_coroutine(&self) -> bool {
        self.has(flag::AWAITS) && !self.has(flag::REGION)
    }

    /// When the call began, or last resumed from a `yield`.
    #[inline(always)]
    pub fn began(&self) -> u64 {
        self.step_began.saturating_sub(self.unbroken)
    }

    #[inline(always)]
    pub fn call_time(&self, wall: u64) -> u64 {
        self.earlier + (wall - self.step_began)
    }
}

/// Why a call's time is being booked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The call has returned or unwound. This happens once for each call, with its whole time.
    Call,
    /// The call has left the stack, at an `await` for example, and will be back.
    Step,
    /// The call is suspended at a `yield`. The suspended time is not charged to it.
    Yield,
    /// The call is still open, and a reader needs its time or recording is stopping.
    SoFar,
}
