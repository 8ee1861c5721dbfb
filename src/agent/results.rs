//! What one process saves, where, and what it reports about that.
//!
//! The first process adds up the run and reports on it. Once that has gone, each process that saves
//! brings the output up to date itself, and the last one clears the spool away.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::{
    Error, Gap, Gaps, Measure, Merger, Period, ProcessInstance, Profile, Result, Text, Weight,
    Windows, format,
};
use yrs_recorder::ledger::{Reading, SubscriberId};
use yrs_system::clock::since_epoch;
use yrs_system::file::{File, Mode};
use yrs_system::signals::Kind;
use yrs_system::{files, processes};
use yrs_views::analysis::query::{Query, Sort};
use yrs_views::export;
use yrs_views::table::{report, stats};

use super::ending::{self, Ending};
use super::notices;
use super::plan::{Output, plan};
use super::retention::{self, Retention};
use super::spool::{Fact, Roster, Spool, State, replaced_from_c};
use crate::hook::control::command;
use crate::hook::control::health::take_unused_targets;
use crate::hook::tables::Options;

/// Whether this process is known to have started another.
pub static HAS_HAD_CHILD: AtomicBool = AtomicBool::new(false);

/// What a forked child has in common with its parent.
pub struct Subject {
    pub subscriber: SubscriberId,
    pub options: Options,
    pub command: String,
}

/// What a process is about to replace itself with.
pub enum Successor {
    /// A Python that will go on with the run.
    Profiled { instance: ProcessInstance, command: String },
    /// A Python that cannot be followed: its command, and why not.
    Unprofiled(String),
    /// The command of something that is not Python.
    Other(String),
}

pub struct Results {
    subject: &'static Subject,
    instance: ProcessInstance,
    is_first: bool,
    /// `None` if no other process instance has a part in the run.
    spool: Option<Spool>,
    children_at_start: (bool, i64),
    /// How many windows are in the directory.
    written: u32,
    /// When the next of them began, in nanoseconds since the Unix epoch.
    window_began_ns: u64,
    retention: Retention,
    /// Work that has left the recorders and has not reached the output: a window that could not be written,
    /// or the profiles of this process's earlier instances.
    unwritten: Option<Profile>,
    has_earlier_instances: bool,
    has_complained: bool,
    stage: Stage,
}

enum Stage {
    Running,
    /// All is saved for an exec, which may yet fail.
    Leaving,
    /// The program has ended, and its interpreter has yet to.
    Read(Last),
    Concluded,
}

struct Last {
    profile: Arc<Profile>,
    stored: Result<()>,
}

impl Results {
    pub fn new(
        subject: &'static Subject,
        instance: ProcessInstance,
        is_first: bool,
        spool: Option<Spool>,
    ) -> Self {
        Self {
            subject,
            instance,
            is_first,
            spool,
            children_at_start: processes::children_so_far(),
            written: 0,
            window_began_ns: instance.since_ns,
            retention: Retention::default(),
            unwritten: None,
            has_earlier_instances: false,
            has_complained: false,
            stage: Stage::Running,
        }
    }

    /// Takes over the profiles from before an exec, in a run without children. `spool` is `None` if C code
    /// made the exec.
    pub fn inherit(mut self, spool: Option<Spool>) -> Self {
        let mut earlier = Merger::default();
        let add = |path: PathBuf| earlier.add(format::load(&path)?);
        let inherited = spool.map(|spool| spool.profiles().into_iter().try_for_each(add));
        let mut earlier = earlier.finish();
        let (gaps, pid) = (&mut earlier.gaps, self.instance.pid);
        match inherited {
            Some(Ok(())) => self.has_earlier_instances = true,
            Some(Err(error)) => gaps.note(format!("an earlier profile is missing: {error}")),
            None => gaps.note(replaced_from_c(pid)),
        }
        if let Some(spool) = spool {
            let (roster, stores_there) =
                (spool.roster(self.instance), !plan().output.is_directory());
            // The roster includes this program, so one entry means that no earlier program left a note.
            if roster.len() == 1 && (!spool.exists() || stores_there && spool.profiles().is_empty())
            {
                gaps.note(format!("process {pid} could not save before it replaced itself"));
            }
            gaps.known.extend(roster.gaps());
            spool.remove();
        }
        Self { unwritten: Some(earlier), ..self }
    }

    pub fn with_gap(mut self, text: String) -> Self {
        self.unwritten.get_or_insert_default().gaps.note(text);
        self
    }

    /// Puts the work so far on disk.
    pub fn save_window(&mut self) {
        if !matches!(self.stage, Stage::Running) || plan().output.is_printed() {
            return;
        }
        if let Err(error) = self.try_save_window()
            && !std::mem::replace(&mut self.has_complained, true)
        {
            notices::notify(format!("could not save a window, and will keep trying: {error}"));
        }
    }

