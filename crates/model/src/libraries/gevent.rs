//! gevent. Its `spawn` is compiled, so the hook asks a new greenlet who started it.

use super::entry::MethodTrigger::*;
use super::entry::Role::*;
use super::entry::{Library, Trigger};

pub const LIBRARY: Library = Library {
    package: "gevent",
    roles: &[
        (Loop, &["run", "Hub.run"]),
        (Timer, &["sleep", "*.sleep*"]),
        (Outside, &["*Socket*", "*socket*:*", "gevent.select*:*", "gevent.ssl:*"]),
        (Join, &["*.join", "*.result", "*.exception"]),
        (Signal, &["*.wait", "*.get"]),
    ],
    lock_waits: &["*.acquire"],
    triggers: &[(Trigger::Sleep, &["gevent.hub:sleep"])],
    methods: &[
        (Acquire, &["gevent.lock:Semaphore.acquire", "gevent.lock:Semaphore.__enter__"]),
        (
            Wait(Signal),
            &[
                "gevent.event:Event.wait",
                "gevent.event:AsyncResult.get",
                "gevent.event:AsyncResult.wait",
            ],
        ),
        (Wait(Receive), &["gevent.queue:SimpleQueue.get"]),
        (
            Release,
            &[
                "gevent.lock:Semaphore.release",
                "gevent.lock:Semaphore.__exit__",
                "gevent.lock:BoundedSemaphore.release",
            ],
        ),
        (WakeOne, &["gevent.queue:SimpleQueue.put", "gevent.queue:SimpleQueue.put_nowait"]),
        (WakeAll, &["gevent.event:Event.set", "gevent.event:AsyncResult.set"]),
    ],
    // The loops that use cffi, of which libuv is the default on Windows, are written in Python.
    prepares_greenlets: &["gevent._ffi.*:*", "gevent.libuv.*:*", "gevent.libev.*:*"],
    has_thread_pools: true,
    ..Library::EMPTY
};
