//! The record of each live thread, so that one thread can find another's, or make it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::thread::Thread;

struct Entry {
    thread: Arc<Thread>,
    /// Whether the thread itself has taken it up, so that its end will be reported.
    is_adopted: bool,
}

/// By state id.
#[derive(Default)]
pub struct ThreadRegistry(Mutex<FxHashMap<u64, Entry>>);

impl ThreadRegistry {
    pub fn find_or_add(
        &self,
        state_id: u64,
        adopts: bool,
        new: impl FnOnce() -> Arc<Thread>,
    ) -> Arc<Thread> {
        let mut entries = self.0.lock();
        let entry =
            entries.entry(state_id).or_insert_with(|| Entry { thread: new(), is_adopted: false });
        entry.is_adopted |= adopts;
        entry.thread.clone()
    }

    pub fn remove(&self, thread: &Thread) {
        self.0.lock().remove(&thread.state_id);
    }

    #[cfg(can_listen)]
    pub fn remove_unadopted(&self, is_gone: impl Fn(u64) -> bool) -> Vec<Arc<Thread>> {
        let should_go = |&id: &u64, entry: &mut Entry| !entry.is_adopted && is_gone(id);
        self.0.lock().extract_if(should_go).map(|(_, entry)| entry.thread).collect()
    }
}
