//! Everything that has been recorded and not discarded, and the threads that add to it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::queue::SegQueue;
use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;
use yrs_model::{ContextId, MissingMeasures, Result, Session};
use yrs_recorder::ledger::{
    Ledger, OpenCaptures, Reading, SubscriberId, Unassembled, UnrecordedBlocks,
};
use yrs_recorder::{
    Activation, Capture, PartitionGroup, Progress, Recorder, Shared, SubscriptionId, Waits, Wanted,
    table_bytes,
};
use yrs_system::clock::{Stamp, SystemClocks};

use super::own_thread::RecordedThread;
use super::problems::{Problem, Problems};
use super::recording::Recording;
use super::thread::Thread;
use super::wait_source::ThreadWaitSource;
use crate::hook::cpython::{Access, note_failure};
use crate::hook::tables::{Options, PROGRAM, Subscription, Tables};

pub struct Store {
    pub tables: Arc<Tables>,
    ledger: Mutex<Ledger>,
    pub shared: Shared,
    /// Calls that were suspended when their thread ended, by frame address.
    orphans: DashMap<usize, Progress, FxBuildHasher>,
    pub problems: Problems,
    pub unrecorded: Arc<UnrecordedBlocks>,
    /// What the profiler has cost the threads that have ended, in nanoseconds.
    ended_overhead: AtomicU64,
    /// By serial number, which is also the id of the thread's recorder.
    threads: DashMap<u64, Arc<Thread>, FxBuildHasher>,
    /// A thread that ends hands its work over here, so that it never waits for a reader.
    finished: SegQueue<Finished>,
}

pub enum Finished {
    Thread(Arc<Thread>),
    Context(Arc<Thread>, ContextId),
}

fn open(ledger: &mut Ledger, subscriptions: &[Subscription], options: &Options) {
    for subscription in subscriptions {
        ledger.open(subscription.terms());
    }
    ledger.set_most_paths(options.limits.paths);
    if options.skips_causes {
        ledger.leave_out_of_captures(&MissingMeasures::by_choice());
    }
    if !options.records_operations() {
        ledger.leave_out_of_captures(&MissingMeasures::of_operations());
    }
}