    fn try_save_window(&mut self) -> Result<()> {
        if let Output::Directory(folder) = &plan().output {
            // This comes first, since it may make room on a disk that is full.
            if self.is_first || self.spool.is_some_and(Spool::has_first_ended) {
                self.retention.remove_old_windows(folder);
            }
            return self.add_window();
        }
        let so_far = Arc::new(self.read(Reading::Copy, 0)?);
        let stored = self.store(&so_far);
        if let Some(spool) = self.spool.filter(|spool| self.is_first || spool.has_first_ended()) {
            let _lock = spool.lock();
            return self.publish(&self.sum(&so_far, Some(&spool.roster(self.instance)))?);
        }
        stored
    }

    /// Work that cannot be written waits for the next window.
    fn add_window(&mut self) -> Result<()> {
        let window = Arc::new(self.read(Reading::Take, self.written)?);
        let stored = self.store(&window);
        if stored.is_ok() {
            self.window_began_ns = window.gaps.period.map_or(0, |it| it.until_ns);
            (self.written, self.unwritten) = (self.written + 1, None);
        } else {
            self.unwritten = Some(retention::bounded(Arc::unwrap_or_clone(window))?);
        }
        stored
    }

    /// Reads all the work that is not in the directory yet, and labels it as the windows up to `last`.
    fn read(&self, how: Reading, last: u32) -> Result<Profile> {
        let mut profile = command::read(self.subject.subscriber, how)?;
        if let Some(earlier) = &self.unwritten {
            profile = Profile::merge([earlier.clone(), profile])?;
        }
        let is_directory = plan().output.is_directory();
        let launch = if is_directory { plan().launch() } else { 0 };
        profile.gaps.period = is_directory
            .then(|| Period { since_ns: self.window_began_ns, until_ns: since_epoch() });
        let windows = Windows { instance: self.instance, first: self.written, last, launch };
        profile.gaps.add_windows(windows);
        Ok(profile)
    }

    /// Saves this process's own work: in the directory, in the spool, or else as the output file.
    fn store(&self, profile: &Arc<Profile>) -> Result<()> {
        match (&plan().output, self.spool) {
            (Output::Directory(folder), _) => format::save(
                profile,
                &folder.join(retention::window_name(self.instance, self.written)),
            ),
            (_, Some(spool)) => {
                spool.restore().map_err(|error| Error::from(error).in_file(&plan().spool))?;
                format::save(profile, &spool.profile_path(self.instance))
            }
            (_, None) => self.publish(profile),
        }
    }

    /// The whole run's work, where that goes into one file or table.
    fn sum(&self, own: &Arc<Profile>, roster: Option<&Roster>) -> Result<Arc<Profile>> {
        let (Some(spool), Some(roster)) = (self.spool, roster) else { return Ok(own.clone()) };
        let (mut merger, mut gaps) = (Merger::default(), Gaps::default());
        merger.add(Profile::clone(own))?;
        gaps.known.extend(roster.gaps());
        let own_path = spool.profile_path(self.instance);
        for path in spool.profiles().into_iter().filter(|it| *it != own_path) {
            match format::load(&path) {
                Ok(profile) => merger.add(profile)?,
                Err(error) => gaps.note(format!("a process's profile is missing: {error}")),
            }
        }
        let mut sum = merger.finish();
        sum.gaps.add(gaps);
        Ok(Arc::new(sum))
    }

    /// Writes the one file that the user asked for, if any.
    fn publish(&self, profile: &Arc<Profile>) -> Result<()> {
        let Output::File(path, format) = &plan().output else { return Ok(()) };
        let published = self.spool.and_then(|spool| spool.get(Fact::Published));
        let has_changed = match plan().output_identity {
            Some(identity) => !self.is_first || files::identity(path) != Some(identity),
            None => !self.is_first && published != Some(version_of(path)),
        };
        if has_changed {
            let changed = io::Error::other("it is no longer what it was");
            return Err(Error::from(changed).in_file(path));
        }
        match *format {
            Some(format) => format::write_atomically(path, |out| {
                let options =
                    export::Options { is_raw: plan().is_raw, ..export::Options::new(Weight::Wall) };
                export::write(profile, format, &options, out).map(drop)
            })?,
            None => format::save(profile, path)?,
        }
        if let Some(spool) = self.spool {
            spool.unset(Fact::Published);
            spool.set(Fact::Published, &version_of(path));
        }
        Ok(())
    }

    fn note(&self, state: State, text: &str) -> io::Result<()> {
        self.spool.map_or(Ok(()), |spool| spool.note(self.instance, state, text))
    }

