//! One process, held so that another which is later given its id is never taken for it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::{MMPermissions, MMapPath, Task};
use procfs::{Current, ProcError, Uptime};
use rustc_hash::FxHashMap;

use super::activity::Status;
use super::doorbell;
use super::memory::Memory;
use crate::text::Text;

pub struct Process {
    folder: procfs::process::Process,
    pub memory: Memory,
}

/// A part of a file that a process has in its memory.
pub struct Mapping {
    pub path: PathBuf,
    pub addresses: Range<usize>,
    pub offset: u64,
    pub is_code: bool,
}

impl Mapping {
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn plain(error: ProcError) -> io::Error {
    match error {
        ProcError::PermissionDenied(_) => io::ErrorKind::PermissionDenied.into(),
        ProcError::NotFound(_) => io::ErrorKind::NotFound.into(),
        ProcError::Io(error, _) => error,
        other => io::Error::other(other),
    }
}

impl Process {
    /// A thread's id stands for its process.
    pub fn open(pid: u32) -> io::Result<Self> {
        let open = |pid: u32| procfs::process::Process::new(pid as i32).map_err(plain);
        let status: Status = open(pid)?.read("status").map_err(plain)?;
        let pid = status.field("Tgid").and_then(|it| it.parse().ok()).unwrap_or(pid);
        Ok(Self { folder: open(pid)?, memory: Memory::of(pid) })
    }

    pub fn own() -> io::Result<Self> {
        let folder = procfs::process::Process::myself().map_err(plain)?;
        Ok(Self { folder, memory: Memory::own() })
    }

    pub fn pid(&self) -> u32 {
        self.folder.pid as u32
    }

    pub fn status(&self) -> Option<Status> {
        self.folder.read("status").ok()
    }

    pub fn thread_status(&self, thread: u32) -> Option<Status> {
        self.task(thread)?.read("status").ok()
    }

    /// A first thread that has ended before the others looks like a process that has.
    pub fn is_alive(&self) -> bool {
        self.folder.stat().is_ok_and(|it| !"ZX".contains(it.state) || it.num_threads > 1)
    }

    pub fn is_stopped(&self) -> bool {
        self.folder.stat().is_ok_and(|it| "Tt".contains(it.state))
    }

    pub fn age(&self) -> Option<Duration> {
        let began = self.folder.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64;
        Duration::try_from_secs_f64((Uptime::current().ok()?.uptime - began).max(0.0)).ok()
    }

    pub fn may_be_signalled(&self) -> bool {
        // SAFETY: signal zero is not sent.
        unsafe { libc::kill(self.folder.pid, 0) == 0 }
    }

    pub fn command(&self) -> Text {
        let bytes = self.folder.open_relative("cmdline").ok().and_then(|mut file| {
            let mut bytes = Vec::new();
            io::Read::read_to_end(&mut file, &mut bytes).ok().map(|_| bytes)
        });
        let spaced = |byte| if byte == 0 { b' ' } else { byte };
        Text::new(
            bytes.unwrap_or_default().into_iter().map(spaced).collect::<Vec<_>>().trim_ascii(),
        )
    }

    /// In the environment that it was started with.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.folder.environ().ok()?.remove(OsStr::new(name))
    }

    pub fn executable(&self) -> io::Result<PathBuf> {
        self.folder.exe().map_err(plain)
    }

    /// As the process sees it. Its executable is found even if that has since been replaced.
    pub fn open_file(&self, path: &Path) -> io::Result<std::fs::File> {
        let within = PathBuf::from("root").join(path.strip_prefix("/").unwrap_or(path));
        let is_executable = self.executable().is_ok_and(|it| it == path);
        self.folder.open_relative(if is_executable { "exe".into() } else { within }).map_err(plain)
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let of_file = |it: procfs::process::MemoryMap| {
            let MMapPath::Path(path) = it.pathname else { return None };
            let (addresses, offset) = (it.address.0 as usize..it.address.1 as usize, it.offset);
            Some(Mapping {
                path,
                addresses,
                offset,
                is_code: it.perms.contains(MMPermissions::EXECUTE),
            })
        };
        Ok(self.folder.maps().map_err(plain)?.into_iter().filter_map(of_file).collect())
    }

