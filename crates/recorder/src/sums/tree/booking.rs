//! Adds calls and their times to the tree's nodes.

use yrs_model::{LEAST_LONG_NS, Measure, NONE};
use yrs_system::clock::{PackedStamp, Stamp};

use super::Tree;
use crate::sums::values::{CommonValues, RareValues};
use crate::{Call, Ending, NodeId, NodeRef, flag};

impl Tree {
    /// A call begins at a node within the budget.
    #[inline(always)]
    pub fn begin_call(&mut self, node: NodeId) {
        self.pass(node, false);
        self.add_call(node);
    }

    #[inline(always)]
    fn add_call(&mut self, node: NodeId) {
        self[node].calls += 1;
        if self[node].calls == u32::MAX {
            self.spill(node);
        }
    }

    #[inline(always)]
    pub fn count_call(&mut self, place: NodeRef) {
        self.begin_call(place.node);
        if place.overflow != NONE {
            self.add_call(place.overflow);
        }
    }

    /// For a call that will be pushed as a step.
    #[inline(always)]
    pub fn count_call_in_steps(&mut self, place: NodeRef) {
        self.count_call(place);
        self.count_as_ranked(place.node);
    }

    /// Returns the node's rare values.
    #[inline(always)]
    pub fn count_resume(&mut self, place: NodeRef) -> &mut RareValues {
        self.pass(place.node, false);
        let rare = self.rare(place.node);
        rare[Measure::Resumes] += 1;
        rare
    }

    /// Books a whole call that was shorter than [`LEAST_LONG_NS`], and never off the CPU. `times` are its total
    /// and own time.
    #[inline(always)]
    pub fn end_short_call(&mut self, id: NodeId, times: [PackedStamp; 2]) {
        #[cfg(test)]
        self.finished_calls.push((self.paths.callee(self[id].path).function, times[0].wall()));
        self.pass(id, true);
        let node = &mut self[id];
        node.max_call = node.max_call.max(times[0].wall() as u16);
        self.add_packed(id, times);
    }

    #[inline(always)]
    fn add_packed(&mut self, id: NodeId, [total, own]: [PackedStamp; 2]) {
        let times = &mut self[id].times;
        *times = [times[0] + total, times[1] + own];
        if PackedStamp::is_any_full(*times) {
            self.spill(id);
        }
    }

    #[cold]
    fn spill(&mut self, node: NodeId) {
        let common = self[node].common();
        (self[node].calls, self[node].times) = Default::default();
        self.rare(node).spill(common);
    }

    #[inline(always)]
    fn add_time(&mut self, node: NodeId, total: Stamp, own: Stamp) {
        if total.wall | total.overhead | own.wall | own.overhead < PackedStamp::LIMIT {
            self.add_packed(node, [total.packed(), own.packed()]);
        } else {
            let (wall, overhead) = ([total.wall, own.wall], [total.overhead, own.overhead]);
            self.rare(node).spill(CommonValues { wall, overhead, ..Default::default() });
        }
        if (total.cpu, own.cpu) != (total.wall, own.wall) {
            let off_cpu = &mut self.rare(node).off_cpu;
            off_cpu[0] += total.wall - total.cpu;
            off_cpu[1] += own.wall - own.cpu;
        }
    }

    /// Books the time of any call up to `local`, and gives that time.
    #[inline(always)]
    pub fn book(&mut self, call: &Call, local: Stamp, ending: Ending) -> Stamp {
        let (elapsed, so_far) = (local - call.since, call.call_time(local.wall));
        let (own, NodeRef { node, overflow, .. }) = (elapsed - call.in_callees, call.place);
        self.add_time(node, elapsed, own);
        let (was_ranked, has_ended) = (call.has(flag::RANKED), ending == Ending::Call);
        if was_ranked || !has_ended || elapsed.wall >= LEAST_LONG_NS {
            let rare = self.rare(node);
            rare[Measure::Ranked] += u64::from(!was_ranked);
            rare.raise(Measure::MaxCall, so_far);
            if call.has(flag::AWAITS) {
                rare.raise(Measure::MaxStep, local.wall - call.step_began);
            }
            if has_ended {
                rare.rank(so_far);
            }
        } else {
            self[node].max_call = self[node].max_call.max(so_far as u16);
        }
        #[cfg(test)]
        self.finished_calls
            .extend(has_ended.then_some((self.paths.callee(self[node].path).function, so_far)));
        if overflow != NONE {
            self.add_overflow(overflow, own);
        }
        elapsed
    }

    #[cold]
    fn add_overflow(&mut self, overflow: NodeId, own: Stamp) {
        self.add_time(overflow, Stamp::default(), own);
    }

    /// A ranked call has ended with no last step, having taken `wall` in all.
    pub fn end_unseen_call(&mut self, node: NodeId, wall: u64) {
        #[cfg(test)]
        self.finished_calls.push((self.paths.callee(self[node].path).function, wall));
        self.rare(node).raise(Measure::MaxCall, wall);
        self.rare(node).rank(wall);
    }

    /// A call counts as short unless it is ranked. A ranked call needs [`RareValues::rank`] when it ends.
    #[inline(always)]
    pub fn count_as_ranked(&mut self, node: NodeId) {
        self.rare(node)[Measure::Ranked] += 1;
    }

    /// The node's values for the measures that most nodes never have.
    #[inline(always)]
    pub fn rare(&mut self, node: NodeId) -> &mut RareValues {
        self[node].may_have_rare = true;
        let mut index = self[node].rare as usize;
        if index >= self.rare.len() {
            index = self.add_rare(node);
        }
        &mut self.rare[index]
    }

    #[cold]
    fn add_rare(&mut self, node: NodeId) -> usize {
        self[node].rare = self.rare.len() as u32;
        self.rare.push(RareValues::default());
        self.rare.len() - 1
    }
}
