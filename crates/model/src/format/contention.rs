//! How the native file holds contention and breakdowns: as rows that refer to tables of stack traces and holders.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded, entry};
use crate::{
    Blame, Breakdown, Cause, Contention, Error, Function, FunctionKind, FxIndexSet, Part,
    Participant, Result, Scope, StackTrace, Tag, Tally, Text, TimeKind,
};

/// Cause, waiter (a stack trace's index + 1), holder (a participant's index + 1), time and count.
pub type Row = Numbers<5>;
/// Scope, logical path + 1, line, kind, whether it is awaiting, whether it is in an inner tag, holder + 1, and time.
pub type PartRow = Numbers<8>;

#[derive(Default, Serialize, Deserialize)]
pub struct StoredParticipants {
    /// Qualified name, file, first line, module, and whether it marks a fold.
    #[serde(deserialize_with = "bounded")]
    frames: Vec<(Text, Text, u32, Text, bool)>,
    #[serde(rename = "spots", deserialize_with = "bounded")]
    stack_traces: Vec<StoredStackTrace>,
    /// Thread name, tag and stack trace.
    #[serde(deserialize_with = "bounded")]
    holders: Vec<(Option<Text>, Option<Tag>, Option<u32>)>,
}

/// Frames, focus and line.
#[derive(Serialize, Deserialize)]
struct StoredStackTrace(#[serde(deserialize_with = "bounded")] Vec<u32>, u32, u32);

/// The distinct stack traces and holders that a profile refers to.
#[derive(Default)]
pub struct Participants {
    stack_traces: FxIndexSet<Arc<StackTrace>>,
    holders: FxIndexSet<Participant>,
}

impl Participants {
    /// The tables are sorted, so that they do not depend on the profile's order.
    pub fn of<'a>(
        contentions: impl IntoIterator<Item = &'a Contention>,
        breakdowns: impl IntoIterator<Item = &'a Breakdown>,
    ) -> Self {
        let mut all = Self::default();
        for (blame, _) in contentions.into_iter().flat_map(Contention::iter) {
            all.stack_traces.extend(blame.waiter.clone());
            all.holders.extend(blame.holder.clone());
        }
        let parts = breakdowns.into_iter().flat_map(Breakdown::iter);
        all.holders.extend(parts.filter_map(|(part, _)| part.holder.as_deref().cloned()));
        all.stack_traces.extend(all.holders.iter().filter_map(|it| it.stack_trace.clone()));
        all.stack_traces.sort_unstable();
        all.holders.sort_unstable();
        all
    }

    fn stack_trace_index(&self, stack_trace: &Option<Arc<StackTrace>>) -> Option<u32> {
        Some(self.stack_traces.get_index_of(stack_trace.as_ref()?)? as u32)
    }

    pub fn stored(&self) -> Option<StoredParticipants> {
        let mut frames: FxIndexSet<&Function> = FxIndexSet::default();
        let mut stack_traces = Vec::new();
        for trace in &self.stack_traces {
            let path = trace.path().iter().map(|it| frames.insert_full(it).0 as u32).collect();
            let (focus, line) = (trace.focus() as u32, trace.line().unwrap_or(0));
            stack_traces.push(StoredStackTrace(path, focus, line));
        }
        let frame = |it: &Function| {
            let is_fold = it.kind == FunctionKind::Overflow;
            (it.qualname.clone(), it.file.clone(), it.line, it.module.clone(), is_fold)
        };
        let holder = |it: &Participant| {
            (it.thread_name.clone(), it.tag.clone(), self.stack_trace_index(&it.stack_trace))
        };
        let holders: Vec<_> = self.holders.iter().map(holder).collect();
        let frames = frames.into_iter().map(frame).collect();
        let has_any = !stack_traces.is_empty() || !holders.is_empty();
        has_any.then_some(StoredParticipants { frames, stack_traces, holders })
    }

    pub fn rows(&self, contention: &Contention) -> Vec<Row> {
        let row = |(blame, Tally { time, count }): (&Blame, Tally)| {
            let waiter = self.stack_trace_index(&blame.waiter).map_or(0, |at| u64::from(at) + 1);
            [blame.cause as u64, waiter, self.holder_number(blame.holder.as_ref()), time, count]
        };
        contention.iter().map(row).collect::<BTreeSet<_>>().into_iter().map(Numbers).collect()
    }

    pub fn part_rows(&self, breakdown: &Breakdown) -> Vec<PartRow> {
        let row = |(part, time): (&Part, u64)| {
            let [logical, line] = [part.logical.wrapping_add(1), part.line].map(u64::from);
            let [awaiting, inner] = [part.is_awaiting, part.is_in_inner_tag].map(u64::from);
            let holder = self.holder_number(part.holder.as_deref());
            [part.scope as u64, logical, line, part.kind as u64, awaiting, inner, holder, time]
        };
        let mut rows: Vec<_> = breakdown.iter().map(row).map(Numbers).collect();
        rows.sort_unstable_by_key(|it| it.0);
        rows
    }

    /// The holder's index + 1, or zero.
    fn holder_number(&self, holder: Option<&Participant>) -> u64 {
        let index = holder.and_then(|it| self.holders.get_index_of(it));
        index.map_or(0, |at| at as u64 + 1)
    }
}

