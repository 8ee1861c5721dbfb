//! The main interpreter's list of thread states, which changes as it is read.

use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use yrs_system::linux::memory::{Memory, WORD};

use super::Runtime;
use crate::hook::cpython::layout::RawState;

/// The pointers that are looked for lie within so many words of the start of their structures.
const RUNTIME_WORDS: usize = 512;
const INTERPRETER_WORDS: usize = 2048;
const MOST_STEPS: usize = 100_000;
const MOST_STEPS_BACK: usize = 100;
const READINGS: usize = 50;
const PAUSE: Duration = Duration::from_millis(1);

/// The states' addresses, oldest first. Unless the result is empty, it has every thread that lives throughout.
pub fn states(runtime: &Runtime) -> Vec<usize> {
    let mut oldest = None;
    for _ in 0..READINGS {
        // Memory that has just been reused can look like the list's end, but not twice alike.
        match read(runtime) {
            Some(states) if states.first() == oldest.as_ref() => return states,
            Some(states) => oldest = states.first().copied(),
            None => std::thread::sleep(PAUSE),
        }
    }
    Vec::new()
}

/// The list's offset differs between releases, so it is recognized by how its states point back.
fn read(runtime: &Runtime) -> Option<Vec<usize>> {
    let memory = runtime.memory;
    let words = |start, count| memory.words(start, count).unwrap_or_default().into_iter();
    let list = |interpreter: usize| {
        let links = Links { memory, interpreter };
        let found = words(interpreter, INTERPRETER_WORDS).enumerate();
        let slots = found.filter(|&(_, word)| word > 4096 && links.is_state(word));
        slots.filter_map(|(at, _)| links.walk(interpreter + at * WORD)).max_by_key(Vec::len)
    };
    let pointers = words(runtime.addresses.start, RUNTIME_WORDS);
    pointers.filter(|it| runtime.addresses.contains(it)).find_map(list)
}

/// A state begins with a pointer to the next newer one, and one to the next older.
struct Links {
    memory: Memory,
    interpreter: usize,
}

impl Links {
    fn is_state(&self, state: usize) -> bool {
        self.memory.word(state.wrapping_add(offset_of!(RawState, interp))) == Some(self.interpreter)
    }

    /// `None` unless `slot` points to the newest state. The walk backtracks from a link that has been undone.
    fn walk(&self, slot: usize) -> Option<Vec<usize>> {
        let (mut states, mut steps_back) = (Vec::new(), 0);
        for _ in 0..MOST_STEPS {
            let newer = states.last().copied();
            match self.memory.word(newer.map_or(slot, |it| it + WORD)) {
                Some(0) if newer.is_some() => return Some(states.into_iter().rev().collect()),
                Some(it) if self.is_state(it) && self.memory.word(it) == newer.or(Some(0)) => {
                    states.push(it);
                }
                _ if steps_back == MOST_STEPS_BACK => break,
                _ => {
                    states.pop();
                    steps_back += 1;
                }
            }
        }
        None
    }
}

/// Cancels a pending `sys.remote_exec` of exactly this script. In a thread state, such a request is a flag of
/// four bytes followed by the script's path.
pub fn withdraw_request(runtime: &Runtime, script: &Path) {
    // The request lies within so many bytes of the state's start.
    const STATE_BYTES: usize = 1024;
    let request = [&1_u32.to_le_bytes(), script.as_os_str().as_bytes(), &[0]].concat();
    for state in states(runtime) {
        let bytes = runtime.memory.bytes(state, STATE_BYTES).unwrap_or_default();
        if let Some(offset) = bytes.windows(request.len()).position(|it| it == request) {
            // SAFETY: the request is ours, and the interpreter clears the same flag as it takes one.
            unsafe { runtime.memory.clear_byte(state + offset) };
        }
    }
}
