//! A partition's operations, and the rows that sum them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{FunctionId, FxIndexMap, Histogram, Measure, NONE, Profile, Text, Totals};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TemplateLine {
    pub name: Text,
    pub line: u32,
}

/// An operation, and the place that made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OperationKey {
    /// See [`Function::operation`](crate::Function::operation).
    pub operation: FunctionId,
    /// The logical path of the operation's frame, or [`NONE`].
    pub logical: u32,
    /// The user's innermost function, or [`NONE`]. It is on that path unless it began before recording did.
    pub caller: FunctionId,
    /// In the caller. Zero if it is not known.
    pub line: u32,
    pub template: Option<TemplateLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperationSums {
    /// Counted as they begin.
    pub calls: u64,
    /// Elapsed time, whether on the stack or awaiting.
    pub time: u64,
    pub longest: u64,
    /// Of those that have ended.
    pub durations: Histogram,
}

pub type Operations = BTreeMap<OperationKey, OperationSums>;

impl OperationSums {
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.time = self.time.saturating_add(other.time);
        self.longest = self.longest.max(other.longest);
        self.durations.add(&other.durations);
    }
}

/// All the operations of one kind and text.
#[derive(Clone, Debug)]
pub struct OperationRow {
    pub function: FunctionId,
    /// `None` if it is not known, or there were several.
    pub peer: Option<Text>,
    /// Only the measures in [`Self::MEASURES`].
    pub totals: Totals,
    /// The user's function that spent the most on them or [`NONE`], with its line and the template's.
    pub caller: FunctionId,
    pub line: Option<u32>,
    pub template: Option<TemplateLine>,
}

impl OperationRow {
    pub const MEASURES: [Measure; 5] =
        [Measure::Calls, Measure::WallTotal, Measure::P50, Measure::P99, Measure::MaxCall];
}

impl Profile {
    /// Whether any session has recorded operations, or there is none that could have.
    pub fn has_operations(&self) -> bool {
        self.sessions.is_empty()
            || self.sessions.iter().any(|it| !it.absent().has(Measure::Queries))
    }

    /// The most time first.
    pub fn operation_rows(&self) -> Vec<OperationRow> {
        let mut by_text = FxIndexMap::<_, Vec<_>>::default();
        for entry in self.partitions.iter().flat_map(|it| &it.1.operations) {
            let function = self.function(entry.0.operation);
            by_text.entry((&function.module, &function.qualname)).or_default().push(entry);
        }
        by_text.sort_keys();
        let mut rows: Vec<_> = by_text.values().filter_map(|it| self.operation_row(it)).collect();
        rows.sort_by_key(|it| Reverse(it.totals[Measure::OnStack]));
        rows
    }

    fn operation_row(&self, entries: &[(&OperationKey, &OperationSums)]) -> Option<OperationRow> {
        let (mut sum, mut places) = (OperationSums::default(), FxIndexMap::<_, u128>::default());
        for &(key, sums) in entries {
            sum.add(sums);
            *places.entry((key.caller, key.line, &key.template)).or_default() +=
                u128::from(sums.time);
        }
        let ((caller, line, template), _) =
            places.into_iter().max_by_key(|it| (it.0.0 != NONE, it.1))?;
        let function = entries.first()?.0.operation;
        let has_one_peer = entries.iter().all(|it| it.0.operation == function);
        let peer =
            Some(self.function(function).file.clone()).filter(|it| has_one_peer && !it.is_empty());
        let mut totals = Totals {
            percentiles: sum.durations.percentiles(0, sum.longest.into()),
            ..Totals::default()
        };
        for (measure, value) in [
            (Measure::Calls, sum.calls),
            (Measure::Ranked, sum.calls),
            (Measure::OnStack, sum.time),
            (Measure::MaxCall, sum.longest),
        ] {
            totals[measure] = value.into();
        }
        let line =
            self.functions.get(caller as usize).map(|it| if line == 0 { it.line } else { line });
        Some(OperationRow { function, peer, totals, caller, line, template: template.clone() })
    }
}

impl std::fmt::Display for TemplateLine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.name, self.line)
    }
}
