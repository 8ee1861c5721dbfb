//! Finds where a thread is by reading its frames, with no call into the interpreter that needs a
//! thread state. So it works while the thread is detached, and on code that no hook has seen.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use yrs_model::{Function, StackTrace, Text, interest};
use yrs_recorder::Activation;

use super::code_watch;
use super::layout::{RawCode, RawFrame, RawState, bytecode_offset, code_of, field, frames_of};
use super::line_table::line_at;
use super::objects::{imported, own_dictionary};
use super::state::attached_state;
use super::strings::strings;
use super::support::package_folder;

/// A deeper stack keeps its innermost frames.
const MOST_FRAMES: usize = 128;
/// The caches are emptied once any has this many entries.
const MOST_CACHED: usize = 4096;
/// How many instructions of one stack's focus are cached.
const MOST_OFFSETS: usize = 16;

/// The address of `__main__`'s globals.
static MAIN_GLOBALS: AtomicUsize = AtomicUsize::new(0);

/// Code with no file is the user's own only if it runs in that module.
pub fn note_main_module(py: Python<'_>) {
    let globals = imported(py, &strings().main).and_then(|main| own_dictionary(&main));
    MAIN_GLOBALS.store(globals.map_or(0, |it| it.as_ptr().addr()), Relaxed);
}

/// A frame that is on a [`FrozenStack`]. It keeps its code alive, and what is read of that never changes.
#[derive(Clone, Copy)]
struct FrozenFrame {
    raw: *mut RawFrame,
    code: *mut RawCode,
}

/// A `str`'s characters, each of this many bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Characters<Bytes>(pub usize, pub Bytes);

impl Characters<&[u8]> {
    pub fn to_text(self) -> Text {
        let mut bytes = Vec::with_capacity(self.1.len());
        for unit in self.1.chunks(self.0) {
            let point = match *unit {
                [a, b] => u16::from_ne_bytes([a, b]).into(),
                [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]),
                _ => unit[0].into(),
            };
            let surrogate = [0xed, 0x80 | (point >> 6) as u8 & 63, 0x80 | point as u8 & 63];
            match char::from_u32(point) {
                Some(it) => bytes.extend(it.encode_utf8(&mut [0; 4]).as_bytes()),
                None => bytes.extend(surrogate),
            }
        }
        Text::new(&bytes)
    }
}

impl FrozenFrame {
    /// The code's qualified name and file.
    fn names(&self) -> [Characters<&[u8]>; 2] {
        [field!(self.code, qualname), field!(self.code, file)].map(|string|
        // SAFETY: the field is a `str` that the code keeps alive. These calls only read its header.
        unsafe {
            let (width, data) = (ffi::PyUnicode_KIND(string) as usize, ffi::PyUnicode_DATA(string));
            let length = ffi::PyUnicode_GET_LENGTH(string) as usize;
            Characters(width, std::slice::from_raw_parts(data.cast(), length * width))
        })
    }

    fn first_line(self) -> u32 {
        field!(self.code, first_line).try_into().unwrap_or(0)
    }

    fn line(self) -> Option<u32> {
        let table = field!(self.code, line_table);
        // SAFETY: the field is a `bytes` that the code keeps alive.
        let table = unsafe {
            let length = ffi::Py_SIZE(table) as usize;
            std::slice::from_raw_parts(ffi::PyBytes_AS_STRING(table).cast(), length)
        };
        line_at(table, self.first_line(), self.offset()? / 2)
    }

    /// Of the current instruction, in bytes.
    fn offset(self) -> Option<usize> {
        field!(self.raw, instruction).addr().checked_sub(self.bytecode()?)
    }