    /// Takes the last reading and stores it, unless that has been done.
    pub fn save_last(&mut self) {
        if let Stage::Running | Stage::Leaving = self.stage {
            self.stage = Stage::Read(self.read_last(self.ending_gaps()));
        }
    }

    fn read_last(&self, gaps: Gaps) -> Last {
        let _ = self.note(State::Saving, &self.subject.command);
        let mut profile = self.read(Reading::Last, Windows::END).unwrap_or_else(|error| {
            let mut empty = Profile::default();
            empty.gaps.note(format!("process {} could not be read: {error}", self.instance.pid));
            empty
        });
        profile.gaps.add(gaps);
        if !plan().children && self.has_had_child() {
            profile.gaps.note("child processes were not profiled; add --children to include them");
        }
        let profile = Arc::new(profile);
        Last { stored: self.store(&profile), profile }
    }

    fn has_had_child(&self) -> bool {
        HAS_HAD_CHILD.load(Relaxed) || processes::children_so_far() != self.children_at_start
    }

    fn ending_gaps(&self) -> Gaps {
        let mut gaps = Gaps::default();
        if let Some(Ending::Signal(signal)) = Ending::current()
            && signal.kind == Kind::Crash
        {
            let (pid, name) = (self.instance.pid, signal.name);
            gaps.note(format!("process {pid} crashed with {name}, and was saved as it stood"));
        }
        // With children, a target need only match in one of the processes.
        if !plan().children {
            for text in take_unused_targets(&self.subject.options) {
                gaps.note(text);
            }
        }
        gaps
    }

    /// The process is ending. The first one waits for the others, and reports.
    pub fn conclude(&mut self) {
        self.save_last();
        let Stage::Read(last) = std::mem::replace(&mut self.stage, Stage::Concluded) else {
            return;
        };
        if let Some(spool) = self.spool.filter(|_| self.is_first) {
            spool.wait_for_others(self.instance);
        }
        self.report(last, true);
    }

    fn report(&self, Last { profile: own, mut stored }: Last, may_clear_away: bool) {
        let is_directory = plan().output.is_directory();
        // The first process needs no spool for its own work.
        if self.is_first && self.spool.is_some() && !is_directory {
            stored = Ok(());
        }
        let is_stored = stored.is_ok();
        self.note_outcome(&own, stored);
        let lock = self.spool.and_then(Spool::lock);
        let is_late = lock.is_some() && self.spool.is_some_and(Spool::has_first_ended);
        if !self.is_first && !is_late {
            return;
        }
        let roster = self.spool.map(|spool| spool.roster(self.instance));
        let (gaps, is_delivered) = self.deliver(&own, roster.as_ref());
        if self.is_first {
            let headline = self.headline(roster.as_ref()).filter(|_| is_stored && is_delivered);
            headline.into_iter().chain(gaps.describe_known()).for_each(notices::notify);
        }
        if let Some((spool, roster)) = self.spool.zip(roster) {
            spool.set(Fact::Ended, "");
            if may_clear_away && !roster.has_stragglers() {
                spool.remove();
                drop(lock);
                spool.remove_if_empty();
            }
        }
    }

    fn headline(&self, roster: Option<&Roster>) -> Option<String> {
        if let Some(roster) = roster.filter(|_| plan().children) {
            return Some(format!("{} of {} processes saved", roster.saved, roster.len()));
        }
        let command = &self.subject.command;
        (plan().output.is_printed() && self.has_earlier_instances)
            .then(|| format!("the program replaced itself with {command}; the summary has both"))
    }

    fn note_outcome(&self, own: &Profile, stored: Result<()>) {
        let Err(error) = stored else { return drop(self.note(State::Saved, "")) };
        let (pid, rescued) = (self.instance.pid, rescue(own));
        let is_noted = self.spool.is_some()
            && self.note(State::Failed, &format!("{rescued}, because of {error}")).is_ok();
        if self.is_first {
            notices::notify(format!("could not save the profile: {error}"));
            notices::notify(rescued);
        } else if !is_noted {
            notices::notify(format!("process {pid} could not save: {error}; {rescued}"));
        }
    }

    /// Brings the output up to date with the whole run. Returns the output's gaps, and whether that worked.
    fn deliver(&self, own: &Arc<Profile>, roster: Option<&Roster>) -> (Gaps, bool) {
        if let Output::Directory(_) = plan().output {
            let missing = roster.map(Roster::gaps).unwrap_or_default();
            let mut own = own.clone();
            if !missing.is_empty() {
                Arc::make_mut(&mut own).gaps.known.extend(missing);
                let _ = self.store(&own);
            }
            return (own.gaps.clone(), true);
        }
        let sum = self.sum(own, roster).unwrap_or_else(|error| {
            notices::notify(format!("could not add the processes up: {error}"));
            own.clone()
        });
        let delivered = match &plan().output {
            Output::File(..) if self.spool.is_none() => Ok(()),
            Output::File(..) => self.publish(&sum),
            Output::Nothing => Ok(()),
            _ if self.is_first => print(&sum),
            _ => Err(Error::Usage(format!("process {} outlived the summary", self.instance.pid))),
        };
        if let Err(error) = &delivered {
            notices::notify(format!("could not save the profile: {error}"));
            notices::notify(rescue(if self.is_first { &sum } else { own }));
        }
        (sum.gaps.clone(), delivered.is_ok())
    }

