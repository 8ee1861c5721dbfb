//! Takes out of a profile the command lines that the first release recorded without being asked to.

use std::sync::Arc;

use super::file::{open_slow, pack_slow};
use crate::session::command_line::sentence_without_arguments;
use crate::{Gap, Profile, Result, Session, Slow, Source};

/// Returns the same profile if it has no such arguments.
pub fn without_unasked_arguments(profile: &Arc<Profile>) -> Result<Arc<Profile>> {
    let is_old = |it: &Session| it.source == Source::YappiRs && it.keeps_arguments.is_none();
    let has_old = profile.sessions.iter().any(is_old);
    let shortened = |gap: &Gap| match sentence_without_arguments(&gap.text.to_unicode()) {
        text if has_old && text != gap.text.to_unicode() => Gap { text: text.into(), ..*gap },
        _ => gap.clone(),
    };
    let gaps = profile.gaps.known.iter().map(shortened).collect();
    if gaps == profile.gaps.known && !profile.sessions.iter().any(Session::has_unasked_arguments) {
        return Ok(profile.clone());
    }
    let mut changed = Profile::clone(profile);
    changed.gaps.known = gaps;
    changed.sessions.iter_mut().for_each(Session::drop_unasked_arguments);
    for (_, partition) in &mut changed.partitions {
        for slow in std::mem::take(&mut partition.slowest).iter() {
            let mut inner = open_slow(profile, slow)?;
            inner.sessions.iter_mut().for_each(Session::drop_unasked_arguments);
            partition.slowest.add([Slow { profile: pack_slow(inner)?, ..*slow }]);
        }
    }
    Ok(changed.into())
}
