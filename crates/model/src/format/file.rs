//! One profile to or from one file, whose content says how to read it.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use yrs_system::file::{File, Mode};

use super::atomic::backup_path;
use super::{native, pstats, write_atomically, ystat};
use crate::{Error, Profile, Result, Slow, Text};

const MOST_FILE_BYTES: u64 = 2 << 30;
pub(super) const UNSAVED: &str = "its run is still going, was killed, or did not save here";

type Reader = fn(&[u8]) -> Result<Profile>;

/// Chooses a reader from the start of a file.
pub fn reader_for(start: &[u8]) -> Option<Reader> {
    match start {
        [0x80, 2..=5, ..] => Some(ystat::read),
        [0xfb, ..] | [b'{', b')' | b'(' | b'0' | 0xa8 | 0xa9, ..] => Some(pstats::read),
        [0x89, b'P', ..] => None, // PNG
        [0x81..=0x8f | 0xde | 0xdf, ..] => Some(native::read),
        _ => None,
    }
}

pub fn from_bytes(bytes: &[u8]) -> Result<Profile> {
    if bytes.is_empty() {
        return Err(Error::Format("the file is empty".into()));
    }
    reader_for(bytes).ok_or_else(Error::not_a_profile)?(bytes)
}

pub fn to_bytes(profile: &Profile) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write(profile, &mut bytes)?;
    Ok(bytes)
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut out = BufWriter::new(out);
    native::write(profile, &mut out)?;
    Ok(out.flush()?)
}

pub fn load(path: &Path) -> Result<Profile> {
    let read = || {
        // Looking at the start first keeps a huge foreign file from being read at all.
        let (file, mut bytes) = (File::open(path, Mode::Read)?, Vec::new());
        (&file).take(2).read_to_end(&mut bytes)?;
        if reader_for(&bytes).is_some() {
            let size = file.with(std::fs::File::metadata)?.len();
            if size > MOST_FILE_BYTES || bytes.try_reserve_exact(size as usize).is_err() {
                return Err(Error::Format("the file is too large (the limit is 2 GiB)".into()));
            }
            (&file).take(MOST_FILE_BYTES).read_to_end(&mut bytes)?;
        }
        from_bytes(&bytes)
    };
    let aside = backup_path(path);
    let explained = |error| match error {
        Error::Io(error) if error.kind() == ErrorKind::NotFound && aside.exists() => {
            let aside = Text::from(aside.as_path());
            let why = format!("{UNSAVED}; the run before is in {aside}");
            io::Error::new(ErrorKind::NotFound, why).into()
        }
        error => error,
    };
    read().map_err(|error| explained(error).in_file(path))
}

pub fn save(profile: &Profile, path: &Path) -> Result<()> {
    write_atomically(path, |out| write(profile, out))
}

/// Encodes a slow block's profile for embedding, without what the outer profile already has.
pub fn pack_slow(mut profile: Profile) -> Result<Arc<[u8]>> {
    for (_, partition) in &mut profile.partitions {
        partition.slowest = Default::default();
    }
    for session in &mut profile.sessions {
        // A block is kept only if it was recorded whole.
        (session.partial, session.is_sampled) = Default::default();
    }
    Ok(to_bytes(&profile)?.into())
}

pub fn open_slow(outer: &Profile, slow: &Slow) -> Result<Profile> {
    let mut profile = from_bytes(&slow.profile)?;
    for session in &mut profile.sessions {
        let same = outer.sessions.iter().find(|it| it.id == session.id);
        session.partial = same.map_or_else(|| outer.partial_functions(), |it| it.partial.clone());
    }
    Ok(profile)
}
