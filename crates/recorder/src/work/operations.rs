//! What the stretches of an operation share, and the objects by which later calls find it on any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use yrs_model::operations::OperationKey;

use super::Generations;

/// How many cursors, responses and processes are remembered, at least.
const LEAST_OBJECTS: usize = 2048;

/// It may have several stretches, such as executing a statement and fetching its rows.
pub struct Operation {
    pub key: OperationKey,
    /// Of the stretches that have ended.
    pub duration: AtomicU64,
    is_open: AtomicBool,
}

/// The right to an operation's one open stretch. Two tasks that wait for one process must not count its time twice.
pub struct OpenOperation(pub Arc<Operation>);

impl OpenOperation {
    pub fn new(key: OperationKey) -> Self {
        Self(Arc::new(Operation { key, duration: 0.into(), is_open: true.into() }))
    }
}

impl Drop for OpenOperation {
    fn drop(&mut self) {
        self.0.is_open.store(false, Relaxed);
    }
}

/// Objects are known by their addresses, and zero is none.
#[derive(Default)]
pub struct OperationsByObject(Mutex<Generations<usize, Arc<Operation>>>);

impl OperationsByObject {
    pub fn remember(&self, object: usize, operation: &Arc<Operation>) {
        if object != 0 {
            self.0.lock().insert(object, operation.clone(), size_of::<Operation>(), LEAST_OBJECTS);
        }
    }

    /// The object has begun something else, so what follows is no part of an earlier operation.
    pub fn forget(&self, object: usize) {
        if object != 0 {
            self.0.lock().remove(&object);
        }
    }

    /// `None` if the object stands for no operation, or a stretch of that is open.
    pub fn reopen(&self, object: usize) -> Option<OpenOperation> {
        let operation = self.0.lock().get(&object)?.clone();
        (!operation.is_open.swap(true, Relaxed)).then(|| OpenOperation(operation))
    }
}
