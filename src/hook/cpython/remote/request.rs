//! What `sys.remote_exec` leaves in a thread state: a flag of four bytes, and then a script's path.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Runtime;
use super::states::states;

/// It lies within so many bytes of the state's start.
const STATE_BYTES: usize = 1024;

/// Does nothing unless a request for this very script is pending.
pub fn withdraw_request(runtime: &Runtime, script: &Path) {
    let request = [&1_u32.to_le_bytes(), script.as_os_str().as_bytes(), &[0]].concat();
    for state in states(runtime) {
        let bytes = runtime.memory.bytes(state, STATE_BYTES).unwrap_or_default();
        if let Some(offset) = bytes.windows(request.len()).position(|it| it == request) {
            // SAFETY: the request is ours, and the interpreter clears the same flag as it takes one.
            unsafe { runtime.memory.clear_byte(state + offset) };
        }
    }
}
