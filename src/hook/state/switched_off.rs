//! The code that light mode has switched off.
//!
//! The interpreter remembers that until it is told otherwise, so this outlives a store and a fork.

use rustc_hash::FxHashSet;
use yrs_model::PartialFunctions;

#[derive(Clone, Default)]
pub struct SwitchedOff {
    /// Whether light mode is on. The settings change only after all has been switched on again.
    pub may_grow: bool,
    /// Their addresses.
    pub codes: FxHashSet<usize>,
    pub functions: PartialFunctions,
}
