//! What becomes of the programs that a process starts, or replaces itself with.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use yrs_model::ProcessInstance;
use yrs_system::processes;

use super::command::Command;
use super::plan::{ARRIVAL_VARIABLE, PLAN_VARIABLE, plan};
use super::results::Successor;
use super::spool::{Spool, State, instance_from_now};

const PATH_VARIABLE: &str = "PYTHONPATH";

pub type Environment = Vec<(OsString, OsString)>;

/// A program that is about to be started.
pub struct Program {
    pub path: PathBuf,
    pub command: Command,
    pub environment: Environment,
}

impl Program {
    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.iter().find(|(it, _)| it == name).map(|(_, value)| value.as_os_str())
    }

    fn search_path(&self) -> Vec<PathBuf> {
        let value = self.variable(PATH_VARIABLE).filter(|value| !value.is_empty());
        value.into_iter().flat_map(std::env::split_paths).collect()
    }

    /// `None` unless the program is a Python. The inner value says why its options keep us out, if they do.
    fn python(&self) -> Option<Option<String>> {
        let options = self.command.python_options(&self.path)?;
        Some(options.chars().find(|it| "IES".contains(*it)).map(|it| format!("started with -{it}")))
    }

    fn obstacle_in_environment(&self) -> Option<String> {
        let path = self.search_path();
        let ours = path.iter().position(|folder| *folder == plan().boot_folder);
        let Some(ours) = ours.filter(|_| self.variable(PLAN_VARIABLE).is_some()) else {
            return Some("given an environment of its own".into());
        };
        let hides_ours = |folder: &PathBuf| folder.join("sitecustomize.py").exists();
        path[..ours].iter().any(hides_ours).then(|| "given another sitecustomize".into())
    }

    /// Tells the run of a child that has been started.
    pub fn note_child(&self, instance: ProcessInstance) {
        let Some(by_options) = self.python().filter(|_| !self.command.is_helper()) else { return };
        let command = self.command.title(plan().keeps_arguments);
        let (state, text) = match by_options.or_else(|| self.obstacle_in_environment()) {
            Some(why) => (State::Unreached, format!("it was {why} ({command})")),
            None => (State::Expected, command),
        };
        let _ = Spool::of_run().note(instance, state, &text);
    }

    pub fn as_successor(&self) -> Successor {
        let command = self.command.title(plan().keeps_arguments);
        let has_own_run = self.variable(ARRIVAL_VARIABLE).is_some();
        match self.python() {
            _ if has_own_run => {
                Successor::Unprofiled(format!("{command}, which is under another `yrs run`"))
            }
            Some(None) if processes::CAN_REPLACE_ITSELF => {
                Successor::Profiled { instance: instance_from_now(std::process::id()), command }
            }
            Some(why) => {
                let why = why.map(|why| format!(": it was {why}")).unwrap_or_default();
                Successor::Unprofiled(format!("{command}, which was not profiled{why}"))
            }
            None => Successor::Other(command),
        }
    }

    /// The program's environment, plus the variables that load the profiler. `sitecustomize` removes them
    /// again.
    pub fn environment_to_follow(&self) -> Option<Environment> {
        let (boot, mut path) = (&plan().boot_folder, self.search_path());
        path.retain(|folder| folder != boot);
        let ours = [
            (PATH_VARIABLE, std::env::join_paths([boot].into_iter().chain(&path)).ok()?),
            (PLAN_VARIABLE, plan().encoded.clone()),
            (ARRIVAL_VARIABLE, "exec".into()),
        ];
        let mut environment = self.environment.clone();
        environment.retain(|(name, _)| ours.iter().all(|(it, _)| name != it));
        environment.extend(ours.map(|(name, value)| (name.into(), value)));
        Some(environment)
    }
}