    fn bytecode(self) -> Option<usize> {
        // Each thread runs a copy. Another may replace the list of them and free the old one at any
        // moment, so that is read in a way that cannot fault.
        #[cfg(all(can_rebind, Py_3_14, Py_GIL_DISABLED))]
        if let Ok(index @ 1..) = usize::try_from(field!(self.raw, bytecode_index)) {
            const WORD: usize = size_of::<usize>();
            // SAFETY: the list's address is the code's last field, and is only ever set atomically.
            let list =
                unsafe { &*self.code.byte_add(bytecode_offset() - WORD).cast::<AtomicUsize>() };
            let before = list.load(std::sync::atomic::Ordering::SeqCst);
            let copy = yrs_system::linux::memory::Memory::own().word(before + (1 + index) * WORD);
            return copy.filter(|_| list.load(std::sync::atomic::Ordering::SeqCst) == before);
        }
        Some(self.code.addr() + bytecode_offset())
    }
}

/// A thread's frames, which nothing changes or frees while this exists.
pub struct FrozenStack(*mut RawState);

impl FrozenStack {
    /// # Safety
    /// The address must be that of the calling thread's own state, or of one whose thread stands still.
    /// No other thread may clear that while the result exists.
    pub unsafe fn at(state: usize) -> Self {
        Self(state as _)
    }

    /// The address of the innermost frame, and the line that it is at.
    pub fn innermost_line(&self) -> Option<(usize, u32)> {
        let frame = self.frames().next()?;
        Some((frame.raw.addr(), frame.line()?))
    }

    /// The line that a frame is at, if it is on this stack.
    pub fn line_of(&self, at: Activation) -> Option<u32> {
        let raw = frames_of(self.0).find(|it| it.addr() == at.frame)?;
        FrozenFrame { raw, code: code_of(raw).filter(|it| it.addr() == at.code)? }.line()
    }

    /// Innermost first.
    fn frames(&self) -> impl Iterator<Item = FrozenFrame> {
        frames_of(self.0).filter_map(|raw| Some(FrozenFrame { raw, code: code_of(raw)? }))
    }
}

struct KnownCode {
    /// The entry is not removed when this code is freed, so its names tell it from later code at the same address.
    names: [Characters<Box<[u8]>>; 2],
    function: Arc<Function>,
    /// `None` for yappi_rs's own code.
    interest: Option<u8>,
}

impl KnownCode {
    fn of(frame: FrozenFrame, names: [Characters<&[u8]>; 2]) -> Self {
        let [qualname, file] = names.map(Characters::to_text);
        let is_main = file.starts_with("<")
            && field!(frame.raw, globals).addr() == MAIN_GLOBALS.load(Relaxed);
        let module = if is_main { "__main__" } else { "" }.into();
        let function =
            Function { file, line: frame.first_line(), qualname, module, ..Function::default() };
        let is_ours = function.file.as_bytes().starts_with(package_folder().as_bytes());
        Self {
            names: names.map(|Characters(width, bytes)| Characters(width, bytes.into())),
            interest: (!is_ours).then(|| interest(&function)),
            function: function.into(),
        }
    }

    fn is_of(&self, frame: FrozenFrame, names: [Characters<&[u8]>; 2]) -> bool {
        self.function.line == frame.first_line()
            && self.names.iter().zip(names).all(|(known, it)| Characters(known.0, &*known.1) == it)
    }
}

/// The traces of the stacks that have the same code in each frame.
struct KnownStack {
    /// The position of the frame whose line a trace has, from the innermost.
    focus: usize,
    by_offset: Vec<(Option<usize>, Arc<StackTrace>)>,
}

/// Interns stack traces, up to a limit.
#[derive(Default)]
pub struct StackTraceCache {
    codes: FxHashMap<usize, KnownCode>,
    /// Keyed by the addresses of a trace's functions, which the trace keeps alive, and then its line.
    stack_traces: FxHashMap<Vec<usize>, Arc<StackTrace>>,
    key: Vec<usize>,
    /// Keyed by the addresses of the frames' code, and so valid only while no code is freed.
    stacks: FxHashMap<Vec<usize>, KnownStack>,
    freed: Option<u64>,
    addresses: Vec<usize>,
}

