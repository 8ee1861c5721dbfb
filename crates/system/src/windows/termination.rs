//! Gives a process time to save before it is ended. Windows tells it of Ctrl-Break and of its console's closing, but not of
//! `TerminateProcess`, so there the process that is about to call that tells it, through an event that is named for its id.

use std::ffi::{OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, IntoRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{
    CreateEventA, EVENT_MODIFY_STATE, GetProcessId, INFINITE, OpenEventA, OpenProcess,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, QueryFullProcessImageNameW,
    RegisterWaitForSingleObject, SYNCHRONIZATION_SYNCHRONIZE, SetEvent, WT_EXECUTELONGFUNCTION,
    WT_EXECUTEONLYONCE, WaitForMultipleObjects,
};
use windows_sys::core::BOOL;

use super::handles::{Times, owned};

/// What ends the process once it has saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndedBy {
    /// `TerminateProcess`, which runs none of the process's code.
    Termination,
    /// `ExitProcess`, which runs the exit functions of its libraries.
    ConsoleEvent,
}

static SAVE: OnceLock<fn(EndedBy)> = OnceLock::new();
static IS_CTRL_C_FATAL: AtomicBool = AtomicBool::new(false);
static IS_CTRL_BREAK_FATAL: AtomicBool = AtomicBool::new(true);

/// As C strings: the event that asks the process to save, and the one that says that it has.
fn event_names(pid: u32) -> [String; 2] {
    ["save", "saved"].map(|it| format!("Local\\yrs-{it}-{pid}\0"))
}

/// `save` is called on a thread of the system's, and must not panic.
pub fn call_before(save: fn(EndedBy)) -> Option<()> {
    unsafe extern "system" fn on_request(saved: *mut c_void, _has_timed_out: bool) {
        SAVE.get().inspect(|save| save(EndedBy::Termination));
        // SAFETY: it is the event below, which is never closed.
        unsafe { SetEvent(saved) };
    }
    SAVE.set(save).ok()?;
    // SAFETY: the names are C strings, the events stay open for ever, and Python never unloads the handlers.
    unsafe {
        SetConsoleCtrlHandler(Some(on_console_event), 1);
        let create = |name: String| owned(CreateEventA(null(), 1, 0, name.as_ptr()));
        let [request, saved] = event_names(std::process::id()).map(create);
        let (request, saved) = (request?.into_raw_handle(), saved?.into_raw_handle());
        let (mut wait, flags) = (null_mut(), WT_EXECUTEONLYONCE | WT_EXECUTELONGFUNCTION);
        RegisterWaitForSingleObject(&mut wait, request, Some(on_request), saved, INFINITE, flags);
    }
    Some(())
}

/// The program has given a signal its default action, or another. The C library cannot be asked that without changing it.
pub fn note_signal_action(number: i128, is_default: bool) {
    const SIGINT: i128 = 2;
    const SIGBREAK: i128 = 21;
    match number {
        SIGINT => IS_CTRL_C_FATAL.store(is_default, Relaxed),
        SIGBREAK => IS_CTRL_BREAK_FATAL.store(is_default, Relaxed),
        _ => {}
    }
}

/// Handlers that were added later have declined the event. The C library's, which serves Python's, is yet to be asked.
extern "system" fn on_console_event(event: u32) -> BOOL {
    let is_fatal = match event {
        CTRL_C_EVENT => IS_CTRL_C_FATAL.load(Relaxed),
        CTRL_BREAK_EVENT => IS_CTRL_BREAK_FATAL.load(Relaxed),
        other => other == CTRL_CLOSE_EVENT,
    };
    SAVE.get().filter(|_| is_fatal).inspect(|save| save(EndedBy::ConsoleEvent));
    0
}

pub fn pid_of(process: usize) -> Option<u32> {
    // SAFETY: a bad handle only fails.
    Some(unsafe { GetProcessId(process as HANDLE) }).filter(|&it| it != 0)
}

/// Returns once the process has saved or ended, and at once if it does not [listen](call_before).
pub fn announce(pid: u32, timeout: Duration) -> Option<()> {
    announce_if_created_since(0, pid, timeout)
}

/// A process keeps its parent's id after that has been given to another, so only its age shows that it is a child.
fn announce_if_created_since(moment: u128, pid: u32, timeout: Duration) -> Option<()> {
    let access = PROCESS_SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION;
    // SAFETY: the call gives a new handle or fails.
    let process = unsafe { owned(OpenProcess(access, 0, pid)) }?;
    let created = Times::of_process(process.as_raw_handle())?.created;
    (created >= moment).then_some(())?;
    // SAFETY: the names are C strings, and each call gives a new handle or fails.
    let open = |name: String| unsafe {
        owned(OpenEventA(EVENT_MODIFY_STATE | SYNCHRONIZATION_SYNCHRONIZE, 0, name.as_ptr()))
    };
    let [request, saved] = event_names(pid).map(open);
    let Some((request, saved)) = request.zip(saved) else {
        let children = is_launcher(&process).then(|| children_of(pid))??;
        children
            .into_iter()
            .for_each(|child| _ = announce_if_created_since(created, child, timeout));
        return Some(());
    };
    let awaited = [saved.as_raw_handle(), process.as_raw_handle()];
    // SAFETY: the handles are open, and there are so many.
    unsafe {
        SetEvent(request.as_raw_handle());
        WaitForMultipleObjects(2, awaited.as_ptr(), 0, timeout.as_millis() as u32);
    }
    Some(())
}

/// The programs in a virtual environment's `Scripts` start the real Python as a child, which dies with them.
fn is_launcher(process: &OwnedHandle) -> bool {
    let mut name = vec![0; 1 << 15];
    let mut length = name.len() as u32;
    // SAFETY: the handle is open, and the buffer has that length.
    let done = unsafe {
        QueryFullProcessImageNameW(process.as_raw_handle(), 0, name.as_mut_ptr(), &mut length)
    };
    let path = PathBuf::from(OsString::from_wide(&name[..length as usize]));
    done != 0 && path.ancestors().nth(2).is_some_and(|it| it.join("pyvenv.cfg").is_file())
}

fn children_of(parent: u32) -> Option<Vec<u32>> {
    let mut entry =
        PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut children = Vec::new();
    // SAFETY: the snapshot's handle is new, and the entry says its own size.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0))?;
        let mut has_entry = Process32FirstW(snapshot.as_raw_handle(), &mut entry);
        while has_entry != 0 {
            children.extend((entry.th32ParentProcessID == parent).then_some(entry.th32ProcessID));
            has_entry = Process32NextW(snapshot.as_raw_handle(), &mut entry);
        }
    }
    Some(children)
}
