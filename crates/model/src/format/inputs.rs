//! Merges files and directories, reading on all cores.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::atomic::missing_file;
use super::file::{UNSAVED, load, reader_for};
use crate::{Error, Merger, Period, Profile, Result, SessionId, Text};

/// Fewer files than this are not worth starting threads for.
const FEWEST_FOR_THREADS: usize = 16;

#[derive(Default)]
pub struct Merged {
    pub profile: Profile,
    pub files: Vec<PathBuf>,
    /// Pairs of indices into `files` that cover some of the same work.
    pub overlaps: BTreeSet<(usize, usize)>,
    /// Files in directories that are not profiles.
    pub skipped: Vec<PathBuf>,
}

/// `output`, if a directory holds it, is the result of an earlier merge and is left out. With a `period`, so are
/// the windows of any other time.
pub fn merge_files(
    inputs: &[PathBuf],
    output: Option<&Path>,
    period: Option<Period>,
    progress: bool,
) -> Result<Merged> {
    let merged = list_files(inputs, output)?;
    let files = &merged.files;
    let many = files.len() >= FEWEST_FOR_THREADS;
    // The bar draws nothing unless stderr is a terminal.
    let length = files.len() as u64;
    let bar = if many && progress { ProgressBar::new(length) } else { ProgressBar::hidden() };
    if let Ok(style) = ProgressStyle::with_template("merging {wide_bar} {pos}/{len} files") {
        bar.set_style(style);
    }
    // A pool of our own ends with the merge; rayon's global one would outlive it and break forks.
    let pool = many.then(|| rayon::ThreadPoolBuilder::new().build().ok()).flatten();
    let sums = match &pool {
        Some(pool) => pool.install(|| {
            let size = files.len().div_ceil(pool.current_num_threads());
            files
                .par_chunks(size)
                .enumerate()
                .map(|(n, it)| sum_of(n * size, it, period, &bar))
                .collect()
        }),
        None => vec![sum_of(0, files, period, &bar)],
    };
    bar.finish_and_clear();

    let (mut parts, mut origins) = (Vec::new(), Origins::default());
    for sum in sums {
        let (profile, Origins { first_file, overlaps }) = sum?;
        parts.push(profile);
        origins.overlaps.extend(overlaps);
        for (origin, file) in first_file {
            origins.note(origin, file);
        }
    }
    let mut profile = if parts.len() == 1 { parts.swap_remove(0) } else { Profile::merge(parts)? };
    profile.gaps.add(merged.profile.gaps);
    Ok(Merged { profile, overlaps: origins.overlaps, ..merged })
}

/// Finds the files that hold the same recording. See [`Partition::origins`](crate::Partition::origins).
#[derive(Default)]
struct Origins {
    first_file: FxHashMap<(SessionId, u64), usize>,
    overlaps: BTreeSet<(usize, usize)>,
}

impl Origins {
    fn note(&mut self, origin: (SessionId, u64), file: usize) {
        let first = *self.first_file.entry(origin).or_insert(file);
        if first != file {
            self.overlaps.insert((first, file));
        }
    }
}

/// Reads and adds up files one at a time. `start` is the index of the first among all inputs.
fn sum_of(
    start: usize,
    files: &[PathBuf],
    period: Option<Period>,
    bar: &ProgressBar,
) -> Result<(Profile, Origins)> {
    let (mut merger, mut origins) = (Merger::default(), Origins::default());
    for (index, path) in (start..).zip(files) {
        let profile = within(load(path)?, period).map_err(|error| error.in_file(path))?;
        for (key, partition) in &profile.partitions {
            for &origin in &partition.origins {
                origins.note((profile.session(key.session).id, origin), index);
            }
        }
        merger.add(profile).map_err(|error| error.in_file(path))?;
        bar.inc(1);
    }
    Ok((merger.finish(), origins))
}

/// A window of another time loses its work, and keeps its number so as not to be reported as missing.
fn within(profile: Profile, period: Option<Period>) -> Result<Profile> {
    let Some(period) = period else { return Ok(profile) };
    let untimed =
        "it does not say when it was recorded, as the windows of `yrs run --every -o DIR/` do";
    if period.has(profile.gaps.period.ok_or(Error::Format(untimed.into()))?) {
        return Ok(profile);
    }
    let mut empty = Profile::default();
    profile.gaps.windows().for_each(|it| empty.gaps.add_windows(it));
    Ok(empty)
}

/// Expands directories. The result's profile has only gaps, for files that were set aside and not replaced.
fn list_files(inputs: &[PathBuf], output: Option<&Path>) -> Result<Merged> {
    let output = output.and_then(|path| fs::canonicalize(path).ok());
    let mut merged = Merged::default();
    for input in inputs {
        if !input.is_dir() {
            merged.files.push(input.clone());
            continue;
        }
        let list = || fs::read_dir(input)?.map(|entry| Ok(entry?.path())).collect();
        let listed: Result<Vec<PathBuf>> = list();
        let mut paths = listed.map_err(|error| error.in_file(input))?;
        paths.sort();
        for path in paths.iter().filter_map(|it| missing_file(it).filter(|_| is_candidate(it))) {
            merged.profile.gaps.note(format!("{} is missing: {UNSAVED}", Text::from(&*path)));
        }
        paths.retain(|path| {
            let hidden = Text::from(path.as_path()).file_name().starts_with(".");
            !hidden && path.is_file() && (output.is_none() || fs::canonicalize(path).ok() != output)
        });
        let (profiles, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|p| is_candidate(p));
        if profiles.is_empty() {
            return Err(Error::Format("the directory holds no profiles".into()).in_file(input));
        }
        merged.files.extend(profiles);
        merged.skipped.extend(others);
    }
    Ok(merged)
}

/// Whether a file starts like a profile or is named like one. Such a file is never passed over, so
/// that a damaged one is reported.
fn is_candidate(path: &Path) -> bool {
    use std::io::Read;
    let mut start = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
    read.is_err()
        || path.extension().is_some_and(|extension| extension == "prof")
        || reader_for(&start).is_some()
}
