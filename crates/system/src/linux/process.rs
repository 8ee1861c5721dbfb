//! One process, held so that another which is later given its id is never taken for it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::{LimitValue, Limits, Stat, Syscall};
use procfs::{Current, FromRead, Uptime};
use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::wake_signal;
use crate::file::{File, Mode};
use crate::processes::try_signal;

pub struct Process {
    pid: u32,
    folder: File,
    /// The thread through which the process is seen. The kernel shows nothing through a first thread
    /// that has ended.
    living_thread: u32,
    pub memory: Memory,
}

/// A part of a file that a process has in its memory.
pub struct Mapping {
    /// The path at the time of loading. The file may since have been replaced.
    pub path: PathBuf,
    pub addresses: Range<usize>,
    pub offset: u64,
    pub is_code: bool,
}

/// Strips the suffix that the kernel adds to the name of a deleted file.
fn path_from(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
}

impl Mapping {
    /// A line of `maps`. procfs refuses a path that is not UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let number = |digits| usize::from_str_radix(digits, 16).ok();
        let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, text()?);
        let path = fields.nth(2)?.trim_ascii_start();
        path.starts_with(b"/").then_some(Self {
            path: path_from(path),
            addresses: number(start)?..number(end)?,
            offset: number(offset)? as u64,
            is_code: permissions.contains('x'),
        })
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the file's name starts with one of `prefixes`.
    pub fn is_named(&self, prefixes: &[&str]) -> bool {
        let name = self.file_name();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// A `status` file. procfs refuses a name that the kernel has cut in mid-character.
pub struct Status(String);

impl Status {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// The id that the thread knows itself by, which differs inside a container.
    pub fn inner_id(&self) -> Option<u32> {
        self.field("NSpid").or(self.field("Pid"))?.split_whitespace().last()?.parse().ok()
    }
}

impl Process {
    fn in_folder(path: &str, pid: u32, living_thread: u32) -> io::Result<Self> {
        let folder = File::open(Path::new(path), Mode::Read)?;
        Ok(Self { pid, folder, living_thread, memory: Memory::of(living_thread) })
    }

    /// A thread's id stands for its process.
    pub fn open(id: u32) -> io::Result<Self> {
        let open = |pid| Self::in_folder(&format!("/proc/{pid}"), pid, pid);
        let pid = open(id)?.status().and_then(|it| it.field("Tgid")?.parse().ok()).unwrap_or(id);
        let process = open(pid)?;
        if process.has_first_thread() {
            return Ok(process);
        }
        let living_thread = process.thread_ids().into_iter().find(|&it| it != pid).unwrap_or(pid);
        Ok(Self { living_thread, memory: Memory::of(living_thread), ..process })
    }

    /// The calling process. The result is valid for as long as the calling thread lives.
    pub fn own() -> io::Result<Self> {
        Self::in_folder("/proc/self", std::process::id(), crate::threads::id())
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    fn read(&self, thread: u32, name: &str) -> io::Result<Vec<u8>> {
        self.folder.open_within(&format!("task/{thread}/{name}"))?.into_bytes()
    }

    fn parsed<T: FromRead>(&self, thread: u32, name: &str) -> Option<T> {
        T::from_read(&self.read(thread, name).ok()?[..]).ok()
    }

    fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        let path = format!("/proc/{}/task/{}/{name}", self.pid, self.living_thread);
        Ok(std::fs::read_link(path)?.into_os_string().into_vec())
    }

    fn stat(&self, thread: u32) -> Option<Stat> {
        self.parsed(thread, "stat")
    }

    /// The status of the first thread.
    pub fn status(&self) -> Option<Status> {
        self.thread_status(self.pid)
    }

    pub fn thread_status(&self, thread: u32) -> Option<Status> {
        Some(Status(String::from_utf8_lossy(&self.read(thread, "status").ok()?).into_owned()))
    }

    /// `None` if we may not ask.
    pub fn system_call(&self, thread: u32) -> Option<Syscall> {
        self.parsed(thread, "syscall")
    }

    pub fn has_first_thread(&self) -> bool {
        self.stat(self.pid).is_some_and(|it| !"ZX".contains(it.state))
    }

    pub fn is_alive(&self) -> bool {
        self.stat(self.pid).is_some_and(|it| !"ZX".contains(it.state) || it.num_threads > 1)
    }

    pub fn is_stopped(&self) -> bool {
        self.stat(self.living_thread).is_some_and(|it| "Tt".contains(it.state))
    }

    pub fn is_kernel_thread(&self) -> bool {
        const PF_KTHREAD: u32 = 0x0020_0000;
        self.stat(self.pid).is_some_and(|it| it.flags & PF_KTHREAD != 0)
    }

    pub fn age(&self) -> Option<Duration> {
        let began = self.stat(self.pid)?.starttime as f64 / procfs::ticks_per_second() as f64;
        Duration::try_from_secs_f64((Uptime::current().ok()?.uptime - began).max(0.0)).ok()
    }

    pub fn may_be_signalled(&self) -> bool {
        try_signal(self.pid).is_ok()
    }

    /// Whether it would pass the calling process as [a peer to trust](super::sockets::Peer::is_trusted).
    pub fn would_trust_caller(&self) -> bool {
        let caller = rustix::process::geteuid().as_raw().to_string();
        let status = self.thread_status(self.living_thread);
        let users = status.as_ref().and_then(|it| it.field("Uid")).unwrap_or_default();
        caller == "0" || users.split_whitespace().take(3).all(|it| it == caller)
    }

    /// The words of its command line, or whatever it has written over them.
    pub fn words(&self) -> Vec<OsString> {
        let bytes = self.read(self.living_thread, "cmdline").unwrap_or_default();
        let words = bytes.split(|&byte| byte == 0).filter(|it| !it.is_empty());
        words.map(|it| OsStr::from_bytes(it).into()).collect()
    }

    /// Looks in the environment that the process was started with.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let bytes = self.read(self.living_thread, "environ").ok()?;
        let mut entries = bytes.split(|&byte| byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).into())
    }

    pub fn executable(&self) -> io::Result<PathBuf> {
        self.link("exe").map(|name| path_from(&name))
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let bytes = self.read(self.living_thread, "maps")?;
        Ok(bytes.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    /// The process's limit on open files, and how many more it can open.
    pub fn room_for_descriptors(&self) -> Option<(u32, u32)> {
        let limits: Limits = self.parsed(self.living_thread, "limits")?;
        let LimitValue::Value(limit) = limits.max_open_files.soft_limit else { return None };
        let limit = u32::try_from(limit).ok()?;
        let open = self.numbers_in(&format!("task/{}/fd", self.living_thread))?;
        Some((limit, limit - open.iter().filter(|&&it| it < limit).count() as u32))
    }

    /// Whether its namespace of this kind, such as `net`, is known to differ from the calling process's.
    pub fn has_other_namespace(&self, kind: &str) -> bool {
        let ours = std::fs::read_link(format!("/proc/self/ns/{kind}")).ok();
        let theirs = self.link(&format!("ns/{kind}")).ok();
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours.as_os_str().as_bytes() != theirs)
    }

    fn numbers_in(&self, folder: &str) -> Option<Vec<u32>> {
        let names = self.folder.open_within(folder).ok()?.names().ok()?;
        Some(names.iter().filter_map(|it| it.to_str()?.parse().ok()).collect())
    }

    /// The kernel's listing skips threads, or stops short, when others end meanwhile. So it is made
    /// again until it is as long as the count of threads, and what was seen is put together.
    pub fn thread_ids(&self) -> BTreeSet<u32> {
        const LISTINGS: usize = 8;
        let mut ids = BTreeSet::new();
        for _ in 0..LISTINGS {
            let count = || self.stat(self.pid).map_or(0, |it| it.num_threads as usize);
            let (before, listed) = (count(), self.numbers_in("task").unwrap_or_default());
            ids.extend(&listed);
            if listed.len() >= before.max(count()) {
                break;
            }
        }
        ids
    }

    /// Maps each thread's id inside its container to its id here.
    pub fn threads(&self) -> FxHashMap<u32, u32> {
        let ids = |id| Some((self.thread_status(id)?.inner_id()?, id));
        self.thread_ids().into_iter().filter_map(ids).collect()
    }

    pub fn is_listener(&self, thread: u32) -> bool {
        let name = self.read(thread, "comm").unwrap_or_default();
        thread != self.pid && name.trim_ascii_end() == wake_signal::THREAD_NAME.to_bytes()
    }

    /// The thread that waits for the wake signal.
    pub fn listener_thread(&self) -> Option<u32> {
        self.thread_ids().into_iter().find(|&thread| self.is_listener(thread))
    }

    /// Parents come before their children. The calling process is left out.
    pub fn descendants(&self) -> Vec<Self> {
        let mut found = children(self.pid());
        let mut at = 0;
        while let Some(&pid) = found.get(at) {
            let new: Vec<_> = children(pid).into_iter().filter(|it| !found.contains(it)).collect();
            found.extend(new);
            at += 1;
        }
        let others = found.into_iter().filter(|&pid| pid != std::process::id());
        others.filter_map(|pid| Self::open(pid).ok()).filter(Self::is_alive).collect()
    }
}

