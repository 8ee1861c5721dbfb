//! What is to be recorded, and how.

use super::instance_rules::InstanceRules;
use super::line_targets::LineTargets;
use crate::ledger::Limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HookKind {
    #[cfg(Py_3_12)]
    #[default]
    Monitoring,
    #[cfg_attr(not(Py_3_12), default)]
    SetProfile,
}

/// What one user has asked for, or all of them together.
#[derive(Clone, Default)]
pub struct Options {
    pub hook: HookKind,
    pub builtins: bool,
    /// The id of the only thread state to profile.
    pub only_thread: Option<u64>,
    /// The address of the only greenlet to profile, under the greenlet backend.
    pub only_greenlet: Option<usize>,
    pub probes_only: bool,
    pub lines: LineTargets,
    pub instances: InstanceRules,
    /// Options with the same number make the same of every code object. One user's have a serial
    /// number if they name lines or instances, and otherwise zero.
    pub code_rules: u64,
    pub limits: Limits,
}

impl Options {
    pub fn without_targets(&self) -> Self {
        let (lines, instances) = Default::default();
        Self { lines, instances, code_rules: 0, ..self.clone() }
    }

    pub fn needs_same_hooks(&self, other: &Self) -> bool {
        let needs = |it: &Self| (it.builtins, it.only_thread, it.code_rules);
        needs(self) == needs(other)
    }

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
