//! The calls that are open on one thread or greenlet.

use rustc_hash::FxHashMap;

use super::lines::LineCursor;
use super::mirror::Mirror;
use super::open_strand::StrandId;
use super::tree::Place;
use crate::clock::Stamp;
use crate::profile::FunctionId;

/// What is being called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    pub function: FunctionId,
    /// What the call is booked to: the function, or its share for one instance.
    pub site: FunctionId,
}

impl From<FunctionId> for Callee {
    #[inline(always)]
    fn from(function: FunctionId) -> Self {
        Self { function, site: function }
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
    pub const MIRRORED: u8 = 32;
}

#[derive(Clone, Copy)]
pub struct Call {
    pub activation: Activation,
    pub place: Place,
    pub flags: u8,
    /// The frame's time is booked up to here.
    pub since: Stamp,
    /// Its callees' time since then.
    pub in_callees: Stamp,
    /// The wall time at which this step began.
    pub step_began: u64,
    /// The wall time that the call had taken before this step.
    pub earlier: u64,
}

impl Call {
    pub fn call_time(&self, wall: u64) -> u64 {
        self.earlier + (wall - self.step_began)
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Stack {
    pub frames: Vec<Call>,
    /// CPU time that the thread spent while this stack was parked.
    pub cpu_lag: u64,
    pub muted_by: Option<Activation>,
    /// One for each frame that is on a line, in the same order.
    pub cursors: Vec<LineCursor>,
    /// How many cursors, the last one aside, are on each line.
    pub outer_lines: FxHashMap<(StrandId, u32), u32>,
    pub mirror: Option<Box<Mirror>>,
}

impl Stack {
    /// The thread's time as this stack's frames see it.
    #[inline(always)]
    pub fn local(&self, now: Stamp) -> Stamp {
        Stamp { wall: now.wall, cpu: now.cpu - self.cpu_lag }
    }

    #[inline(always)]
    pub fn innermost(&self) -> Option<&Call> {
        self.frames.last()
    }

    #[inline(always)]
    pub fn is_innermost(&self, activation: Activation) -> bool {
        self.innermost().is_some_and(|frame| frame.activation == activation)
    }

    pub fn depth_of(&self, activation: Activation) -> Option<usize> {
        self.frames.iter().rposition(|frame| frame.activation == activation)
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        place: Place,
        activation: Activation,
        flags: u8,
        earlier: u64,
        now: Stamp,
    ) {
        let (since, in_callees) = (self.local(now), Stamp::default());
        let step_began = now.wall;
        self.frames.push(Call { activation, place, flags, since, in_callees, step_began, earlier });
    }

    #[inline(always)]
    pub fn pop(&mut self, elapsed: Stamp) {
        self.frames.pop();
        if let Some(caller) = self.frames.last_mut() {
            caller.in_callees += elapsed;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.frames.capacity() * size_of::<Call>()
            + self.cursors.capacity() * size_of::<LineCursor>()
            + self.mirror.as_ref().map_or(0, |mirror| mirror.heap_bytes())
    }
}
