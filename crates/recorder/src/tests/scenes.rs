//! Tasks, blocks and wakes as steps of a test. Each coroutine has the frame of its own number.

use yrs_model::{FunctionId, Role};

use super::rig::{Rig, at};
use crate::Entry::*;
use crate::{Boundary, EventKind, WaitOn};

impl Rig {
    pub fn begin(&mut self, function: FunctionId) -> &mut Self {
        self.step(function, function as usize, true, First)
    }

    pub fn wake(&mut self, function: FunctionId) -> &mut Self {
        self.step(function, function as usize, true, Resumed)
    }

    pub fn wait(&mut self, function: FunctionId) -> &mut Self {
        self.suspend(function, function as usize, true)
    }

    pub fn end(&mut self, function: FunctionId) -> &mut Self {
        self.exit(function, function as usize)
    }

    pub fn start(&mut self, function: FunctionId) -> &mut Self {
        self.with(|it, now| it.tasks().spawn_task(at(function, function as usize), now.wall))
    }

    pub fn work(&mut self, ticks: u64) -> &mut Self {
        self.pass(ticks, ticks)
    }

    pub fn enter(&mut self, tag: i128) -> &mut Self {
        self.with(|it, now| it.tasks().cross(Boundary::EnterBlock, None, now.wall)).tag(Some(tag))
    }

    pub fn leave(&mut self, outer: Option<i128>) -> &mut Self {
        self.with(|it, now| it.tasks().cross(Boundary::LeaveBlock, None, now.wall)).tag(outer)
    }

    /// Awaits a future that only the end of the coroutine's children completes.
    pub fn join(&mut self, function: FunctionId) -> &mut Self {
        self.announce(WaitOn { role: Some(Role::Join), ..WaitOn::default() }).wait(function)
    }

    pub fn announce(&mut self, wait: WaitOn) -> &mut Self {
        self.with(|it, now| it.tasks().wait_on(wait, now.wall))
    }

    /// The innermost coroutine is about to await this future. For a task, that is the number of its root.
    pub fn on(&mut self, future: usize) -> &mut Self {
        self.announce(WaitOn { object: Some(future), ..WaitOn::default() })
    }

    pub fn complete(&mut self, future: usize) -> &mut Self {
        self.with(|it, now| it.tasks().complete(future, &[], now.wall))
    }

    pub fn take_turn(&mut self, function: FunctionId) -> &mut Self {
        self.record(EventKind::AwaitTurn, function, function as usize)
    }
}