    /// Whether it is known to have another one of this kind than the calling process, such as `net`.
    pub fn has_other_namespace(&self, kind: &str) -> bool {
        let of = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok();
        of("self").zip(of(&self.pid().to_string())).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// The kernel's listing skips threads, or stops short, when others end meanwhile. So it is made
    /// again until it is as long as the count of threads, and what was seen is put together.
    fn tasks(&self) -> impl Iterator<Item = Task> {
        const LISTINGS: usize = 8;
        let mut ids = BTreeSet::new();
        for _ in 0..LISTINGS {
            let count = || self.folder.stat().map_or(0, |it| it.num_threads as usize);
            let before = count();
            let listed = self.folder.tasks().into_iter().flatten().flatten();
            let listed: Vec<_> = listed.map(|it| it.tid as u32).collect();
            ids.extend(&listed);
            if listed.len() >= before.max(count()) {
                break;
            }
        }
        ids.into_iter().filter_map(|it| self.task(it))
    }

    /// Each one's id here, by the id that it knows itself by.
    pub fn threads(&self) -> FxHashMap<u32, u32> {
        let ids = |task: Task| {
            Some((task.read::<_, Status>("status").ok()?.inner_id()?, task.tid as u32))
        };
        self.tasks().filter_map(ids).collect()
    }

    pub fn task(&self, thread: u32) -> Option<Task> {
        self.folder.task_from_tid(thread as i32).ok()
    }

    pub fn is_doorbell(&self, thread: u32) -> bool {
        let name = self.task(thread).and_then(|task| Some(task.stat().ok()?.comm));
        thread != self.pid() && name.as_deref() == Some(doorbell::THREAD_NAME)
    }

    /// The thread that waits for a ring.
    pub fn doorbell(&self) -> Option<u32> {
        self.tasks().map(|task| task.tid as u32).find(|&thread| self.is_doorbell(thread))
    }

    /// Parents come before their children. The calling process is left out.
    pub fn descendants(&self) -> Vec<Self> {
        let mut found = children(self.pid());
        let mut at = 0;
        while let Some(&pid) = found.get(at) {
            found.extend(
                children(pid).into_iter().filter(|it| !found.contains(it)).collect::<Vec<_>>(),
            );
            at += 1;
        }
        let others = found.into_iter().filter(|&pid| pid != std::process::id());
        others.filter_map(|pid| Self::open(pid).ok()).filter(Self::is_alive).collect()
    }
}

/// Whether it is gone, or only waits for its parent to ask. It opens no descriptor.
pub fn has_ended(pid: u32) -> bool {
    // SAFETY: signal zero is not sent.
    if unsafe { libc::kill(pid as _, 0) } != 0 {
        return errno::errno().0 == libc::ESRCH;
    }
    let is_missing = |name| {
        std::fs::read_link(format!("/proc/{pid}/{name}"))
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
    };
    // That of another container numbers its processes otherwise.
    let is_ours =
        || std::fs::read_link("/proc/self").is_ok_and(|it| it == *std::process::id().to_string());
    is_missing("exe") && is_ours()
}

fn children(pid: u32) -> Vec<u32> {
    let Ok(parent) = Process::open(pid) else { return Vec::new() };
    if parent.task(pid).is_some_and(|first| first.children().is_ok()) {
        return parent.tasks().flat_map(|task| task.children().unwrap_or_default()).collect();
    }
    // Not every kernel keeps those lists.
    let all = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .filter_map(|it| it.ok()?.stat().ok());
    all.filter(|it| it.ppid as u32 == pid).map(|it| it.pid as u32).collect()
}
