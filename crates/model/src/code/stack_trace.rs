//! Where a thread was at one moment.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::Function;

/// The functions are read from the frames themselves, so it needs no function table and no hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackTrace {
    hash: u64,
    path: Box<[Arc<Function>]>,
    focus: usize,
    line: u32,
    is_users: bool,
}

impl StackTrace {
    /// `line` is in the function at `focus`, or zero if it is not known.
    pub fn new(path: Box<[Arc<Function>]>, focus: usize, line: u32) -> Option<Self> {
        let hash = FxBuildHasher.hash_one((&path, focus, line));
        let is_users = !path.get(focus)?.is_library();
        Some(Self { hash, path, focus, line, is_users })
    }

    /// Outermost first.
    pub fn path(&self) -> &[Arc<Function>] {
        &self.path
    }

    /// The position of [`Self::function`] in the path.
    pub fn focus(&self) -> usize {
        self.focus
    }

    /// The frame that reports name: the innermost with the highest [`interest`].
    pub fn function(&self) -> &Function {
        &self.path[self.focus]
    }

    pub fn line(&self) -> Option<u32> {
        Some(self.line).filter(|&line| line != 0)
    }

    pub fn is_users(&self) -> bool {
        self.is_users
    }

    pub fn without_path(&self) -> Self {
        let path = [Function::overflow("[folded]").into(), self.path[self.focus].clone()];
        Self::new(path.into(), 1, self.line).unwrap_or_else(|| self.clone())
    }
}

/// How much a function says about why a thread was there: the user's own say most, and those of
/// `threading` least.
pub fn interest(function: &Function) -> u8 {
    match function.is_library() {
        false => 2,
        true => u8::from(function.file.file_name().as_bytes() != b"threading.py"),
    }
}

impl Hash for StackTrace {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ord for StackTrace {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let [ours, theirs] = [self, other].map(|it| it.path.iter().map(|it| it.identity()));
        ours.cmp(theirs).then((self.focus, self.line).cmp(&(other.focus, other.line)))
    }
}

impl PartialOrd for StackTrace {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
