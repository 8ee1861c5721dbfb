//! The file of its own that each of the slowest blocks has inside a profile.

use std::sync::Arc;

use super::file::{from_bytes, to_bytes};
use crate::error::Result;
use crate::{Profile, Slow};

/// It leaves out what the outer profile has.
pub fn pack_slow(mut profile: Profile) -> Result<Arc<[u8]>> {
    profile.partitions.iter_mut().for_each(|(_, partition)| partition.slowest = Default::default());
    profile.sessions.iter_mut().for_each(|session| session.partial = Default::default());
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
