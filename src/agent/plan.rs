//! What `yrs run` was asked for, and what it found before the program could change anything.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use yrs_system::streams::{Identity, Stream};
use yrs_views::export::Format;
use yrs_views::table::Style;

/// The variables are set by `yappi_rs/_run/launch.py`, and read by `boot/sitecustomize.py`.
pub const PLAN_VARIABLE: &str = "YAPPI_RS_RUN";
pub const ARRIVAL_VARIABLE: &str = "YAPPI_RS_ARRIVAL";

pub enum Output {
    Summary {
        by_cpu: bool,
    },
    YappiTables,
    /// The format is `None` for our own.
    File(PathBuf, Option<Format>),
    /// The directory gets a file for each process and window.
    Directory(PathBuf),
    /// For a paused run that was given no file.
    Nothing,
}

impl Output {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory(_))
    }

    pub fn is_printed(&self) -> bool {
        matches!(self, Self::Summary { .. } | Self::YappiTables)
    }
}

/// Every path is absolute.
pub struct Plan {
    pub output: Output,
    /// Set if the output is a pipe or a device. Its path may name a descriptor, which the program can
    /// redirect.
    pub output_identity: Option<Identity>,
    pub every: Option<Duration>,
    /// How long the run's windows stay in the directory.
    pub keep: Option<Duration>,
    pub children: bool,
    /// Whether notices and gaps give whole command lines.
    pub keeps_arguments: bool,
    /// Whether the process records only while a remote subscriber does.
    pub is_paused: bool,
    /// Whether a summary or a picture leaves the profiler's own cost in.
    pub is_raw: bool,
    /// Without `children`, this folder is made only if the process replaces itself.
    pub spool: PathBuf,
    /// Where to try to put a profile that cannot go where it should.
    pub fallback_folders: Vec<PathBuf>,
    pub launcher: u32,
    pub stdout: Stream,
    pub stderr: Stream,
    pub style: Style,
    pub is_utf8: bool,
    /// What another Python needs in order to be profiled: the folder with our `sitecustomize`, and
    /// the value of [`PLAN_VARIABLE`].
    pub boot_folder: PathBuf,
    pub encoded: OsString,
}

static PLAN: OnceLock<Plan> = OnceLock::new();

impl Plan {
    /// Tells this run from others. The spool's name is random, and the same in all of the run's processes.
    pub fn launch(&self) -> u64 {
        FxBuildHasher.hash_one(&self.spool)
    }

    /// Makes this the process's plan. Returns false if it has one already.
    pub fn adopt(self) -> bool {
        PLAN.set(self).is_ok()
    }
}

pub fn plan() -> &'static Plan {
    PLAN.get().expect("adopted before anything else")
}
