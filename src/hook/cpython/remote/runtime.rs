//! Finds a process's interpreter.

use std::ops::Range;
use std::path::PathBuf;
use std::{fmt, io};

use yrs_system::linux::exports::Exports;
use yrs_system::linux::memory::Memory;
use yrs_system::linux::process::{Mapping, Process};

use crate::hook::cpython::gil::RUNTIME;

/// Interpreters of one build have the same layouts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Build {
    minor: u8,
    is_free_threaded: bool,
}

impl Build {
    pub const OURS: Self = Self {
        minor: 11
            + cfg!(Py_3_12) as u8
            + cfg!(Py_3_13) as u8
            + cfg!(Py_3_14) as u8
            + cfg!(Py_3_15) as u8,
        is_free_threaded: cfg!(Py_GIL_DISABLED),
    };
}

impl fmt::Display for Build {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_free_threaded { "t" } else { "" };
        match self.minor {
            0 => write!(out, "a Python before 3.11"),
            minor => write!(out, "Python 3.{minor}{suffix}"),
        }
    }
}

pub struct Runtime {
    pub memory: Memory,
    pub build: Build,
    /// The file that has the interpreter's code.
    pub file: PathBuf,
    /// The extent of `_PyRuntime`, in which the main interpreter and its GIL lie.
    pub addresses: Range<usize>,
}

impl Runtime {
    /// `None` if the process has no Python in it.
    pub fn of(process: &Process) -> io::Result<Option<Self>> {
        let (mappings, executable) = (process.mappings()?, process.executable()?);
        let may_be_it = |it: &&Mapping| {
            it.offset == 0 && (it.path == executable || it.file_name().starts_with("libpython"))
        };
        // An executable that refers to a library's variable has the copy that is used.
        let found = mappings.iter().filter(may_be_it).map(|it| Self::in_object(process, it));
        found.filter_map(Result::transpose).next().transpose()
    }

    /// This process's runtime. Takes none of the loader's locks, which a hung thread may hold.
    pub fn own() -> Option<Self> {
        let (memory, addresses) = (Memory::own(), RUNTIME.get()?.clone());
        Some(Self { memory, build: Build::OURS, file: PathBuf::new(), addresses })
    }

    fn in_object(process: &Process, mapping: &Mapping) -> io::Result<Option<Self>> {
        let Some(exports) = Exports::of(process.memory, mapping)? else { return Ok(None) };
        let (memory, find) = (process.memory, |name| exports.find(name));
        let Some(addresses) = find("_PyRuntime") else { return Ok(None) };
        let mut version = [0; 4];
        find("Py_Version").map_or(Ok(()), |it| memory.read(it.start, &mut version))?;
        let minor = (u32::from_ne_bytes(version) >> 16) as u8;
        let build = Build { minor, is_free_threaded: find("_Py_DecRefShared").is_some() };
        Ok(Some(Self { memory, build, file: mapping.path.clone(), addresses }))
    }
}
