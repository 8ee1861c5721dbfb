//! Bounds what a long run keeps: its windows in the directory, and work that could not be written there.

use std::ffi::OsString;
use std::fs::DirEntry;
use std::path::Path;

use rustc_hash::FxHashSet;
use yrs_model::{Partition, ProcessInstance, Profile, Result, format};
use yrs_system::clock::since_epoch;

use super::plan::plan;
use super::spool::file_stem;

/// Past this many call paths, work that is waiting to be written loses them.
const MOST_UNWRITTEN_PATHS: usize = 1_000_000;

/// `index` counts from zero.
pub fn window_name(instance: ProcessInstance, index: u32) -> String {
    format!("{}-{:06}.prof", file_stem(instance), u64::from(index) + 1)
}

#[derive(Default)]
pub struct Retention {
    /// Old files that have proved not to be this run's windows.
    others: FxHashSet<OsString>,
}

impl Retention {
    /// Those of every process of the run, since a server's workers come and go.
    pub fn remove_old_windows(&mut self, folder: &Path) -> Option<()> {
        let oldest_ns = u128::from(since_epoch()).checked_sub(plan().keep?.as_nanos())?;
        // Only a file that seems old is worth opening.
        let seems_old = |entry: &DirEntry| {
            let facts = entry.metadata().ok().filter(|it| it.is_file())?;
            let written = facts.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
            Some(written.as_nanos() < oldest_ns && entry.path().extension()? == "prof")
        };
        let old =
            std::fs::read_dir(folder).ok()?.flatten().filter(|it| seems_old(it) == Some(true));
        let known_others = std::mem::take(&mut self.others);
        for entry in old {
            let name = entry.file_name();
            if !known_others.contains(&name) && is_own_window(&entry) {
                let _ = std::fs::remove_file(entry.path());
            } else {
                self.others.insert(name);
            }
        }
        Some(())
    }
}

/// A copy that the user has made under another name is not.
fn is_own_window(entry: &DirEntry) -> bool {
    let Ok(profile) = format::load(&entry.path()) else { return false };
    let mut windows = profile.gaps.windows();
    windows.any(|it| {
        it.launch == plan().launch() && entry.file_name() == *window_name(it.instance, it.first)
    })
}

/// If saves go on failing, only the threads' times and the requests' counts and times are kept.
pub fn bounded(mut unwritten: Profile) -> Result<Profile> {
    let size = |it: &Partition| it.paths.len() + it.edges.len() + it.logical_paths.len();
    if unwritten.partitions.iter().map(|it| size(&it.1)).sum::<usize>() > MOST_UNWRITTEN_PATHS {
        unwritten = unwritten.without_calls()?;
        unwritten.gaps.note("saving failed for so long that calls were dropped; requests' counts and times are whole");
    }
    Ok(unwritten)
}
