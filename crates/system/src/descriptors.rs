//! A descriptor table for our background work, apart from the program's.
//!
//! The program may use up its descriptors, count on their numbers, or close them all and open others.
//! So ours are in another table. But a table belongs to a thread, and a tool that hooks `malloc` expects its
//! own descriptors on every thread that allocates. So one thread has the table and never allocates,
//! and the others hand it their system calls.
//!
//! The kernel fills a new table with copies, which keep the program's closed sockets open until the copies
//! are closed too. So the table lasts as long as the background thread, and is made again only when that
//! restarts, as after `os.fork`. Only Linux can make a table. Elsewhere, and outside [`with_own_table`], each thread
//! makes its own calls.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::threads::{self, Bare};
// Unlike parking_lot's, these locks neither allocate nor use thread-locals.

/// Includes room for the thread-locals of the program's libraries, which glibc puts on the stack.
const STACK_BYTES: usize = 1 << 20;

type Job = &'static mut (dyn FnMut() + Send);

#[derive(Default)]
enum Mail {
    /// There is no thread, or it is to end.
    #[default]
    Closed,
    Opening,
    Empty,
    Job(Job),
    Working,
    Done,
}

#[derive(Default)]
struct Server {
    /// The process that made this server. A forked child lacks the thread, and may inherit the locks held, so
    /// it makes a new server.
    pid: u32,
    /// How many [`Table`]s there are, and the thread while there are any.
    users: Mutex<(usize, Option<Bare>)>,
    mail: Mutex<Mail>,
    changed: Condvar,
    /// The kernel's id of the thread.
    thread: AtomicU32,
    /// How many threads are waiting for a job to be done, which counts from before it is taken up.
    waiting: AtomicU32,
}

static SERVER: AtomicPtr<Server> = AtomicPtr::new(std::ptr::null_mut());

thread_local!(static CURRENT: Cell<Option<&'static Server>> = const { Cell::new(None) });

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    fn at(address: *mut Self) -> Option<&'static Self> {
        // SAFETY: the address is null, or that of a box which is never freed.
        unsafe { address.as_ref() }.filter(|it| it.pid == std::process::id())
    }

    fn of_process() -> &'static Self {
        loop {
            let found = SERVER.load(SeqCst);
            if let Some(server) = Self::at(found) {
                return server;
            }
            let new = Box::into_raw(Box::new(Self { pid: std::process::id(), ..Self::default() }));
            let _ = SERVER.compare_exchange(found, new, SeqCst, SeqCst);
        }
    }

    fn post(&self, mail: Mail) {
        *lock(&self.mail) = mail;
        self.changed.notify_all();
    }

    fn wait_for(&self, is_wanted: impl Fn(&Mail) -> bool) -> MutexGuard<'_, Mail> {
        let mail = self.changed.wait_while(lock(&self.mail), |mail| !is_wanted(mail));
        mail.unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&'static self) -> Option<Bare> {
        if cfg!(not(target_os = "linux")) {
            return None;
        }
        self.post(Mail::Opening);
        let thread = Bare::start(c"yrs:files", STACK_BYTES, || self.serve())?;
        if matches!(*self.wait_for(|it| !matches!(it, Mail::Opening)), Mail::Closed) {
            thread.join();
            return None;
        }
        Some(thread)
    }

    fn serve(&self) {
        self.thread.store(threads::id(), SeqCst);
        self.post(if begin_empty_table() { Mail::Empty } else { Mail::Closed });
        loop {
            let mut mail = self.wait_for(|it| matches!(it, Mail::Job(_) | Mail::Closed));
            let Mail::Job(job) = &mut *mail else { return };
            let job: *mut (dyn FnMut() + Send) = *job;
            *mail = Mail::Working;
            drop(mail);
            // SAFETY: whoever posted the job keeps it, untouched, until it is done.
            unsafe { (*job)() };
            self.post(Mail::Done);
        }
    }

    fn run(&self, job: &mut (dyn FnMut() + Send)) {
        // SAFETY: only the lifetime changes, and this returns only once the thread is done with it.
        let job = unsafe { std::mem::transmute::<&mut (dyn FnMut() + Send), Job>(job) };
        self.waiting.fetch_add(1, SeqCst);
        *self.wait_for(|it| matches!(it, Mail::Empty)) = Mail::Job(job);
        self.changed.notify_all();
        *self.wait_for(|it| matches!(it, Mail::Done)) = Mail::Empty;
        self.changed.notify_all();
        self.waiting.fetch_sub(1, SeqCst);
    }
}

