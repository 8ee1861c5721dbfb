//! The folder through which the processes of one run find each other.
//!
//! Each process instance leaves a hidden note there for each state that it reaches, and saves its profile
//! beside them. A note is made atomically, so a process may be killed at any moment.

use std::collections::BTreeMap;
use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use yrs_model::{Gap, ProcessInstance, Text};
use yrs_system::clock::{Instant, since_epoch};
use yrs_system::file::{self, File, Mode};
use yrs_system::{files, processes};

use super::ending;
use super::plan::plan;

/// How long the first process waits at its end for the others. The short time is for processes that have not
/// begun to save, if they are daemons or the first process is dying of a signal.
const GRACE: Duration = Duration::from_secs(2);
const SHORT_GRACE: Duration = Duration::from_millis(100);

/// The states of a process instance, in the order in which it reaches them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Noted by the parent of a new Python, which will begin a process instance of its own.
    Expected,
    /// Like `Expected`, for a Python that cannot be made to load the profiler.
    Unreached,
    Running,
    Saving,
    Saved,
    Failed,
}

/// `boot/sitecustomize.py` knows the last name too.
const STATES: [(State, &str); 6] = [
    (State::Expected, "expected"),
    (State::Unreached, "unreached"),
    (State::Running, "running"),
    (State::Saving, "saving"),
    (State::Saved, "saved"),
    (State::Failed, "failed"),
];

/// Notes on the run as a whole.
#[derive(Clone, Copy)]
pub enum Fact {
    /// The pid of the process that reports.
    First,
    /// The first process has reported.
    Ended,
    /// The output file's version when this run last wrote or checked it.
    Published,
    /// The folder was removed, and has been made again.
    Lost,
}

pub fn instance_from_now(pid: u32) -> ProcessInstance {
    ProcessInstance { pid, since_ns: since_epoch() }
}

pub fn file_stem(instance: ProcessInstance) -> String {
    format!("{}-{:x}", instance.pid, instance.since_ns)
}

#[derive(Clone, Copy)]
pub struct Spool(&'static Path);

impl Spool {
    pub fn of_run() -> Self {
        Self(&plan().spool)
    }

    pub fn exists(self) -> bool {
        self.0.is_dir()
    }

    pub fn create(self) -> io::Result<()> {
        files::make_private_folder(self.0).map(drop)
    }

    /// Makes the folder again if a cleaner of temporary files has removed it.
    pub fn restore(self) -> io::Result<()> {
        if files::make_private_folder(self.0)? {
            self.set(Fact::Lost, "");
            self.set(Fact::First, &plan().launcher.to_string());
        }
        Ok(())
    }

    fn fact_path(self, fact: Fact) -> PathBuf {
        self.0.join([".first", ".ended", ".published", ".lost"][fact as usize])
    }

    pub fn get(self, fact: Fact) -> Option<String> {
        files::read_note(&self.fact_path(fact)).ok()
    }

    /// Returns whether the fact was newly set.
    pub fn set(self, fact: Fact, text: &str) -> bool {
        files::write_note(&self.fact_path(fact), text).is_ok()
    }

    pub fn unset(self, fact: Fact) {
        let _ = fs::remove_file(self.fact_path(fact));
    }

    pub fn first_pid(self) -> u32 {
        self.get(Fact::First).and_then(|pid| pid.parse().ok()).unwrap_or(plan().launcher)
    }

    pub fn has_first_ended(self) -> bool {
        self.get(Fact::Ended).is_some() || !processes::is_alive(self.first_pid())
    }

    fn note_path(self, instance: ProcessInstance, state: State) -> PathBuf {
        self.0.join(format!(".{}.{}", file_stem(instance), STATES[state as usize].1))
    }

    /// `text` is the process's command, or for `Failed` the reason.
    pub fn note(self, instance: ProcessInstance, state: State, text: &str) -> io::Result<()> {
        let text: String = text.chars().take(250).collect();
        match files::write_note(&self.note_path(instance, state), &text) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            written => written,
        }
    }

    pub fn withdraw(self, instance: ProcessInstance, state: State) {
        let _ = fs::remove_file(self.note_path(instance, state));
    }

    pub fn profile_path(self, instance: ProcessInstance) -> PathBuf {
        self.0.join(format!("{}.prof", file_stem(instance)))
    }

    fn names(self) -> impl Iterator<Item = String> {
        file::list(self.0).into_iter().flatten().filter_map(|name| name.into_string().ok())
    }

    pub fn profiles(self) -> Vec<PathBuf> {
        self.names().filter(|name| !name.starts_with('.')).map(|name| self.0.join(name)).collect()
    }

    /// Held while the output is written or the folder removed. `None` if the folder has been removed.
    pub fn lock(self) -> Option<File> {
        let file = File::open(&self.0.join(".lock"), Mode::Create).ok()?;
        // A file system without locks must not cost the profile.
        while let Err(TryLockError::WouldBlock) = file.with(fs::File::try_lock) {
            ending::idly(|| std::thread::sleep(Duration::from_millis(1)));
        }
        self.0.join(".lock").exists().then_some(file)
    }

    pub fn remove(self) {
        for name in self.names() {
            let _ = fs::remove_file(self.0.join(name));
        }
        self.remove_if_empty();
    }

    /// On Windows the lock's file may stay in the folder until it has been closed.
    pub fn remove_if_empty(self) {
        let _ = fs::remove_dir(self.0);
    }

    /// The state of every process instance in the run. `ours` counts as saved.
    pub fn roster(self, ours: ProcessInstance) -> Roster {
        let mut latest = BTreeMap::new();
        for (instance, state) in self.names().filter_map(|name| parse_note(&name)) {
            let known = latest.entry(instance).or_insert(state);
            *known = state.max(*known);
        }
        latest.insert(ours, State::Saved);
        let has_successor = |instance: ProcessInstance| {
            let mut later =
                latest.range(instance..).skip(1).take_while(|(it, _)| it.follows(instance));
            later.any(|(_, &state)| state >= State::Running)
        };
        let mut roster = Roster { spool: self, saved: 0, unsaved: Vec::new() };
        for (&instance, &state) in &latest {
            let may_save = !matches!(state, State::Unreached | State::Failed);
            let fate = if state == State::Saved {
                roster.saved += 1;
                continue;
            } else if has_successor(instance) {
                Disposition::Replaced
            } else if may_save && processes::is_alive(instance.pid) {
                Disposition::Alive
            } else {
                Disposition::Gone
            };
            let has_saved = || files::read_note(&self.note_path(instance, State::Saved)).is_ok();
            match (state, fate) {
                // A process that has just ended may have saved since the listing.
                (_, Disposition::Gone) if may_save && has_saved() => roster.saved += 1,
                // These instances ran none of the program.
                (State::Expected, Disposition::Gone | Disposition::Replaced)
                | (State::Unreached, Disposition::Replaced) => {}
                _ => roster.unsaved.push(Unsaved { instance, state, fate }),
            }
        }
        roster
    }

    pub fn wait_for_others(self, ours: ProcessInstance) {
        let began = Instant::now();
        let is_worth_waiting = |other: &Unsaved| {
            let stays = !plan().output.is_printed() && processes::is_detached(other.instance.pid);
            let is_short = other.state != State::Saving && (stays || ending::is_by_signal());
            other.fate == Disposition::Alive
                && began.elapsed() < if is_short { SHORT_GRACE } else { GRACE }
        };
        while !ending::is_hurried() && self.roster(ours).unsaved.iter().any(is_worth_waiting) {
            ending::idly(|| std::thread::sleep(Duration::from_millis(5)));
        }
    }
}