/// Whether the process is gone or is a zombie. Opens no descriptor.
pub fn has_ended(pid: u32) -> bool {
    if let Err(error) = try_signal(pid) {
        return error == rustix::io::Errno::SRCH;
    }
    let executable = std::fs::read_link(format!("/proc/{pid}/exe"));
    // A /proc that is mounted from another container numbers its processes differently.
    executable.is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        && std::fs::read_link("/proc/self").is_ok_and(|it| it == *std::process::id().to_string())
}

fn children(pid: u32) -> Vec<u32> {
    let Ok(parent) = Process::open(pid) else { return Vec::new() };
    let of_thread = |thread| String::from_utf8(parent.read(thread, "children").ok()?).ok();
    if of_thread(parent.living_thread).is_some() {
        let lists: String = parent.thread_ids().into_iter().filter_map(of_thread).collect();
        return lists.split_whitespace().filter_map(|it| it.parse().ok()).collect();
    }
    // Not every kernel keeps those lists.
    let all = procfs::process::all_processes().into_iter().flatten();
    let stats = all.filter_map(|it| it.ok()?.stat().ok());
    stats.filter(|it| it.ppid as u32 == pid).map(|it| it.pid as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_keeps_any_path_as_it_was_loaded() {
        let line = b"7f00-7f10 r-xp 00002000 fe:00 42      /opt/caf\xe9 1/libpython.so (deleted)";
        let found = Mapping::parse(line).unwrap();
        assert_eq!(found.path.as_os_str().as_bytes(), b"/opt/caf\xe9 1/libpython.so");
        assert_eq!((found.addresses, found.offset, found.is_code), (0x7f00..0x7f10, 0x2000, true));
        assert!(Mapping::parse(b"7f00-7f10 rw-p 00000000 00:00 0      [stack]").is_none());
    }
}
