//! Everything that has been recorded and not discarded, and the threads that add to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use crossbeam::queue::SegQueue;
use dashmap::DashMap;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use super::recording::Recording;
use super::thread::Thread;
use crate::clock::Stamp;
use crate::error::Result;
use crate::hook::cpython::panics::note_failure;
use crate::hook::cpython::support::Process;
use crate::hook::tables::{Options, Tables};
use crate::ledger::{Archive, Captures, Ledger};
use crate::profile::{self, ContextId, SessionId};
use crate::recorder::{Activation, Part, Progress, Recorder, Wanted, table_bytes};

pub struct Store {
    pub tables: Arc<Tables>,
    pub ledger: Ledger,
    /// Calls that were suspended when their thread ended, by frame address.
    pub orphans: DashMap<usize, Progress, FxBuildHasher>,
    /// It exists only for the sake of captures.
    pub is_incidental: AtomicBool,
    pub hook_was_displaced: AtomicBool,
    pub displacement_reported: AtomicBool,
    pub captures_closed: AtomicUsize,
    /// How often work has been taken out of it.
    pub removals: AtomicUsize,
    /// By serial number.
    threads: DashMap<u64, Arc<Thread>, FxBuildHasher>,
    /// A thread that ends hands its work over here, so that it never waits for a reader.
    finished: SegQueue<Finished>,
}

pub enum Finished {
    Thread(Arc<Thread>),
    Context(Arc<Thread>, ContextId),
}

impl Store {
    pub fn new(process: &Process, options: &Options, captures: Arc<Captures>) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let (mut random, pid) = ([0; 16], std::process::id());
        let id = match getrandom::fill(&mut random) {
            Ok(()) => u128::from_le_bytes(random),
            Err(_) => started << 32 | u128::from(pid),
        };
        let description = profile::Session {
            id: SessionId(id),
            source: profile::Source::YappiRs,
            host: process.host.clone(),
            pid,
            argv: process.argv.clone(),
            python: process.python.clone(),
            started_ns: started as u64,
            measures: Some(profile::MeasureSet::ALL),
        };
        let ledger = Ledger::new(description, options.limits, captures);
        Self {
            tables: Arc::new(Tables::new(ledger.catalog.clone(), options.code_rules)),
            ledger,
            orphans: DashMap::default(),
            is_incidental: options.captures_only.into(),
            hook_was_displaced: false.into(),
            displacement_reported: false.into(),
            captures_closed: 0.into(),
            removals: 0.into(),
            threads: DashMap::default(),
            finished: SegQueue::new(),
        }
    }

    pub fn enrol(&self, thread: &Arc<Thread>) {
        self.threads.insert(thread.serial, thread.clone());
    }

    /// Call on the thread itself.
    pub fn new_recording(&self, thread: &Thread) -> Box<Recording> {
        // With a GIL, taking over from another thread is counted instead, as yappi does.
        let counts_waits = cfg!(Py_GIL_DISABLED);
        let recorder = Recorder::new(thread.context, self.ledger.budget.clone(), counts_waits);
        Recording::new(self.tables.clone(), recorder)
    }

    pub fn note_displacement(&self) {
        self.hook_was_displaced.store(true, Relaxed);
    }

    /// Keeps the suspended calls of a thread that is ending, for another to continue.
    pub fn adopt_orphans(&self, calls: Vec<(usize, Progress)>) {
        for (frame, progress) in calls {
            self.orphans.insert(frame, progress);
        }
    }

    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.threads.iter().map(|entry| entry.value().clone()).collect()
    }

    /// Queues finished work, and archives the queue unless someone is reading.
    pub fn hand_over(&self, py: Python<'_>, finished: Finished) {
        self.finished.push(finished);
        let Some(mut archive) = self.ledger.archive.try_lock() else { return };
        let mut ended = Vec::new();
        while let Some(finished) = self.finished.pop() {
            if self.archive(py, &mut archive, finished, &mut ended).is_err() {
                note_failure();
            }
        }
        drop(archive);
        ended.into_iter().for_each(|recording| recording.release(py));
    }

    fn archive(
        &self,
        py: Python<'_>,
        archive: &mut Archive,
        finished: Finished,
        ended: &mut Vec<Recording>,
    ) -> Result<()> {
        let (thread, wanted) = match finished {
            Finished::Thread(thread) => (thread, Wanted::All),
            Finished::Context(thread, id) => (thread, Wanted::Only(Part::Context(id))),
        };
        let mut live = thread.lock(py);
        let Some(recording) = live.recording_in(&self.tables) else { return Ok(()) };
        let (recorder, now) = recording.last();
        let work = self.ledger.take(recorder, &wanted, now)?;
        let mut contexts: Vec<_> = work.iter().map(|owned| owned.context).collect();
        match wanted {
            Wanted::Only(Part::Context(id)) => contexts.push(id),
            _ => {
                contexts.extend(
                    recording.greenlets().all().map(|it| it.context).chain([thread.context]),
                );
                ended.extend(live.replace_recording(None).map(|recording| *recording));
                self.threads.remove(&thread.serial);
            }
        }
        drop(live);
        archive.store(work)?;
        for context in contexts {
            for folded in archive.finish(context)? {
                self.tables.catalog.contexts.remove(&folded);
                self.tables.named.remove(&folded);
            }
        }
        Ok(())
    }

    /// Takes over a call that was suspended on another thread. The caller's cell must be unlocked.
    pub fn claim(&self, py: Python<'_>, activation: Activation, now: Stamp) -> Option<Progress> {
        let from_thread = |thread: &Arc<Thread>| {
            thread.lock(py).recording_in(&self.tables)?.recorder().release(activation, now)
        };
        self.threads().iter().find_map(from_thread).or_else(|| {
            let (_, orphan) = self.orphans.remove(&activation.frame)?;
            (orphan.code == activation.code).then_some(orphan)
        })
    }

    pub fn heap_bytes(&self, py: Python<'_>) -> usize {
        let recording_bytes = |thread: Arc<Thread>| {
            let mut live = thread.lock(py);
            size_of::<Thread>() + live.recording_in(&self.tables).map_or(0, |r| r.heap_bytes())
        };
        self.ledger.heap_bytes()
            + self.tables.heap_bytes()
            + table_bytes::<(usize, Progress)>(self.orphans.capacity())
            + self.threads().into_iter().map(recording_bytes).sum::<usize>()
    }
}