    /// Saves as if for the last time, since nothing of ours survives an exec.
    pub fn before_exec(&mut self, successor: &Successor) {
        // A destructor may call exec after the program has ended.
        if !matches!(self.stage, Stage::Running) {
            return self.conclude();
        }
        self.stage = Stage::Leaving;
        let (instance, command) = match successor {
            Successor::Profiled { instance, command } => (*instance, command),
            Successor::Unprofiled(what) => return self.before_leaving(Some(what)),
            // For a child, that is just how another program is started.
            Successor::Other(_) if !self.is_first => return self.before_leaving(None),
            Successor::Other(command) => {
                return self.before_leaving(Some(&format!("{command}, which is not Python")));
            }
        };
        let spool = *self.spool.get_or_insert_with(Spool::of_run);
        let _ = spool.create().and_then(|()| spool.note(instance, State::Expected, command));
        let mut gaps = Gaps::default();
        let text =
            format!("process {} replaced itself with {command}, which did not save", instance.pid);
        gaps.known.insert(Gap { text: text.into(), awaits: Some(instance) });
        let last = self.read_last(gaps);
        if self.is_first {
            let _lock = spool.lock();
            let sum = self.sum(&last.profile, Some(&spool.roster(instance)));
            let _ = sum.and_then(|sum| self.publish(&sum));
        }
        self.note_outcome(&last.profile, last.stored);
    }

    fn before_leaving(&self, successor: Option<&str>) {
        let (pid, mut gaps) = (self.instance.pid, Gaps::default());
        if let Some(successor) = successor {
            gaps.note(format!("process {pid} replaced itself with {successor}"));
        }
        // With children the new program may yet start a Python, which will look for the spool.
        self.report(self.read_last(gaps), !plan().children);
    }

    /// Takes back what [`Self::before_exec`] did.
    pub fn after_failed_exec(&mut self, successor: &Successor) {
        let Stage::Leaving = self.stage else { return };
        self.stage = Stage::Running;
        if let Some(spool) = self.spool {
            if let Successor::Profiled { instance, .. } = successor {
                spool.withdraw(*instance, State::Expected);
            }
            for state in [State::Failed, State::Saved, State::Saving] {
                spool.withdraw(self.instance, state);
            }
            if self.is_first {
                spool.unset(Fact::Ended);
            }
        }
        if let Some(spool) = self.spool.take_if(|_| !plan().children) {
            spool.remove();
        }
        if self.is_first && !matches!(successor, Successor::Profiled { .. }) {
            notices::notify("that exec failed, so the program and its profile go on");
        }
        self.save_window();
    }
}

/// A text that changes when the file is replaced.
pub fn version_of(path: &Path) -> String {
    format!("{:?}", std::fs::metadata(path).and_then(|it| Ok((it.modified()?, it.len()))).ok())
}

fn print(profile: &Arc<Profile>) -> Result<()> {
    let text = match plan().output {
        Output::Summary { by_cpu } => {
            let sort = by_cpu.then_some(Sort::Largest(Measure::CpuOwn));
            let query = Query { sort, omits_gaps: true, is_raw: plan().is_raw, ..Query::default() };
            format!("\n{}", report::render(profile, &query, plan().style)?)
        }
        _ => stats::like_yappi(profile)?,
    };
    match ending::idly(|| notices::print(&text)) {
        true => Ok(()),
        false => Err(Error::Usage("neither stdout nor stderr can be written to".into())),
    }
}

/// Saves a profile wherever it can, and says where.
fn rescue(profile: &Profile) -> String {
    let save_in = |folder: &PathBuf| -> Result<PathBuf> {
        let create = |path: &Path| File::open(path, Mode::CreateNew(0o600));
        let file =
            tempfile::Builder::new().prefix("yrs-").suffix(".prof").make_in(folder, create)?;
        format::write(profile, &mut file.as_file())?;
        Ok(file.keep().map_err(|failure| failure.error)?.1)
    };
    match plan().fallback_folders.iter().find_map(|folder| save_in(folder).ok()) {
        Some(path) => format!("saved it as {} instead", Text::from(path.as_path())),
        None => "there was nowhere else to save it".into(),
    }
}
