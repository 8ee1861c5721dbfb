//! What is to be recorded, and how.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use yrs_model::ContextId;
use yrs_recorder::ledger::Limits;

use super::targets::{InstanceRules, LineTargets};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HookKind {
    #[cfg(Py_3_12)]
    #[default]
    Monitoring,
    #[cfg_attr(not(Py_3_12), default)]
    SetProfile,
}

/// What one subscriber has asked for, or all of them together.
#[derive(Clone, Default)]
pub struct Options {
    pub hook: HookKind,
    pub builtins: bool,
    /// The id of the only thread state to profile.
    pub only_thread: Option<u64>,
    /// The address of the only greenlet to profile, under the greenlet backend.
    pub only_greenlet: Option<usize>,
    /// The only context to profile, of those that the id callback tells apart.
    pub only_custom: Option<ContextId>,
    pub probes_only: bool,
    /// Whether frequent, tiny functions are switched off.
    pub is_light: bool,
    /// The share of the process's CPU time that recording may cost. `None` for exact recording.
    pub budget: Option<f64>,
    /// Whether the causes of waiting, and the collector's time, are left out.
    pub skips_causes: bool,
    pub skips_operations: bool,
    /// Whether frameworks' requests and queues' jobs are tagged without a middleware.
    pub finds_requests: bool,
    /// Whether the session has the whole command line, and not the program's name alone.
    pub keeps_arguments: bool,
    /// How many of each tag's slowest blocks keep their own profiles.
    pub keep_slowest: u32,
    /// The shortest event that goes on the timeline, in nanoseconds. `None` for no timeline.
    pub timeline: Option<u64>,
    pub lines: LineTargets,
    pub instances: InstanceRules,
    /// Options with the same number classify every code object alike. One subscriber's options have a serial
    /// number if they name lines or instances, and otherwise zero.
    pub code_rules: u64,
    pub limits: Limits,
}

/// How much of the program is seen. This is all that a `capture()` block asks for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Extent {
    only_thread: Option<u64>,
    probes_only: bool,
}

impl Extent {
    fn and(self, other: Self) -> Self {
        let only_thread = self.only_thread.filter(|_| self.only_thread == other.only_thread);
        Self { only_thread, probes_only: self.probes_only && other.probes_only }
    }

    pub fn includes(self, other: Self) -> bool {
        self.and(other) == self
    }
}

impl Options {
    pub fn extent(&self) -> Extent {
        Extent { only_thread: self.only_thread, probes_only: self.probes_only }
    }

    /// These options, widened to include `extent`.
    pub fn widened(self: Arc<Self>, extent: Extent) -> Arc<Self> {
        if self.extent().includes(extent) {
            return self;
        }
        let Extent { only_thread, probes_only } = self.extent().and(extent);
        let mut wide = Self { only_thread, probes_only, ..Self::clone(&self) };
        if probes_only != self.probes_only {
            let rules = FxBuildHasher.hash_one(self.code_rules).max(1);
            wide.code_rules = if wide.singles_out_code() { rules } else { 0 };
        }
        Arc::new(wide)
    }

    pub fn without_targets(&self) -> Self {
        let (lines, instances) = Default::default();
        Self { lines, instances, code_rules: 0, ..self.clone() }
    }

    pub fn needs_same_hooks(&self, other: &Self) -> bool {
        let needs = |it: &Self| {
            (
                it.builtins,
                it.only_thread,
                it.code_rules,
                it.skips_causes,
                it.is_light,
                it.skips_operations,
                it.finds_requests,
            )
        };
        needs(self) == needs(other)
    }

    /// Whether these options change how any code object is classified.
    pub fn singles_out_code(&self) -> bool {
        self.probes_only || !self.lines.is_empty() || !self.instances.is_empty()
    }

    /// Between a budget's bursts that takes events for single functions, which 3.11 lacks.
    pub fn can_find_requests(&self) -> bool {
        cfg!(Py_3_12) || self.budget.is_none()
    }

    pub fn records_operations(&self) -> bool {
        !self.skips_operations && !self.probes_only
    }

    pub fn needs_hooks(&self) -> bool {
        self.sees_every_call() || !self.lines.is_empty()
    }

    /// Whether the hook must be told of every call. Without a full profile that is still so where
    /// code is chosen by name or by class, and for lines on 3.11.
    pub fn sees_every_call(&self) -> bool {
        let finds_lines = !self.lines.named.is_empty() || !cfg!(Py_3_12) && !self.lines.is_empty();
        !self.probes_only || finds_lines || !self.instances.is_empty()
    }
}
