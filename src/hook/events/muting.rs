//! The fast path into, through and out of our own Python code, such as the middleware's, where nothing is recorded.

use yrs_recorder::Activation;

use crate::hook::attribution::threads::if_recent;
use crate::hook::cpython::State;
use crate::hook::tables::Traits;

/// A frame starts or resumes. `None` if that needs the slow path.
pub fn entry(state: State<'_>, at: Activation) -> Option<()> {
    if_recent(state, |live| {
        let version = state.context_version();
        let (is_muted, is_steady) = (live.is_muted_at(version), live.is_steady_at(version));
        let recording = live.recording()?;
        let traits = recording.code(at.code)?.traits();
        if is_muted && !traits.has(Traits::WATCHED) {
            recording.clocked.charge_event();
        } else if is_steady && traits.has(Traits::MUTES) {
            *recording.now().0.muted_by() = Some(at);
            live.set_muted_at(version);
        } else {
            return None;
        }
        Some(())
    })
}

/// A frame ends or suspends. `None` if that needs the slow path.
pub fn exit(state: State<'_>, at: Activation) -> Option<()> {
    if_recent(state, |live| {
        let version = Some(state.context_version()).filter(|&it| live.is_muted_at(it))?;
        let recording = live.recording()?;
        if *recording.recorder().muted_by() == Some(at) {
            *recording.now().0.muted_by() = None;
            live.set_steady_at(Some(version));
        } else {
            recording.clocked.charge_event();
        }
        Some(())
    })
}
