//! What is to be recorded, and how.

use std::sync::Arc;

use super::callbacks::Callbacks;
use super::instance_rules::InstanceRules;
use super::line_targets::LineTargets;
use crate::ledger::Limits;
use crate::profile::Clock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HookKind {
    #[cfg(Py_3_12)]
    #[default]
    Monitoring,
    #[cfg_attr(not(Py_3_12), default)]
    SetProfile,
}

/// What `start()` was asked for.
#[derive(Clone, Default)]
pub struct Options {
    pub hook: HookKind,
    pub builtins: bool,
    /// The id of the only thread state to profile.
    pub only_thread: Option<u64>,
    /// The address of the only greenlet to profile, under the greenlet backend.
    pub only_greenlet: Option<usize>,
    pub probes_only: bool,
    /// Recording was started by a capture, and ends with the last one.
    pub captures_only: bool,
    pub lines: LineTargets,
    pub instances: InstanceRules,
    /// Options with the same number make the same of every code object. Zero if none is singled out.
    pub code_rules: u64,
    pub limits: Limits,
}

impl Options {
    /// Whether these options change what is made of a code object.
    pub fn singles_out_code(&self) -> bool {
        self.probes_only || !self.lines.is_empty() || !self.instances.is_empty()
    }

    /// Whether the hook must be told of every call. Without a full profile that is still so where
    /// code is chosen by name or by class, and for lines on 3.11.
    pub fn sees_every_call(&self) -> bool {
        let finds_lines = !self.lines.named.is_empty() || !cfg!(Py_3_12) && !self.lines.is_empty();
        !self.probes_only || finds_lines || !self.instances.is_empty()
    }
}

/// Replaced as a whole, so that a thread can keep a copy and read it without a lock.
#[derive(Clone, Default)]
pub struct Settings {
    pub running: Option<Arc<Options>>,
    pub clock: Clock,
    pub greenlet_backend: bool,
    pub callbacks: Callbacks,
}
