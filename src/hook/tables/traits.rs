//! What the hook must know of a code object to handle its events.

use pyo3::prelude::*;

use crate::hook::cpython::objects::is_async_generator_item;

#[derive(Clone, Copy)]
pub struct Traits(pub u8);

impl Traits {
    pub const RESUMABLE: Self = Self(1);
    pub const AWAITS: Self = Self(2);
    pub const ASYNC_GENERATOR: Self = Self(4);
    /// Not recorded, though its callees are.
    pub const HIDDEN: Self = Self(8);
    /// Our own code: nothing that it calls is recorded.
    pub const MUTES: Self = Self(16);
    /// It names a thread, or is a [`Trigger`](yrs_model::Trigger).
    pub const WATCHED: Self = Self(32);
    pub const BY_INSTANCE: Self = Self(64);
    pub const BY_LINE: Self = Self(128);
    pub const NEEDS_ATTENTION: Self = Self(Self::MUTES.0 | Self::WATCHED.0 | Self::BY_INSTANCE.0);

    #[inline(always)]
    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    #[inline(always)]
    pub fn is_ordinary(self) -> bool {
        self.0 & !Self::BY_LINE.0 == 0
    }

    /// A function or a generator that nothing watches. Any coroutine may become the root of a task.
    #[cfg(Py_3_12)]
    #[inline(always)]
    pub fn may_be_switched_off(self) -> bool {
        self.0 & !Self::RESUMABLE.0 == 0
    }

    pub fn with(self, other: Self, condition: bool) -> Self {
        Self(self.0 | if condition { other.0 } else { 0 })
    }

    /// Whether handing out `value` is an `await`. An async generator's own `yield` is not.
    #[inline(always)]
    pub fn awaits_by_yielding(self, value: &Bound<'_, PyAny>) -> bool {
        self.has(Self::AWAITS)
            && !(self.has(Self::ASYNC_GENERATOR) && is_async_generator_item(value))
    }
}