impl StackTraceCache {
    fn code(&mut self, frame: FrozenFrame) -> &KnownCode {
        let names = frame.names();
        let known =
            self.codes.entry(frame.code.addr()).or_insert_with(|| KnownCode::of(frame, names));
        if !known.is_of(frame, names) {
            *known = KnownCode::of(frame, names);
        }
        known
    }

    pub fn find(&mut self, stack: &FrozenStack) -> Option<Arc<StackTrace>> {
        if self.codes.len().max(self.stack_traces.len()).max(self.stacks.len()) > MOST_CACHED {
            *self = Self::default();
        }
        let Some(freed) = code_watch::freed_so_far() else { return Some(self.intern(stack)?.1) };
        if self.freed.replace(freed) != Some(freed) {
            self.stacks = FxHashMap::default();
        }
        self.addresses.clear();
        self.addresses.extend(stack.frames().take(MOST_FRAMES + 1).map(|it| it.code.addr()));
        if let Some(known) = self.stacks.get(&self.addresses) {
            let offset = stack.frames().nth(known.focus)?.offset();
            if let Some((_, stack_trace)) = known.by_offset.iter().find(|it| it.0 == offset) {
                return Some(stack_trace.clone());
            }
        }
        let (focus, stack_trace) = self.intern(stack)?;
        let new = || KnownStack { focus, by_offset: Vec::new() };
        let by_offset =
            &mut self.stacks.entry(self.addresses.clone()).or_insert_with(new).by_offset;
        by_offset.truncate(MOST_OFFSETS - 1);
        by_offset.push((stack.frames().nth(focus)?.offset(), stack_trace.clone()));
        Some(stack_trace)
    }

    /// Also returns the position of the frame whose line the trace has.
    fn intern(&mut self, stack: &FrozenStack) -> Option<(usize, Arc<StackTrace>)> {
        self.key.clear();
        let mut focus: Option<(u8, usize, usize, FrozenFrame)> = None;
        for (position, frame) in stack.frames().take(MOST_FRAMES).enumerate() {
            let KnownCode { function, interest: Some(interest), .. } = self.code(frame) else {
                continue;
            };
            let (address, interest) = (Arc::as_ptr(function).addr(), *interest);
            if focus.is_none_or(|(highest, ..)| interest > highest) {
                focus = Some((interest, self.key.len(), position, frame));
            }
            self.key.push(address);
        }
        let (_, from_inside, position, frame) = focus?;
        let line = frame.line().unwrap_or(0);
        self.key.push(line as usize);
        if let Some(stack_trace) = self.stack_traces.get(&self.key) {
            return Some((position, stack_trace.clone()));
        }
        let shown = |frame| {
            let known = self.code(frame);
            known.interest.map(|_| known.function.clone())
        };
        let mut path: Vec<_> = stack.frames().take(MOST_FRAMES).filter_map(shown).collect();
        path.extend(stack.frames().nth(MOST_FRAMES).map(|_| Function::overflow("[folded]").into()));
        path.reverse();
        let focus = path.len() - 1 - from_inside;
        let stack_trace = Arc::new(StackTrace::new(path.into(), focus, line)?);
        Some((position, self.stack_traces.entry(self.key.clone()).or_insert(stack_trace).clone()))
    }
}

/// The line that a frame is at, if the calling thread is attached with the state at `state` and is running that frame.
pub fn own_line_of(state: usize, at: Activation) -> Option<u32> {
    // SAFETY: it only reads a value of this thread's, and gives null once Python has finalized.
    let is_own = state == unsafe { ffi::PyGILState_GetThisThreadState() }.addr();
    if !is_own || state == 0 || state != attached_state() {
        return None;
    }
    // SAFETY: the state is this thread's, and is attached, so nothing clears it.
    unsafe { FrozenStack::at(state) }.line_of(at)
}
