//! Merges files and directories, reading on all cores.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::atomic::awaited_for;
use super::file::{UNSAVED, load, reader_for};
use crate::error::{Error, Result};
use crate::text::Text;
use crate::{Merger, Profile, SessionId};

/// Fewer files than this are not worth starting threads for.
const FEWEST_FOR_THREADS: usize = 16;

pub struct Merged {
    pub profile: Profile,
    pub files: Vec<PathBuf>,
    /// Pairs of indices into `files` that cover some of the same work.
    pub overlaps: BTreeSet<(usize, usize)>,
    /// Files in directories that are not profiles.
    pub skipped: Vec<PathBuf>,
}

/// `output`, if a directory holds it, is the result of an earlier merge and is left out.
pub fn merge_files(inputs: &[PathBuf], output: Option<&Path>, progress: bool) -> Result<Merged> {
    let Listing { files, skipped, awaited } = expand(inputs, output)?;
    let many = files.len() >= FEWEST_FOR_THREADS;
    // The bar draws nothing unless stderr is a terminal.
    let bar = match many && progress {
        true => ProgressBar::new(files.len() as u64),
        false => ProgressBar::hidden(),
    };
    if let Ok(style) = ProgressStyle::with_template("merging {wide_bar} {pos}/{len} files") {
        bar.set_style(style);
    }
    // A pool of our own ends with the merge; rayon's global one would outlive it and break forks.
    let pool = many.then(|| rayon::ThreadPoolBuilder::new().build().ok()).flatten();
    let sum_of = |(start, chunk): (usize, &[PathBuf])| Sum::of(start, chunk, &bar);
    let sums: Vec<Result<Sum>> = match &pool {
        Some(pool) => pool.install(|| {
            let size = files.len().div_ceil(pool.current_num_threads());
            files.par_chunks(size).enumerate().map(|(n, chunk)| sum_of((n * size, chunk))).collect()
        }),
        None => vec![sum_of((0, &files))],
    };
    bar.finish_and_clear();

    let (mut parts, mut first_with) = (Vec::new(), FxHashMap::default());
    let mut overlaps = BTreeSet::new();
    for sum in sums {
        let sum = sum?;
        parts.push(sum.profile);
        overlaps.extend(sum.overlaps);
        for (origin, file) in sum.first_with {
            note_origin(&mut first_with, &mut overlaps, origin, file);
        }
    }
    let mut profile = if parts.len() == 1 { parts.swap_remove(0) } else { Profile::merge(parts)? };
    for path in awaited {
        profile.gaps.note(format!("{} is missing: {UNSAVED}", Text::from(path.as_path())));
    }
    Ok(Merged { profile, files, overlaps, skipped })
}

type Origins = FxHashMap<(SessionId, u64), usize>;

/// The sum of a run of files, which are read one at a time.
struct Sum {
    profile: Profile,
    first_with: Origins,
    overlaps: BTreeSet<(usize, usize)>,
}

impl Sum {
    fn of(start: usize, files: &[PathBuf], bar: &ProgressBar) -> Result<Self> {
        let (mut merger, mut first_with, mut overlaps) = <(Merger, _, _)>::default();
        for (index, path) in (start..).zip(files) {
            let profile = load(path)?;
            for (key, partition) in &profile.partitions {
                for &origin in &partition.origins {
                    let origin = (profile.session(key.session).id, origin);
                    note_origin(&mut first_with, &mut overlaps, origin, index);
                }
            }
            merger.add(profile).map_err(|error| error.in_file(path))?;
            bar.inc(1);
        }
        Ok(Self { profile: merger.finish(), first_with, overlaps })
    }
}

fn note_origin(
    first_with: &mut Origins,
    overlaps: &mut BTreeSet<(usize, usize)>,
    origin: (SessionId, u64),
    file: usize,
) {
    let first = *first_with.entry(origin).or_insert(file);
    if first != file {
        overlaps.insert((first, file));
    }
}

struct Listing {
    files: Vec<PathBuf>,
    /// Files in directories that are not profiles.
    skipped: Vec<PathBuf>,
    /// Profiles in directories that a run has set aside, and has not replaced.
    awaited: Vec<PathBuf>,
}

fn expand(inputs: &[PathBuf], output: Option<&Path>) -> Result<Listing> {
    let output = output.and_then(|path| fs::canonicalize(path).ok());
    let (mut files, mut skipped, mut awaited) = <(Vec<_>, Vec<_>, Vec<_>)>::default();
    for input in inputs {
        if !input.is_dir() {
            files.push(input.clone());
            continue;
        }
        let list = || fs::read_dir(input)?.map(|entry| Ok(entry?.path())).collect();
        let listed: Result<Vec<PathBuf>> = list();
        let mut paths = listed.map_err(|error| error.in_file(input))?;
        paths.sort();
        awaited.extend(paths.iter().filter_map(|it| awaited_for(it).filter(|_| is_candidate(it))));
        paths.retain(|path| {
            let hidden = Text::from(path.as_path()).file_name().starts_with(".");
            !hidden && path.is_file() && (output.is_none() || fs::canonicalize(path).ok() != output)
        });
        let (profiles, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|p| is_candidate(p));
        if profiles.is_empty() {
            return Err(Error::Format("the directory holds no profiles".into()).in_file(input));
        }
        files.extend(profiles);
        skipped.extend(others);
    }
    Ok(Listing { files, skipped, awaited })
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