impl Store {
    pub fn new(
        session: Session,
        subscriptions: &[Subscription],
        options: &Options,
        shares: Arc<OpenCaptures>,
    ) -> Self {
        let tables = Arc::new(Tables::new(options));
        let mut ledger = Ledger::new(session, tables.catalog.clone(), shares);
        open(&mut ledger, subscriptions, options);
        Self {
            tables,
            shared: ledger.shared().clone(),
            unrecorded: ledger.unrecorded.clone(),
            ended_overhead: AtomicU64::default(),
            ledger: Mutex::new(ledger),
            orphans: DashMap::default(),
            problems: Problems::default(),
            threads: DashMap::default(),
            finished: SegQueue::new(),
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub fn enrol(&self, thread: &Arc<Thread>) {
        self.threads.insert(thread.serial, thread.clone());
    }

    pub fn new_recording(&self, thread: &Thread, clocks: SystemClocks) -> Box<Recording> {
        // With a GIL, taking over from another thread is counted instead, as yappi does.
        let counts_waits = cfg!(Py_GIL_DISABLED);
        let source = thread.waits.clone().map(|waits| Box::new(ThreadWaitSource::new(waits)) as _);
        let waits = Waits::new(counts_waits, source);
        let mut recorder = Recorder::new(thread.serial, thread.context, &self.shared, waits);
        let Thread { ident, state_address, .. } = *thread;
        recorder.set_thread(Box::new(RecordedThread {
            ident,
            state_address,
            waits: thread.waits.clone(),
        }));
        Recording::new(self.tables.clone(), recorder, clocks)
    }

    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.threads.iter().map(|entry| entry.value().clone()).collect()
    }

    pub fn threads_of(&self, capture: &Capture) -> Vec<Arc<Thread>> {
        let thread = |serial| self.threads.get(&serial).map(|entry| entry.value().clone());
        capture.recorders().into_iter().filter_map(thread).collect()
    }

    /// Locks each thread in turn.
    fn visit(
        &self,
        access: Access<'_>,
        threads: Vec<Arc<Thread>>,
        mut visit: impl FnMut(&Thread, &mut Recording) -> Result<()>,
    ) -> Result<()> {
        threads.iter().try_for_each(|thread| {
            access.set_awaited(Some(thread.native_id));
            let visited = thread.cell.visit(access, |live| {
                access.set_awaited(None);
                let Some(recording) = live.visit_recording_in(&self.tables) else { return Ok(()) };
                recording.visit(|it| visit(thread, it))
            });
            visited.unwrap_or_else(|| {
                self.problems.note(Problem::ThreadStuck);
                Ok(())
            })
        })
    }

    pub fn for_each_recorder(
        &self,
        py: Python<'_>,
        mut visit: impl FnMut(&Thread, &mut Recorder, Stamp),
    ) {
        for thread in self.threads() {
            if let Some(recording) = thread.lock(py).visit_recording_in(&self.tables) {
                recording.visit(|recording| {
                    let (recorder, now) = recording.now();
                    visit(&thread, recorder, now);
                });
            }
        }
    }

    /// The caller's cell must be unlocked.
    #[cfg(Py_3_12)]
    pub fn has_open_call_of(&self, py: Python<'_>, code: usize) -> bool {
        self.threads().iter().any(|thread| {
            let mut live = thread.lock(py);
            live.visit_recording_in(&self.tables)
                .is_some_and(|it| it.recorder().has_open_call_of(code))
        })
    }

    /// What the profiler has cost all threads so far, by their meters. The caller's cell must be unlocked.
    pub fn overhead(&self, py: Python<'_>) -> u64 {
        let of_thread = |thread: Arc<Thread>| {
            Some(thread.lock(py).visit_recording_in(&self.tables)?.clocked.overhead())
        };
        self.threads().into_iter().filter_map(of_thread).sum::<u64>()
            + self.ended_overhead.load(Relaxed)
    }

    pub fn pause(&self, py: Python<'_>) {
        self.for_each_recorder(py, |_, recorder, now| recorder.pause(now));
        self.tables.spawns.clear();
        for mut orphan in self.orphans.iter_mut() {
            orphan.awaiting = false;
        }
    }

    /// Prepares for recording under these subscriptions. The recorders are first emptied of any other
    /// subscription's work.
    pub fn follow(
        &self,
        py: Python<'_>,
        subscriptions: &[Subscription],
        options: &Options,
    ) -> Result<()> {
        let mut ledger = self.ledger();
        ledger.share_out_unrecorded()?;
        let ids: Vec<_> = subscriptions.iter().map(|it| it.id).collect();
        let is_leaving = |&it: &_| ledger.subscription_of(it).is_some_and(|id| !ids.contains(&id));
        let leaving: Vec<_> = ledger.subscribers().filter(is_leaving).collect();
        if !leaving.is_empty() {
            self.flush_all_but(py, &mut ledger, &ids)?;
            for subscriber in leaving {
                ledger.retire(subscriber);
            }
        }
        open(&mut ledger, subscriptions, options);
        self.tables.follow(options);
        Ok(())
    }

    pub fn close_account(&self, py: Python<'_>, subscriber: SubscriberId) -> Result<()> {
        let mut ledger = self.ledger();
        ledger.share_out_unrecorded()?;
        let was_in_recorders = ledger.subscription_of(subscriber).is_some();
        self.forget_names(ledger.close(subscriber));
        let others: Vec<_> =
            ledger.subscribers().filter_map(|it| ledger.subscription_of(it)).collect();
        if was_in_recorders { self.flush_all_but(py, &mut ledger, &others) } else { Ok(()) }
    }

    /// Flushes each partition that has any subscription not in `kept`.
    fn flush_all_but(
        &self,
        py: Python<'_>,
        ledger: &mut Ledger,
        kept: &[SubscriptionId],
    ) -> Result<()> {
        self.visit(Access::Attached(py), self.threads(), |_, recording| {
            let (recorder, now) = recording.now();
            recorder.settle_works(kept.is_empty(), now.wall);
            let mut partitions = recorder.sums.partitions(&Wanted::All);
            let is_kept =
                |id| recorder.sums.owner(id).subscriptions.iter().all(|it| kept.contains(&it));
            partitions.retain(|&id| !is_kept(id));
            ledger.flush((recorder, now), &partitions)
        })
    }

    pub fn read(
        &self,
        access: Access<'_>,
        subscriber: SubscriberId,
        wanted: &Wanted,
        how: Reading,
    ) -> Result<Unassembled> {
        let (mut ledger, mut work) = (self.ledger(), Vec::new());
        if subscriber == PROGRAM {
            ledger.note_takes_own_tags(subscriber);
        }
        self.visit(access, self.threads(), |_, recording| {
            // Reading the clock of a thread that has none of the work would be a system call wasted.
            if !ledger.partitions_of(subscriber, recording.recorder(), wanted).is_empty() {
                let read = ledger.read_recorder(subscriber, (wanted, how), recording.now())?;
                if work.is_empty() { work = read } else { work.extend(read) }
            }
            Ok(())
        })?;
        let mut read = ledger.read(subscriber, wanted, how, work)?;
        read.gaps.add(self.problems.gaps());
        if self.shared.logical_paths.have_been_cut() && !self.shared.budgets.have_been_cut() {
            read.gaps.note("there were too many logical paths, so some count as their callers");
        }
        Ok(read)
    }

    pub fn close_capture(
        &self,
        py: Python<'_>,
        capture: &Capture,
        wants_share: bool,
    ) -> Result<()> {
        // A request that a budget has only timed must not wait for a reader.
        if !wants_share && !capture.has_recorders() {
            return Ok(());
        }
        let (mut ledger, mut work) = (self.ledger(), Vec::new());
        // A visit applies the buffered events, which came while the capture was open.
        self.visit(Access::Attached(py), self.threads_of(capture), |_, _| Ok(()))?;
        // With the ledger locked, nobody else absorbs its partitions before they have been copied.
        capture.close();
        self.visit(Access::Attached(py), self.threads_of(capture), |_, recording| {
            ledger.close_capture(capture, recording.now(), wants_share.then_some(&mut work))
        })?;
        if wants_share {
            ledger.complete_capture_work(capture, work, self.problems.gaps());
        }
        Ok(())
    }

    /// Bounds the calling thread's partitions, unless someone is reading. The thread's cell must be unlocked.
    pub fn archive_tagged(&self, py: Python<'_>, thread: &Arc<Thread>) {
        let Some(mut ledger) = self.ledger.try_lock() else { return };
        let threads = vec![thread.clone()];
        if self
            .visit(Access::Attached(py), threads, |_, it| ledger.archive_tagged(it.now()))
            .is_err()
        {
            note_failure();
        }
    }

    /// Queues finished work, and moves the queue to the ledger unless someone is reading.
    pub fn hand_over(&self, py: Python<'_>, finished: Finished) {
        self.finished.push(finished);
        let Some(mut ledger) = self.ledger.try_lock() else { return };
        let mut ended = Vec::new();
        while let Some(finished) = self.finished.pop() {
            if self.file(py, &mut ledger, finished, &mut ended).is_err() {
                note_failure();
            }
        }
        drop(ledger);
        for recording in ended {
            recording.release(py);
        }
    }

    fn file(
        &self,
        py: Python<'_>,
        ledger: &mut Ledger,
        finished: Finished,
        ended: &mut Vec<Recording>,
    ) -> Result<()> {
        let (thread, wanted) = match finished {
            Finished::Thread(thread) => (thread, Wanted::All),
            Finished::Context(thread, id) => (thread, Wanted::Only(PartitionGroup::Context(id))),
        };
        let mut live = thread.lock(py);
        let Some(recording) = live.recording_in(&self.tables) else { return Ok(()) };
        let (recorder, now) = recording.last();
        let partitions = recorder.sums.partitions(&wanted);
        let mut contexts: Vec<_> =
            partitions.iter().map(|&id| recorder.sums.owner(id).context).collect();
        ledger.flush((recorder, now), &partitions)?;
        if let Wanted::Only(PartitionGroup::Context(id)) = wanted {
            contexts.push(id);
        } else {
            contexts.extend(recording.greenlets.all().map(|it| it.context).chain([thread.context]));
            self.ended_overhead.fetch_add(recording.clocked.overhead(), Relaxed);
            ended.extend(live.replace_recording(None).map(|recording| *recording));
            self.threads.remove(&thread.serial);
        }
        drop(live);
        for context in contexts {
            self.forget_names(ledger.finish(context)?);
        }
        Ok(())
    }

    fn forget_names(&self, contexts: Vec<ContextId>) {
        for context in &contexts {
            self.tables.named.remove(context);
        }
    }

    /// Keeps the suspended calls of a thread that is ending, for another to continue.
    pub fn adopt_orphans(&self, calls: Vec<(usize, Progress)>) {
        for (frame, progress) in calls {
            self.orphans.insert(frame, progress);
        }
    }

    /// Takes over a call that was suspended on another thread. The caller's cell must be unlocked.
    pub fn claim(&self, py: Python<'_>, activation: Activation, now: Stamp) -> Option<Progress> {
        let from_thread = |thread: &Arc<Thread>| {
            thread.lock(py).visit_recording_in(&self.tables)?.recorder().release(activation, now)
        };
        self.threads().iter().find_map(from_thread).or_else(|| {
            let (_, orphan) = self.orphans.remove(&activation.frame)?;
            (orphan.code == activation.code).then_some(orphan)
        })
    }

    pub fn heap_bytes(&self, py: Python<'_>) -> usize {
        let recording_bytes = |thread: Arc<Thread>| {
            let mut live = thread.lock(py);
            size_of::<Thread>() + live.recording_in(&self.tables).map_or(0, Recording::heap_bytes)
        };
        let accounts = self.ledger().heap_bytes();
        accounts
            + self.tables.heap_bytes()
            + table_bytes::<(usize, Progress)>(self.orphans.capacity())
            + self.threads().into_iter().map(recording_bytes).sum::<usize>()
    }
}
