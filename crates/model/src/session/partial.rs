//! The functions that light mode stopped timing, and which values that makes lower bounds.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Function, Measure, Text};

/// Qualified name, first line, file and module.
type Name = (Text, u32, Text, Text);

/// Kept by name and not by id, since a function that is switched off has no records in later work.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PartialFunctions(Arc<BTreeSet<Name>>);

impl PartialFunctions {
    pub const NOTE: &str = "light mode stopped timing some frequent, tiny functions: figures marked \
        + or [partial] are lower bounds, and the later time and callees are their callers'";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, Function { qualname, line, file, module, .. }: Function) {
        Arc::make_mut(&mut self.0).insert((qualname, line, file, module));
    }

    pub fn add(&mut self, other: &Self) {
        if self.is_empty() {
            *self = other.clone();
        } else if !Arc::ptr_eq(&self.0, &other.0) && !other.0.is_subset(&self.0) {
            Arc::make_mut(&mut self.0).extend(other.0.iter().cloned());
        }
    }

    /// Compares file names without their folders, which may have been stripped.
    pub fn has(&self, function: &Function) -> bool {
        let first = (function.qualname.clone(), function.line, Text::default(), Text::default());
        let mut alike =
            self.0.range(&first..).take_while(|it| (&it.0, it.1) == (&first.0, first.1));
        function.is_python() && alike.any(|it| it.2.file_name() == function.file.file_name())
    }

    pub fn iter(&self) -> impl Iterator<Item = Function> {
        self.0.iter().cloned().map(|(qualname, line, file, module)| Function {
            qualname,
            line,
            file,
            module,
            ..Function::default()
        })
    }
}

/// Which of a row's values are only lower bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partial {
    #[default]
    Nothing,
    /// Only the call count, as for a thread or a tag, whose times do not depend on its calls.
    Count,
    /// For a tag under a budget: all but the figures of its blocks as wholes.
    WithinBlocks,
    /// Every sum, since only a budget's bursts were recorded.
    Sample,
    /// Light mode has stopped timing the function.
    Everything,
}

impl Partial {
    pub fn includes(self, measure: Measure) -> bool {
        use Measure::*;
        match self {
            Self::Nothing => false,
            Self::Count => measure == Calls,
            Self::WithinBlocks => {
                ![Blocks, Recorded, Elapsed, MaxCall, P50, P90, P99].contains(&measure)
            }
            Self::Sample | Self::Everything => true,
        }
    }
}
