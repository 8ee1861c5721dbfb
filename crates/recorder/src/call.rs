//! An open call, and the ids that say where it is booked.

use yrs_model::{FunctionId, NONE};
use yrs_system::clock::Stamp;

pub type PathId = u32;
pub type NodeId = u32;
pub type PartitionId = u32;

/// What is being called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    pub function: FunctionId,
    /// What the call is booked to: the function, or its share for one instance.
    pub site: FunctionId,
    /// For the root of started work, its logical path. Otherwise [`NONE`].
    pub logical: u32,
}

impl Callee {
    /// What tells the paths that continue one path apart.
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

/// Tells one open call from all others. Code alone would not, under recursion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activation {
    pub code: usize,
    /// The address of the interpreter's frame. Builtins and regions give their caller's.
    pub frame: usize,
}

pub mod flag {
    /// A generator or coroutine.
    pub const RESUMABLE: u8 = 1;
    /// A coroutine, or a region in one: its steps block an event loop.
    pub const AWAITS: u8 = 2;
    pub const REGION: u8 = 4;
    /// A region in a generator or coroutine whose suspensions are not reported.
    pub const FLOATING: u8 = 8;
    /// It has a line cursor.
    pub const ON_A_LINE: u8 = 16;
    /// It is in the stack's mirror.
    pub const INDEXED: u8 = 32;
    /// It has an [`Extra`](super::Extra). A call with any of the first four has one.
    pub const HAS_EXTRA: u8 = 64;
    /// It has waited or collected garbage, or a callee has, and that is not booked yet.
    pub const HAS_SPLIT: u8 = 128;

    /// Those that hold for all of a call's steps.
    pub const LASTING: u8 = RESUMABLE | AWAITS | REGION | FLOATING;
}

/// Where a call is booked.
#[derive(Clone, Copy)]
pub struct NodeRef {
    pub path: PathId,
    pub node: NodeId,
    /// For a call past the budget, the node that shows its own time in the tree. Otherwise [`NONE`].
    pub overflow: NodeId,
}

impl NodeRef {
    pub const ROOT: Self = Self { path: NONE, node: NONE, overflow: NONE };
}

/// What every open call needs.
#[derive(Clone, Copy)]
pub struct Call {
    pub activation: Activation,
    pub path: PathId,
    pub node: NodeId,
    pub flags: u8,
    /// Its time is booked up to here.
    pub since: Stamp,
    /// Its callees' time since then.
    pub in_callees: Stamp,
}

impl Call {
    #[inline(always)]
    pub fn has(&self, any_of: u8) -> bool {
        self.flags & any_of != 0
    }
}

/// What only some open calls need: generators, coroutines and regions, calls past the budget, and
/// calls that a reading has cut into.
#[derive(Clone, Copy)]
pub struct Extra {
    /// The wall time at which this step began.
    pub step_began: u64,
    /// The wall time that the call had taken before this step.
    pub earlier: u64,
    /// The part of that since it last yielded, which was all steps and awaits.
    pub unbroken: u64,
    /// See [`NodeRef::overflow`].
    pub overflow: NodeId,
}

impl Extra {
    /// When it began, or last came back from a `yield`.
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
    /// It has returned or unwound. This happens once for each call, with its whole time.
    Call,
    /// It has left the stack, and will be back.
    Step,
    /// So it has, but the time until then is not its own.
    Yield,
    /// It is still open, and someone is reading or recording is stopping.
    SoFar,
}
