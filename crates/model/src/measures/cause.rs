//! Why a thread waits.

use std::str::FromStr;

use crate::{Error, Measure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cause {
    Gil,
    Lock,
    Sleep,
    Preempted,
    Parked,
    Io,
}

impl Cause {
    pub const ALL: [Self; 6] =
        [Self::Gil, Self::Lock, Self::Sleep, Self::Preempted, Self::Parked, Self::Io];
    /// The causes for which another thread is to blame.
    pub const HELD: [Self; 2] = [Self::Gil, Self::Lock];

    pub fn name(self) -> &'static str {
        ["gil", "lock", "sleep", "preempted", "parked", "io"][self as usize]
    }

    pub fn own(self) -> Measure {
        use Measure::*;
        [GilOwn, LockOwn, SleepOwn, PreemptedOwn, ParkedOwn, IoOwn][self as usize]
    }

    pub fn total(self) -> Measure {
        use Measure::*;
        [GilTotal, LockTotal, SleepTotal, PreemptedTotal, ParkedTotal, IoTotal][self as usize]
    }
}

/// Accepts only [`Cause::HELD`].
impl FromStr for Cause {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::HELD.into_iter().find(|cause| cause.name() == name);
        found.ok_or_else(|| Error::Usage(format!("cause must be 'gil' or 'lock', not {name:?}")))
    }
}
