//! How the native file holds contention: in tables of its own, which each partition's rows refer to.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded, entry};
use crate::error::{Error, Result};
use crate::text::Text;
use crate::{
    Blame, Cause, Contention, Function, FunctionKind, Participant, Profile, StackTrace, Tag, Tally,
};

/// Cause, waiter, holder, time and count. The waiter is a stack trace's index plus one, the holder a participant's.
pub type Row = Numbers<5>;

#[derive(Default, Serialize, Deserialize)]
pub struct StoredParticipants {
    /// Qualified name, file, first line, module, and whether it marks a fold.
    #[serde(deserialize_with = "bounded")]
    frames: Vec<(Text, Text, u32, Text, bool)>,
    #[serde(deserialize_with = "bounded")]
    #[serde(rename = "spots")]
    stack_traces: Vec<StoredStackTrace>,
    /// Thread name, tag and stack trace.
    #[serde(deserialize_with = "bounded")]
    holders: Vec<(Option<Text>, Option<Tag>, Option<u32>)>,
}

/// Frames, focus and line.
#[derive(Serialize, Deserialize)]
struct StoredStackTrace(#[serde(deserialize_with = "bounded")] Vec<u32>, u32, u32);

/// All that a profile's rows refer to, each once.
#[derive(Default)]
pub struct Participants {
    stack_traces: IndexSet<Arc<StackTrace>, FxBuildHasher>,
    holders: IndexSet<Participant, FxBuildHasher>,
}

impl Participants {
    /// In an order that does not depend on the profile's.
    pub fn of(profile: &Profile) -> Self {
        let mut all = Self::default();
        for (blame, _) in
            profile.partitions.iter().flat_map(|(_, partition)| partition.contention.iter())
        {
            let held_at = blame.holder.iter().flat_map(|holder| &holder.stack_trace);
            all.stack_traces.extend(blame.waiter.iter().chain(held_at).cloned());
            all.holders.extend(blame.holder.clone());
        }
        all.stack_traces.sort_unstable();
        all.holders.sort_unstable();
        all
    }

    fn stack_trace_index(&self, stack_trace: &Option<Arc<StackTrace>>) -> Option<u32> {
        Some(self.stack_traces.get_index_of(stack_trace.as_ref()?)? as u32)
    }

    pub fn stored(&self) -> Option<StoredParticipants> {
        let mut frames: IndexSet<&Function, FxBuildHasher> = IndexSet::default();
        let stack_traces = self.stack_traces.iter().map(|stack_trace| {
            let path =
                stack_trace.path().iter().map(|it| frames.insert_full(it).0 as u32).collect();
            StoredStackTrace(path, stack_trace.focus() as u32, stack_trace.line().unwrap_or(0))
        });
        let stack_traces: Vec<_> = stack_traces.collect();
        let frame = |it: &Function| {
            let is_fold = it.kind == FunctionKind::Overflow;
            (it.qualname.clone(), it.file.clone(), it.line, it.module.clone(), is_fold)
        };
        let holder = |it: &Participant| {
            (it.thread_name.clone(), it.tag.clone(), self.stack_trace_index(&it.stack_trace))
        };
        let holders: Vec<_> = self.holders.iter().map(holder).collect();
        let frames = frames.into_iter().map(frame).collect();
        (stack_traces.len() + holders.len() > 0).then_some(StoredParticipants {
            frames,
            stack_traces,
            holders,
        })
    }

    pub fn rows(&self, contention: &Contention) -> Vec<Row> {
        let row = |(blame, Tally { time, count }): (&Blame, Tally)| {
            let waiter = self.stack_trace_index(&blame.waiter).map_or(0, |at| u64::from(at) + 1);
            let holder = blame.holder.as_ref().and_then(|it| self.holders.get_index_of(it));
            [blame.cause as u64, waiter, holder.map_or(0, |at| at as u64 + 1), time, count]
        };
        contention.iter().map(row).collect::<BTreeSet<_>>().into_iter().map(Numbers).collect()
    }
}

/// The same, read back.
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
        let stack_trace = |StoredStackTrace(path, focus, line)| {
            let path = path.into_iter().map(|at| entry(&frames, at, "frame").cloned());
            let stack_trace = StackTrace::new(path.collect::<Result<_>>()?, focus as usize, line);
            stack_trace
                .map(Arc::new)
                .ok_or_else(|| Error::damaged("a stack trace's focus is not in its path"))
        };
        let stack_traces: Vec<_> =
            stored.stack_traces.into_iter().map(stack_trace).collect::<Result<_>>()?;
        let holder = |(thread_name, tag, stack_trace): (_, _, Option<u32>)| {
            let stack_trace = stack_trace
                .map(|at| entry(&stack_traces, at, "stack trace").cloned())
                .transpose()?;
            Ok(Participant { thread_name, tag, stack_trace })
        };
        let holders = stored.holders.into_iter().map(holder).collect::<Result<_>>()?;
        Ok(Self { stack_traces, holders })
    }

    pub fn contention(&self, rows: &[Row]) -> Result<Contention> {
        let mut contention = Contention::default();
        for &Numbers([cause, waiter, holder, time, count]) in rows {
            let waiter = waiter
                .checked_sub(1)
                .map(|at| entry(&self.stack_traces, at, "stack trace").cloned());
            let holder =
                holder.checked_sub(1).map(|at| entry(&self.holders, at, "holder").cloned());
            let (cause, waiter) = (*entry(&Cause::HELD, cause, "cause")?, waiter.transpose()?);
            contention
                .add(Blame { cause, waiter, holder: holder.transpose()? }, Tally { time, count });
        }
        Ok(contention)
    }
}
