//! Operations' counts and times that can be worked out by hand.

use yrs_model::operations::OperationSums;
use yrs_model::{Cause, FunctionId};

use super::breakdown::assert_parts;
use super::rig::{Rig, TICK};
use crate::{NewOperation, Until};

const QUERY: FunctionId = 4;
const CURSOR: usize = 80;

impl Rig {
    fn begin_query(&mut self, until: Until) -> &mut Self {
        let new =
            NewOperation { function: QUERY, is_query: true, older_caller: None, template: None };
        self.with(|it, now| it.tasks().begin_operation(new, CURSOR, until, now.wall))
    }

    /// The calls, their time, the longest and how many have ended.
    fn query_sums(&mut self) -> [u64; 4] {
        let mut all = OperationSums::default();
        for (_, partition) in &self.profile().partitions {
            partition.operations.values().for_each(|it| all.add(it));
        }
        [all.calls, all.time / TICK, all.longest / TICK, all.durations.count_from(TICK) as u64]
    }
}

#[test]
fn a_fetch_adds_to_its_statement_and_the_time_between_them_does_not() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).enter(1).call(2, 2).begin_query(Until::Return);
    rig.timed(Cause::Io, 30 * TICK).pass(30, 0).exit(2, 2).work(7).call(3, 3);
    rig.with(|it, now| assert!(it.tasks().continue_operation(CURSOR, Until::Return, now.wall)));
    rig.work(5).exit(3, 3).leave(None);
    assert_eq!(rig.query_sums(), [1, 35, 35, 1]);
    assert_parts(&mut rig, 1, &[("io 4", 30), ("cpu 1", 7), ("cpu 4", 5)]);
}

#[test]
fn an_awaited_operation_has_its_elapsed_time_whatever_else_runs() {
    let mut rig = Rig::new(100);
    rig.begin(1).begin_query(Until::Return).work(2).on(10).wait(1);
    rig.begin(2).work(9).end(2).pass(11, 0).complete(10).wake(1).work(1).end(1);
    assert_eq!(rig.query_sums(), [1, 23, 23, 1]);
}

#[test]
fn an_open_operation_has_its_time_so_far_and_is_not_counted_again_as_it_ends() {
    let mut rig = Rig::new(100);
    rig.call(1, 1).begin_query(Until::Told(7)).work(6);
    assert_eq!(rig.query_sums(), [1, 6, 6, 0]);
    rig.work(4).with(|it, now| it.tasks().end_operation(7, 0, now.wall).unwrap()).work(50);
    assert_eq!(rig.query_sums(), [1, 10, 10, 1]);
}
