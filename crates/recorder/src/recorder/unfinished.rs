//! Questions about the calls that have not ended. Only `suspended_work` books any time, as it splits parked tasks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use yrs_model::{ContextId, FunctionId, NONE};
use yrs_system::clock::Stamp;

use super::Recorder;
use crate::stack::{Stack, Verdict};
use crate::suspensions::Suspension;
use crate::{Activation, Call, Labels, PathId, flag};

#[derive(Clone, Copy)]
pub struct OpenCall {
    pub activation: Activation,
    pub function: FunctionId,
    /// When the current step began.
    pub began: u64,
    pub elapsed: u64,
    /// The call began before recording did.
    pub is_older: bool,
}

/// A task that is awaiting, or a greenlet that is parked.
pub struct SuspendedWork {
    pub is_greenlet: bool,
    pub context: ContextId,
    pub labels: Labels,
    /// The logical path that started the work. Outermost first, as are `calls`.
    pub started_by: Vec<FunctionId>,
    pub calls: Vec<OpenCall>,
    pub suspended_for: u64,
}

impl Recorder {
    #[inline]
    pub fn innermost(&self) -> Option<Activation> {
        self.stack.innermost().map(|call| call.activation)
    }

    /// For the caller of a call that was thrown into. Parked tasks are left out, since the throw has split them.
    pub fn is_suspended(&self, activation: Activation) -> bool {
        self.suspensions.contains(activation)
    }

    /// Looks at parked greenlets too, and at tasks that are about to begin.
    pub fn has_open_call_of(&self, code: usize) -> bool {
        let mut calls = self.parked.chain(&self.stack).flat_map(|stack| &stack.calls);
        calls.any(|call| call.activation.code == code && !call.has(flag::REGION))
            || self.tasks.has_unbegun_task_of(code)
    }

    /// Judges the innermost call for light mode.
    #[inline]
    pub fn verdict(&self, at: Activation, yields_future: bool, now: Stamp) -> Option<Verdict> {
        self.stack.verdict(at, yields_future, now)
    }

    pub fn is_recursing(&self) -> bool {
        self.stack.is_recursing()
    }

    pub fn has_stepped_task(&self) -> bool {
        self.stack.has_stepped_task()
    }

    /// The innermost call's caller.
    pub fn caller(&self) -> Option<FunctionId> {
        self.stack.caller(&self.sums)
    }

    /// The innermost call's caller, if that is close enough to the root to be a thread's or job's runner.
    pub fn caller_near_root(&self) -> Option<FunctionId> {
        self.stack.caller_near_root(&self.sums)
    }

    /// The calls on the running stack, outermost first.
    pub fn open_calls(&self, wall: u64) -> Vec<OpenCall> {
        self.calls_on(&self.stack, wall)
    }

    /// The innermost operation that is open in these calls, which are outermost first.
    pub fn operation_in(&self, calls: &[OpenCall]) -> Option<FunctionId> {
        calls.iter().rev().find_map(|it| self.tasks.stretches.open_in(it.activation))
    }

    fn calls_on(&self, stack: &Stack, wall: u64) -> Vec<OpenCall> {
        let (older, calls) = (stack.older_calls(), stack.calls.iter().enumerate());
        let open = |(depth, call): (usize, &Call)| OpenCall {
            activation: call.activation,
            function: self.sums.tree.paths[call.place.path].site,
            began: call.step_began,
            elapsed: call.call_time(wall),
            is_older: depth < older,
        };
        calls.filter(|(_, call)| !call.has(flag::REGION)).map(open).collect()
    }

    fn started_by(&self, paths: impl Iterator<Item = PathId>) -> Vec<FunctionId> {
        let root =
            paths.map(|path| self.sums.tree.paths.callee(path).logical).find(|&it| it != NONE);
        root.map_or_else(Vec::new, |root| self.sums.shared.logical_paths.functions_above(root))
    }

    pub fn suspended_work(&mut self, wall: u64) -> Vec<SuspendedWork> {
        self.suspensions.split_parked_tasks(&mut self.sums);
        let mut by_task: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let awaiting = self.suspensions.by_frame.iter().filter(|(_, it)| it.is_accruing());
        for (frame, it) in awaiting.filter(|(_, it)| it.task != NONE) {
            by_task.entry(it.task).or_default().push((frame, it));
        }
        let tasks = by_task.into_iter().filter_map(|(task, mut chain)| {
            let away = self.tasks.suspended.get(task as usize)?.away?;
            let elapsed =
                |it: &Suspension| it.progress.elapsed + wall.saturating_sub(it.progress.since);
            // The innermost call suspends first, and a caller's path has a lower id than its callee's.
            chain.sort_by_key(|(_, it)| {
                (it.progress.is_innermost, Reverse(elapsed(it)), it.place.path)
            });
            let started_by = self.started_by(chain.iter().map(|it| it.1.place.path));
            let calls = chain.iter().map(|&(frame, it)| OpenCall {
                activation: Activation { code: it.progress.code, frame },
                function: self.sums.tree.paths[it.place.path].site,
                began: it.progress.since,
                elapsed: elapsed(it),
                is_older: started_by.is_empty(),
            });
            let (calls, innermost) = (calls.collect(), chain.last()?.1);
            Some(SuspendedWork {
                is_greenlet: false,
                context: self.sums.owner_of(innermost.place.node).context,
                labels: self.sums.owner(away.partition).labels.clone(),
                started_by,
                calls,
                suspended_for: wall.saturating_sub(away.began),
            })
        });
        let parked = self.parked.by_id.values().filter(|it| !it.stack.calls.is_empty());
        let greenlets = parked.map(|parked| SuspendedWork {
            is_greenlet: true,
            context: self.sums.owner(parked.partition).context,
            labels: self.sums.owner(parked.partition).labels.clone(),
            started_by: self.started_by(parked.stack.calls.iter().map(|call| call.place.path)),
            calls: self.calls_on(&parked.stack, wall),
            suspended_for: wall.saturating_sub(parked.left_at.wall),
        });
        tasks.chain(greenlets).collect()
    }
}
