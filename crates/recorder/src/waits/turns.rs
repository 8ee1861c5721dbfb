//! Who a thread's latest waits for locks are blamed on, for when it makes another wait in turn.

use std::collections::VecDeque;
use std::sync::Arc;

use yrs_model::StackTrace;

use crate::Holder;

const MOST_TURNS: usize = 64;

/// A stretch of a wait, and who is to blame for it.
pub struct Turn {
    pub from: u64,
    pub until: u64,
    pub holder: Arc<Holder>,
    /// Whether the waiter and the holder were both in the user's code.
    pub is_users: bool,
}

pub fn is_users(stack_trace: &Option<Arc<StackTrace>>) -> bool {
    stack_trace.as_ref().is_some_and(|stack_trace| stack_trace.is_users())
}

/// Oldest first.
#[derive(Default)]
pub struct Turns(VecDeque<Turn>);

impl Turns {
    pub fn add(&mut self, turn: Turn) {
        match self.0.back_mut() {
            Some(last) if last.until == turn.from && last.holder == turn.holder => {
                last.until = turn.until
            }
            _ => self.0.push_back(turn),
        }
        if self.0.len() > MOST_TURNS {
            self.keep_half();
        }
    }

    /// Those that are long for their age, as the head of a convoy is.
    fn keep_half(&mut self) {
        let now = self.0.back().map_or(0, |last| last.until);
        let worth = |it: &Turn| (it.until - it.from) as f64 / (now - it.from) as f64;
        let mut turns = Vec::from(std::mem::take(&mut self.0));
        turns.select_nth_unstable_by(MOST_TURNS / 2, |a, b| worth(b).total_cmp(&worth(a)));
        turns.truncate(MOST_TURNS / 2);
        turns.sort_unstable_by_key(|it| it.from);
        self.0 = turns.into();
    }

    pub fn after(&self, moment: u64) -> impl Iterator<Item = &Turn> {
        self.0.range(self.0.partition_point(|it| it.until <= moment)..)
    }
}
