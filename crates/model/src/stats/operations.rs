//! A row for each kind and text of operation.

use std::cmp::Reverse;

use crate::operations::{OperationKey, OperationSums, TemplateLine};
use crate::{FunctionId, FxIndexMap, Measure, NONE, Partial, Profile, Text, Totals};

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

    /// How often a request makes the operation, on average over the tags that make it at all.
    pub fn calls_in_each_block(&self, row: &OperationRow) -> Option<f64> {
        let text = |id| (&self.function(id).module, &self.function(id).qualname);
        let mut by_tag = FxIndexMap::<_, f64>::default();
        for (key, partition) in &self.partitions {
            for (_, sums) in
                partition.operations.iter().filter(|it| text(it.0.operation) == text(row.function))
            {
                *by_tag.entry(key.tag.as_ref()).or_default() += sums.calls as f64;
            }
        }
        let (mut calls, mut blocks) = (0.0, 0.0);
        for (tag, totals) in self.block_totals().into_iter().filter(|it| it.1.recorded_blocks() > 0)
        {
            if let Some(recorded_calls) = by_tag.get(&Some(tag)) {
                let all = totals[Measure::Blocks] as f64;
                (calls, blocks) =
                    (calls + recorded_calls * all / totals.recorded_blocks() as f64, blocks + all);
            }
        }
        (blocks > 0.0).then(|| calls / blocks)
    }

    /// For an operation that a library's job or task has made: the line that waited the longest for it.
    fn line_of_wait(&self, operation: FunctionId) -> Option<u32> {
        let parts = self.partitions.iter().flat_map(|(_, partition)| {
            let key = |id: u32| partition.logical_paths.get(id as usize).map(|it| it.key);
            partition.breakdown.iter().filter(move |(part, _)| {
                let mut outwards = std::iter::successors(key(part.logical), |it| key(it.parent));
                part.line != 0 && outwards.any(|it| it.function == operation)
            })
        });
        parts.max_by_key(|it| it.1).map(|it| it.0.line)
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
            partial: if self.is_sampled() { Partial::Sample } else { Partial::Nothing },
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
        let known_line =
            || Some(line).filter(|&it| it != 0).or_else(|| self.line_of_wait(function));
        let line = self.functions.get(caller as usize).map(|it| known_line().unwrap_or(it.line));
        Some(OperationRow { function, peer, totals, caller, line, template: template.clone() })
    }
}