/// Leaves the calling thread with no descriptors, and returns whether it could.
fn begin_empty_table() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: descriptors are closed only once the table is this thread's, which uses none of them.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 {
            return true;
        }
        // Linux before 5.9. Closing one first makes room for the listing.
        if libc::unshare(libc::CLONE_FILES) == 0 {
            libc::close(0);
            let mut highest = 0;
            let listed = crate::folders::for_each_number(c"/proc/thread-self/fd", |number| {
                highest = highest.max(number as i32);
            });
            for number in 0..=highest {
                libc::close(number);
            }
            return listed.is_ok();
        }
    }
    false
}

/// A counted handle to a descriptor table; `None` is the program's. Our table's thread ends with the
/// last handle.
pub struct Table(Option<&'static Server>);

impl Table {
    /// Our own table, or the program's if no other can be made.
    pub fn private() -> Self {
        // A thread that a signal stopped with the lock held would keep the last save from its files.
        threads::without_signals(|| {
            let server = Server::of_process();
            let (count, thread) = &mut *lock(&server.users);
            *thread = thread.take().or_else(|| server.start());
            *count += usize::from(thread.is_some());
            Self(thread.is_some().then_some(server))
        })
    }

    /// The table that the calling thread's new files belong in.
    pub fn current() -> Self {
        Self(CURRENT.get().inspect(|server| lock(&server.users).0 += 1))
    }

    /// Makes system calls in this table. `calls` must not allocate, free, panic or use a thread-local,
    /// and should not block, since all of our background work takes turns here.
    pub fn run<R: Send>(&self, calls: impl FnOnce() -> R + Send) -> R {
        let Some(server) = self.0 else { return calls() };
        let (mut calls, mut result) = (Some(calls), None);
        server.run(&mut || result = calls.take().map(|calls| calls()));
        result.expect("the job has run")
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let Some(server) = self.0 else { return };
        let (count, thread) = &mut *lock(&server.users);
        *count -= 1;
        if let Some(thread) = thread.take_if(|_| *count == 0) {
            server.post(Mail::Closed);
            thread.join();
        }
    }
}

/// Runs `work` with every signal blocked, and with the files that it opens in our own table.
pub fn with_own_table<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(Option<&'static Server>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    threads::without_signals(|| {
        let table = Table::private();
        let _restore = Restore(CURRENT.replace(table.0));
        work()
    })
}

/// Repeats a system call that would have blocked, so that other jobs get their turns meanwhile. The
/// caller counts as waiting for the table throughout.
pub fn retry_while<T>(
    would_block: impl Fn(&io::Error) -> bool,
    attempt: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let server = CURRENT.get();
    if let Some(server) = server {
        server.waiting.fetch_add(1, SeqCst);
    }
    let mut outcome = attempt();
    while outcome.as_ref().is_err_and(&would_block) {
        std::thread::sleep(Duration::from_millis(1));
        outcome = attempt();
    }
    if let Some(server) = server {
        server.waiting.fetch_sub(1, SeqCst);
    }
    outcome
}

/// The kernel's id of the table's thread, if that is making calls for another. Signal-safe.
pub fn busy_thread() -> Option<u32> {
    let server = Server::at(SERVER.load(SeqCst))?;
    (server.waiting.load(SeqCst) > 0).then(|| server.thread.load(SeqCst))
}
