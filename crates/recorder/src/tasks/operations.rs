//! Operations: the stretches of a work's time in which it calls something outside the process.
//!
//! An operation is no node of the call tree. It belongs to the call that it began in, and adds a frame beneath that
//! call to the logical paths. So the breakdown, latency and other work that it waits for all come under it.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use yrs_model::operations::{OperationKey, TemplateLine};
use yrs_model::{FunctionId, Measure, NONE, TimeKind, TimelineKind};

use super::TaskTracker;
use super::latency::PASS_THROUGH_NS;
use super::stretches::{Stretch, Until};
use crate::work::{Activity, LogicalPathRef, OpenOperation, Operation, Work};
use crate::{Activation, flag};

const MOST_CACHED_PATHS: usize = 16_384;

/// A new operation, as the hook has read it.
pub struct NewOperation {
    /// See [`Function::operation`](yrs_model::Function::operation).
    pub function: FunctionId,
    pub is_query: bool,
    /// The user's innermost function and its line, if that began before recording did.
    pub older_caller: Option<(FunctionId, u32)>,
    pub template: Option<TemplateLine>,
}

impl TaskTracker<'_> {
    /// Stands for the frames beneath the stack's calls, which began before recording did.
    fn older_frames(&self) -> Activation {
        Activation { code: 0, frame: self.stack.lane as usize }
    }

    /// The calls below depth `above` that may have open operations, innermost first, each with the depth above it.
    fn calls_with_operations(&self, above: usize) -> impl Iterator<Item = (usize, Activation)> {
        let calls = self.stack.calls[..above].iter().enumerate().rev();
        let marked = calls.filter(|(_, call)| call.has(flag::OPERATION));
        marked.map(|(depth, call)| (depth + 1, call.activation)).chain([(0, self.older_frames())])
    }

    fn innermost_stretch(&self, above: usize) -> Option<(usize, &Stretch)> {
        let open = &self.tasks.stretches.open;
        self.calls_with_operations(above)
            .find_map(|(first, call)| Some((first, open.get(&call)?.last()?)))
    }

    /// The path `plain` of the calls below depth `end`, with the frames of the operations in those below `above`.
    #[inline(never)]
    pub(super) fn with_operations(
        &mut self,
        plain: LogicalPathRef,
        above: usize,
        end: usize,
    ) -> LogicalPathRef {
        let Some((first, &Stretch { path, .. })) = self.innermost_stretch(above) else {
            return plain;
        };
        if first == end {
            return path;
        }
        let (paths, calls) = (&mut self.tasks.stretches.paths, &self.stack.calls[first..end]);
        if paths.len() >= MOST_CACHED_PATHS {
            paths.clear();
        }
        *paths.entry((path.id, plain.id)).or_insert_with(|| {
            let mut callees = calls.iter().map(|it| self.sums.tree.paths.callee(it.place.path));
            // Other work that runs on this stack has the path of whoever started it.
            let inside = callees.try_fold(path, |parent, callee| {
                (callee.logical == NONE)
                    .then(|| self.sums.shared.logical_paths.child(parent.id, callee.site, false))
            });
            inside.unwrap_or(plain)
        })
    }

    /// The running code begins an operation. `object` is the address that later calls know it by, or zero.
    pub fn begin_operation(&mut self, new: NewOperation, object: usize, until: Until, now: u64) {
        let (path, line) = self.place_for(new.function);
        let (caller, line_of_key) = new.older_caller.unwrap_or((NONE, line));
        let logical = Some(path.id).filter(|&it| it != self.innermost_path().id).unwrap_or(NONE);
        let key = OperationKey {
            operation: new.function,
            logical,
            caller,
            line: line_of_key,
            template: new.template,
        };
        let partition = &mut self.sums.partitions[self.sums.partition];
        partition.values[Measure::Queries] += u64::from(new.is_query);
        partition.notes().operations.entry(key.clone()).or_default().calls += 1;
        let operation = OpenOperation::new(key);
        self.sums.shared.operations.remember(object, &operation.0);
        self.open_stretch(operation, (path, line), until, now);
    }

    /// The running code goes on with the operation that an object stands for. Says whether there is any.
    pub fn continue_operation(&mut self, object: usize, until: Until, now: u64) -> bool {
        let Some(operation) = self.sums.shared.operations.reopen(object) else {
            return false;
        };
        let place = self.place_for(operation.0.key.operation);
        self.open_stretch(operation, place, until, now);
        true
    }

    /// Makes an object stand for the innermost open operation.
    pub fn link_to_operation(&mut self, object: usize) {
        match self.innermost_stretch(self.stack.calls.len()) {
            Some((_, stretch)) => {
                self.sums.shared.operations.remember(object, &stretch.operation.0)
            }
            None => self.sums.shared.operations.forget(object),
        }
    }

    /// The path and the line of an operation that begins here.
    fn place_for(&mut self, operation: FunctionId) -> (LogicalPathRef, u32) {
        let place = self.innermost_path();
        (self.sums.shared.logical_paths.child(place.id, operation, false), self.present_line(place))
    }

    fn open_stretch(
        &mut self,
        operation: OpenOperation,
        (path, line): (LogicalPathRef, u32),
        until: Until,
        now: u64,
    ) {
        let labels = self.sums.current().labels.clone();
        let stretch =
            Stretch { operation, until, path, line, labels, began: now, booked_until: now };
        self.attach(stretch, self.stack.calls.len());
    }

    /// Gives a stretch to the innermost of the calls below depth `above`.
    fn attach(&mut self, stretch: Stretch, above: usize) {
        let older_frames = self.older_frames();
        let call = self.stack.calls[..above].last_mut();
        let was_marked = call.as_ref().is_none_or(|it| it.has(flag::OPERATION));
        let owner = call.map_or(older_frames, |call| {
            call.flags |= flag::OPERATION;
            call.activation
        });
        let open = self.tasks.stretches.open.entry(owner).or_default();
        // An earlier call at the same address may have ended without an event.
        if !was_marked {
            open.clear();
        }
        open.push(stretch);
    }

    /// Ends the innermost stretch that waits to be told by this number. `object` is as for [`Self::begin_operation`].
    pub fn end_operation(&mut self, number: usize, object: usize, now: u64) -> Option<()> {
        let open = &self.tasks.stretches.open;
        let (above, call, at) =
            self.calls_with_operations(self.stack.calls.len()).find_map(|(above, call)| {
                Some((
                    above,
                    call,
                    open.get(&call)?.iter().rposition(|it| it.until == Until::Told(number))?,
                ))
            })?;
        let stretches = self.tasks.stretches.open.get_mut(&call)?;
        let stretch = stretches.remove(at);
        if stretches.is_empty() {
            self.tasks.stretches.open.remove(&call);
            if let Some(call) = self.stack.calls[..above].last_mut() {
                call.flags &= !flag::OPERATION;
            }
        }
        self.sums.shared.operations.remember(object, &stretch.operation.0);
        self.end_stretch(stretch, now);
        Some(())
    }

    /// The call at `depth` is about to end. A `with` block may outlive the call that entered it, as through an `ExitStack`.
    #[inline(never)]
    pub(crate) fn end_operations_of(&mut self, depth: usize, now: u64) {
        let call = self.stack.calls[depth].activation;
        let is_root = self.stack.works.last().is_some_and(|it| it.depth == Some(depth));
        for stretch in self.tasks.stretches.open.remove(&call).into_iter().flatten() {
            match stretch.until {
                Until::Told(_) if !is_root => self.attach(stretch, depth),
                _ => self.end_stretch(stretch, now),
            }
        }
    }

    /// A suspended call has ended, or goes on in another thread.
    pub(crate) fn drop_operations_of(&mut self, call: Activation, now: u64) {
        for mut stretch in self.tasks.stretches.open.remove(&call).into_iter().flatten() {
            self.book_stretch(&mut stretch, true, now);
        }
    }

    fn end_stretch(&mut self, mut stretch: Stretch, now: u64) {
        self.book_stretch(&mut stretch, true, now);
        if now - stretch.began < PASS_THROUGH_NS.min(self.sums.least_drawn) {
            return;
        }
        self.with_work(|tracker, running| {
            tracker.spend_in_operation(
                &mut running.work,
                (stretch.path, stretch.line, stretch.began),
                now,
            );
            if running.work.needs_cut() {
                tracker.cut(running, tracker.stack.calls.len(), now);
            }
            let lane = if running.work.is_task { running.id } else { tracker.stack.lane };
            let what = TimelineKind::Call(stretch.operation.0.key.operation);
            tracker.sums.draw(tracker.sums.partition, (lane, what), (stretch.began, now), None);
        });
    }

    fn book_stretch(&mut self, stretch: &mut Stretch, has_ended: bool, now: u64) {
        let Operation { key, duration, .. } = &*stretch.operation.0;
        let partition = self.sums.partition_with(&stretch.labels.still_open());
        let sums = partition.notes().operations.entry(key.clone()).or_default();
        let (earlier, length) = (duration.load(Relaxed), now.saturating_sub(stretch.began).max(1));
        sums.time += now.saturating_sub(std::mem::replace(&mut stretch.booked_until, now));
        sums.longest = sums.longest.max(earlier + length);
        if has_ended {
            duration.store(earlier + length, Relaxed);
            // The earlier stretches may have been read already, or have been under another tag.
            if earlier == 0 || sums.durations.remove(earlier) {
                sums.durations.note(earlier + length);
            }
        }
    }

    /// Every wait has been attributed as it ended, so what is left of the operation is computing.
    fn spend_in_operation(
        &mut self,
        work: &mut Work,
        (path, line, began): (LogicalPathRef, u32, u64),
        now: u64,
    ) {
        if work.is_task || !path.is_in_loop {
            let activity = Activity::new(path.id, line, TimeKind::Cpu, false);
            work.spend(&mut self.sink(self.sums.partition), &activity, (began, now));
        }
    }

    /// Charges the open operations of the call at `depth` with their time so far, and gives the call's path outside them.
    #[inline(never)]
    pub(super) fn spend_open_operations(
        &mut self,
        work: &mut Work,
        depth: usize,
        now: u64,
    ) -> LogicalPathRef {
        let open = self.tasks.stretches.open.get(&self.stack.calls[depth].activation);
        let places: SmallVec<[_; 2]> =
            open.into_iter().flatten().rev().map(|it| (it.path, it.line, it.began)).collect();
        for place in places {
            self.spend_in_operation(work, place, now);
        }
        let plain = self.sums.logical_path_of(self.stack.place(depth));
        self.with_operations(plain, depth, depth + 1)
    }

    /// Books the time so far of the operations that are open.
    pub(super) fn settle_operations(&mut self, is_last: bool, now: u64) {
        let mut open = std::mem::take(&mut self.tasks.stretches.open);
        for stretch in open.values_mut().flatten() {
            self.book_stretch(stretch, false, now);
        }
        if !is_last {
            self.tasks.stretches.open = open;
        }
    }
}