fn parse_note(name: &str) -> Option<(ProcessInstance, State)> {
    let (stem, state) = name.strip_prefix('.')?.split_once('.')?;
    let (pid, since) = stem.split_once('-')?;
    let since_ns = u64::from_str_radix(since, 16).ok()?;
    let instance = ProcessInstance { pid: pid.parse().ok()?, since_ns };
    Some((instance, STATES.into_iter().find(|(_, name)| *name == state)?.0))
}

struct Unsaved {
    instance: ProcessInstance,
    state: State,
    fate: Disposition,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Disposition {
    /// The process can still save.
    Alive,
    Gone,
    /// A later process instance has the same pid.
    Replaced,
}

pub fn replaced_from_c(pid: u32) -> String {
    format!("process {pid} did not save before C code replaced it, as a uWSGI reload does")
}

pub struct Roster {
    spool: Spool,
    pub saved: usize,
    unsaved: Vec<Unsaved>,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.saved + self.unsaved.len()
    }

    /// Whether some process has yet to save, and still can.
    pub fn has_stragglers(&self) -> bool {
        self.unsaved.iter().any(|other| other.fate == Disposition::Alive)
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let lost = self.spool.get(Fact::Lost).map(|_| {
            let folder = Text::from(self.spool.0);
            let text = format!("{folder} was removed during the run, so processes may be missing");
            Gap { text: text.into(), awaits: None }
        });
        self.unsaved.iter().map(|other| self.gap(other)).chain(lost).collect()
    }

    fn gap(&self, &Unsaved { instance, state, fate }: &Unsaved) -> Gap {
        let (path, pid) = (self.spool.note_path(instance, state), instance.pid);
        // The note of a Python that could not load us is a plain file.
        let read_file = |_| file::read(&path).map(|it| String::from_utf8_lossy(&it).into_owned());
        let note = files::read_note(&path).or_else(read_file).unwrap_or_default();
        let cause = match processes::can_change_user() {
            true => {
                "it was killed, or changed its user and so saved to a temporary file, yrs-*.prof"
            }
            false => "it was killed",
        };
        let text = match (state, fate) {
            (State::Unreached, _) => format!("process {pid} was not profiled: {note}"),
            (State::Failed, _) => format!("process {pid} did not save: {note}"),
            (_, Disposition::Alive) => {
                format!("process {pid} is still running, and has yet to save ({note})")
            }
            (_, Disposition::Gone) => format!("process {pid} did not save: {cause} ({note})"),
            (_, Disposition::Replaced) => replaced_from_c(pid),
        };
        let may_close = state != State::Failed && fate != Disposition::Replaced;
        Gap { text: text.into(), awaits: may_close.then_some(instance) }
    }
}