/// The tables of [`Participants`], as read from a file.
pub struct LoadedParticipants {
    stack_traces: Vec<Arc<StackTrace>>,
    holders: Vec<Participant>,
}

impl LoadedParticipants {
    pub fn new(stored: StoredParticipants) -> Result<Self> {
        let frame = |(qualname, file, line, module, is_fold)| {
            let kind = if is_fold { FunctionKind::Overflow } else { FunctionKind::Python };
            Arc::new(Function { kind, file, line, qualname, module, ..Function::default() })
        };
        let frames: Vec<_> = stored.frames.into_iter().map(frame).collect();
        let (mut stack_traces, mut holders) = (Vec::new(), Vec::new());
        let bad_focus = || Error::damaged("a stack trace's focus is not in its path");
        for StoredStackTrace(path, focus, line) in stored.stack_traces {
            let path = path.into_iter().map(|at| entry(&frames, at, "frame").cloned());
            let trace = StackTrace::new(path.collect::<Result<_>>()?, focus as usize, line);
            stack_traces.push(Arc::new(trace.ok_or_else(bad_focus)?));
        }
        for (thread_name, tag, at) in stored.holders {
            let stack_trace = optional(&stack_traces, at.map(u64::from), "stack trace")?;
            holders.push(Participant { thread_name, tag, stack_trace });
        }
        Ok(Self { stack_traces, holders })
    }

    pub fn contention(&self, rows: &[Row]) -> Result<Contention> {
        let mut contention = Contention::default();
        for &Numbers([cause, waiter, holder, time, count]) in rows {
            let cause = *entry(&Cause::HELD, cause, "cause")?;
            let waiter = optional(&self.stack_traces, waiter.checked_sub(1), "stack trace")?;
            let holder = optional(&self.holders, holder.checked_sub(1), "holder")?;
            contention.add(Blame { cause, waiter, holder }, Tally { time, count });
        }
        Ok(contention)
    }

    /// For a partition that has this many logical paths.
    pub fn breakdown(&self, rows: &[PartRow], logical_paths: usize) -> Result<Breakdown> {
        let mut breakdown = Breakdown::default();
        for &Numbers([scope, logical, line, kind, awaiting, inner, holder, time]) in rows {
            if logical > logical_paths as u64 {
                return Err(Error::damaged("a logical path is out of place"));
            }
            let part = Part {
                scope: *entry(&Scope::ALL, scope, "scope")?,
                logical: (logical as u32).wrapping_sub(1),
                line: line.try_into().map_err(|_| Error::damaged("a line number is too large"))?,
                kind: *entry(&TimeKind::ALL, kind, "kind of time")?,
                is_awaiting: awaiting == 1,
                is_in_inner_tag: inner == 1,
                holder: optional(&self.holders, holder.checked_sub(1), "holder")?.map(Box::new),
            };
            breakdown.add(part, time);
        }
        Ok(breakdown)
    }
}

fn optional<T: Clone>(table: &[T], index: Option<u64>, what: &str) -> Result<Option<T>> {
    index.map(|index| entry(table, index, what).cloned()).transpose()
}
