//! Bounds the table of functions in a program that goes on generating code and freeing it.
//!
//! A function's id can be in any recorder or account, so it is never freed. Instead new functions share
//! rows once too many have outlived their code.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::Function;
use yrs_recorder::ledger::Functions;

/// How many functions may outlive their code before new ones with no file are folded. A large program
/// has a tenth as many, in its modules' bodies.
const MOST_FREED: usize = 60_000;
/// The same limit for functions with a file, which may be a temporary one.
const MOST_FREED_FOR_FILES: usize = 4 * MOST_FREED;
const MOST_NAMES: usize = 1_000;
const FILE: &str = "<generated>";

#[derive(Default)]
pub struct Folding {
    /// How many of the shared rows there are.
    names: AtomicUsize,
}

impl Folding {
    /// The shared function to record in place of `function`, if any. `count_live` gives the number of code
    /// objects.
    pub fn substitute(
        &self,
        function: &Function,
        known: &Functions,
        count_live: impl FnOnce() -> usize,
    ) -> Option<Function> {
        let count = Some(known.count()).filter(|&it| it > MOST_FREED && !known.has(function))?;
        // A module that is imported from a zip file has a path below that.
        let has_file = || Path::new(&*function.file.to_unicode()).ancestors().any(Path::is_file);
        match count.saturating_sub(count_live()) {
            _ if function.file.starts_with("<frozen ") => return None,
            ..MOST_FREED => return None,
            MOST_FREED..MOST_FREED_FOR_FILES if has_file() => return None,
            _ => {}
        }
        let by_name = Function { file: FILE.into(), line: 0, ..function.clone() };
        Some(match known.has(&by_name) || self.names.fetch_add(1, Relaxed) < MOST_NAMES {
            true => by_name,
            false => Function { file: FILE.into(), qualname: FILE.into(), ..Function::default() },
        })
    }
}
