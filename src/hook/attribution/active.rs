//! A thread that is recording, as the slow path of an event sees it.

use std::sync::Arc;

use yrs_model::ContextId;
use yrs_recorder::Recorder;

use crate::hook::cpython::State;
use crate::hook::state::{Finished, Live, Recording, Store, Thread, engine};
use crate::hook::tables::{Options, Settings, Tables};

/// Python code may run while this is held, so each use checks that the recording is still there.
pub struct Active {
    pub thread: Arc<Thread>,
    pub tables: Arc<Tables>,
    pub settings: Arc<Settings>,
    pub options: Arc<Options>,
}

impl Active {
    /// Runs `record`, unless recording has stopped or moved on meanwhile or the thread is muted.
    pub fn record<R>(
        &self,
        state: State<'_>,
        record: impl FnOnce(&mut Recording) -> R,
    ) -> Option<R> {
        let mut live = self.thread.lock(state.py);
        live.recording_in(&self.tables)?;
        live.listening().map(record)
    }

    /// As [`Self::record`], with the recorder and the wall time.
    pub fn record_now<R>(
        &self,
        state: State<'_>,
        record: impl FnOnce(&mut Recorder, u64) -> R,
    ) -> Option<R> {
        self.record(state, |recording| {
            let (recorder, now) = recording.now();
            record(recorder, now.wall)
        })
    }

    /// As [`Self::record`], but also while paused or muted.
    pub fn visit<R>(&self, state: State<'_>, visit: impl FnOnce(&mut Recording) -> R) -> Option<R> {
        self.thread.lock(state.py).recording_in(&self.tables).map(visit)
    }

    /// Whether the call hook has gone off since this was made, while recording goes on. The exit of a
    /// call that began now would never be reported.
    pub fn has_lost_hook(&self, live: &Live) -> bool {
        let is_current = live.settings().is_some_and(|it| Arc::ptr_eq(it, &self.settings));
        !is_current && engine().settings().running.as_ref().is_some_and(|it| !it.sees_every_call())
    }

    pub fn store(&self) -> Option<Arc<Store>> {
        engine().store_of(&self.tables)
    }

    /// A greenlet, or a context from the id callback, will do no more work.
    pub fn finish_context(&self, state: State<'_>, context: ContextId) {
        if let Some(store) = self.store() {
            store.hand_over(state.py, Finished::Context(self.thread.clone(), context));
        }
    }
}
