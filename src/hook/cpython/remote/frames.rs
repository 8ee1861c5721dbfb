//! Frames and their code.

use std::mem::offset_of;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use yrs_model::Text;
use yrs_system::linux::memory::{Memory, WORD};
use yrs_views::dump::{self, Addresses};

use super::objects::{HEAD, Object, named};
use crate::hook::cpython::layout::{OWNED_BY_INTERPRETER, RawCode, RawFrame, bytecode_offset};
use crate::hook::cpython::line_table::line_at;

/// Deeper than any real recursion. It stops a torn read that has turned the chain into a cycle.
const MOST_FRAMES: usize = 200_000;

/// What one read shows of a frame.
#[derive(Clone, Copy)]
pub struct Link {
    pub addresses: Addresses,
    previous: usize,
    globals: usize,
    instruction: usize,
    /// Without a GIL, which copy of the bytecode the frame runs.
    copy: usize,
    is_shim: bool,
}

pub struct Code {
    object: Object,
    pub qualname: Text,
    file: Text,
    module: Text,
    first_line: u32,
    line_table: Vec<u8>,
}

pub struct Frame {
    memory: Memory,
    pub link: Link,
    pub code: Rc<Code>,
}

/// An entry of a code object's table of exception handlers, in code units.
#[derive(Clone, Copy)]
struct Handler {
    start: usize,
    end: usize,
    target: usize,
    depth: usize,
    /// The handler of a `with` is given the instruction that raised, and the handler of a `try` is not.
    gets_instruction: bool,
}

/// Reads frames. It caches code objects by address, so must be used for one snapshot only.
pub struct Frames {
    memory: Memory,
    codes: FxHashMap<(usize, usize), Option<Rc<Code>>>,
    modules: FxHashMap<usize, Text>,
}

impl Frames {
    pub fn new(memory: Memory) -> Self {
        Self { memory, codes: FxHashMap::default(), modules: FxHashMap::default() }
    }

    fn link(&self, address: usize) -> Option<Link> {
        let bytes: [u8; offset_of!(RawFrame, first_local)] = self.memory.array(address)?;
        let word =
            |offset: usize| bytes[offset..].first_chunk().map(|&it| usize::from_ne_bytes(it));
        #[cfg(all(Py_3_14, Py_GIL_DISABLED))]
        let copy = word(offset_of!(RawFrame, bytecode_index))? as u32 as usize;
        #[cfg(not(all(Py_3_14, Py_GIL_DISABLED)))]
        let copy = 0;
        Some(Link {
            addresses: (address, word(offset_of!(RawFrame, code))? & !3),
            previous: word(offset_of!(RawFrame, previous))?,
            globals: word(offset_of!(RawFrame, globals))?,
            instruction: word(offset_of!(RawFrame, instruction))?,
            copy,
            is_shim: bytes[offset_of!(RawFrame, owner)] >= OWNED_BY_INTERPRETER,
        })
    }

    /// Outermost first. `None` if the chain changed while it was being read.
    pub(super) fn chain(&self, innermost: usize) -> Option<Vec<Link>> {
        let (mut chain, mut next) = (Vec::new(), innermost);
        while next != 0 {
            let link =
                self.link(next).filter(|it| chain.len() < MOST_FRAMES && it.previous != next)?;
            chain.push(link);
            next = link.previous;
        }
        Some(chain.into_iter().rev().filter(|it| !it.is_shim).collect())
    }

    pub(super) fn frame(&mut self, link: Link) -> Option<Frame> {
        let Self { memory, codes, modules } = self;
        let read = || {
            let object = Object::at(*memory, link.addresses.1).filter(|it| it.is_a("code"))?;
            let module = modules.entry(link.globals).or_insert_with(|| {
                let globals = Object::at(*memory, link.globals).map(Object::items);
                let name = named(&globals.unwrap_or_default(), "__name__");
                name.and_then(Object::text).unwrap_or_default()
            });
            Code::read(object, module.clone()).map(Rc::new)
        };
        let code = codes.entry((link.addresses.1, link.globals)).or_insert_with(read).clone()?;
        Some(Frame { memory: *memory, link, code })
    }

    pub(super) fn at(&mut self, address: usize) -> Option<Frame> {
        self.frame(self.link(address)?)
    }

    /// The line of a suspended frame, if the frame still has this code.
    pub fn line(&mut self, addresses: Addresses) -> Option<u32> {
        self.frame(self.link(addresses.0).filter(|it| it.addresses == addresses)?)?.line()
    }
}

impl Code {
    fn read(object: Object, module: Text) -> Option<Self> {
        Some(Self {
            object,
            qualname: object.field(offset_of!(RawCode, qualname))?.text()?,
            file: object.field(offset_of!(RawCode, file))?.text()?,
            module,
            first_line: object.int(offset_of!(RawCode, first_line))? as u32,
            line_table: object.field(offset_of!(RawCode, line_table))?.bytes()?,
        })
    }

    /// Whether this is the code of the shim frame round a specialized `__init__`.
    pub fn is_shim(&self) -> bool {
        self.file.as_bytes() == b"__init__" && self.qualname == self.file
    }

    pub fn is_in_module(&self, name: &str) -> bool {
        self.module.as_bytes() == name.as_bytes()
    }

    /// The names of the attributes and globals that the code uses.
    pub fn names(&self) -> Option<Vec<Text>> {
        self.object.field(offset_of!(RawCode, names))?.texts()
    }

    fn handlers(&self) -> Option<Vec<Handler>> {
        // Six bits to a byte, the highest first.
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, it| sum << 6 | usize::from(it & 63));
        let table = self.object.field(offset_of!(RawCode, exception_table))?.bytes()?;
        let numbers = table.split_inclusive(|byte| byte & 64 == 0).take_while(|it| it.len() <= 5);
        let numbers: Vec<_> = numbers.map(number).collect();
        let handler = |&[start, length, target, depth]: &[usize; 4]| Handler {
            start,
            end: start + length,
            target,
            depth: depth >> 1,
            gets_instruction: depth & 1 == 1,
        };
        Some(numbers.as_chunks().0.iter().map(handler).collect())
    }
}

impl Frame {
    /// The offset of the current instruction, in code units.
    fn offset(&self) -> Option<usize> {
        let (object, bytecode_at) = (self.code.object, bytecode_offset());
        let start = match self.link.copy {
            0 => object.address.checked_add(bytecode_at)?,
            copy => object.field(bytecode_at.checked_sub(WORD)?)?.word((1 + copy) * WORD)?,
        };
        Some(self.link.instruction.saturating_sub(start) / 2)
    }

    fn line_at(&self, offset: usize) -> Option<u32> {
        line_at(&self.code.line_table, self.code.first_line, offset).filter(|&line| line > 0)
    }

    fn line(&self) -> Option<u32> {
        self.line_at(self.offset()?)
    }

    pub fn described(&self) -> dump::Frame {
        let Code { qualname, file, module, .. } = &*self.code;
        let (qualname, file, module) = (qualname.clone(), file.clone(), module.clone());
        dump::Frame { qualname, file, module, line: self.line() }
    }

    fn slots(&self, first: usize, count: usize) -> Vec<Option<Object>> {
        let start = self.link.addresses.0 + offset_of!(RawFrame, first_local) + first * WORD;
        let words = self.memory.words(start, count).unwrap_or_default();
        words.into_iter().map(|word| Object::at(self.memory, word)).collect()
    }

    pub fn first_argument(&self) -> Option<Object> {
        self.slots(0, 1).pop()?.map(out_of_cell)
    }

    pub fn variables(&self) -> Option<Vec<(Text, Object)>> {
        let names = self.code.object.field(offset_of!(RawCode, variable_names))?.texts()?;
        let values = self.slots(0, names.len());
        let pairs = names.into_iter().zip(values);
        Some(pairs.filter_map(|(name, value)| Some((name, out_of_cell(value?)))).collect())
    }

    pub fn globals(&self) -> Vec<(Object, Object)> {
        Object::at(self.memory, self.link.globals).map(Object::items).unwrap_or_default()
    }

    /// The frame's whole operand stack, including stale values above the top.
    pub fn operands(&self) -> Option<Vec<Option<Object>>> {
        self.first_operands(self.code.object.int(offset_of!(RawCode, stack_size))?)
    }

    fn first_operands(&self, count: usize) -> Option<Vec<Option<Object>>> {
        Some(self.slots(self.code.object.int(offset_of!(RawCode, variable_count))?, count))
    }

    /// The operands that are surely live: those that the enclosing `with` and `for` statements keep.
    pub fn kept_operands(&self) -> Option<Vec<Option<Object>>> {
        let (offset, handlers) = (self.offset()?, self.code.handlers()?);
        self.first_operands(handlers.iter().find(|it| (it.start..it.end).contains(&offset))?.depth)
    }

    /// For a frame that is suspended in an `await`, the operands that may be what it awaits. That is the top one, except
    /// that 3.15 keeps another above it.
    pub fn awaited_candidates(&self) -> Vec<Object> {
        let frame = Object::at(self.memory, self.link.addresses.0);
        #[cfg(Py_3_14)]
        let end = frame.and_then(|it| it.word(offset_of!(RawFrame, stack_pointer)));
        #[cfg(not(Py_3_14))]
        let end = frame.and_then(|it| {
            let height = it.int(offset_of!(RawFrame, stack_top))?;
            Some(it.address + offset_of!(RawFrame, first_local) + height * WORD)
        });
        let operand = |depth: usize| {
            Object::at(self.memory, self.memory.word(end?.wrapping_sub(depth * WORD))?)
        };
        (1..=if cfg!(Py_3_15) { 2 } else { 1 }).filter_map(operand).collect()
    }

    /// The line of the `with` statement that keeps `depth` operands.
    pub fn line_of_with(&self, depth: usize) -> Option<u32> {
        let (offset, handlers) = (self.offset()?, self.code.handlers()?);
        let is_it = |it: &&Handler| it.depth == depth && it.gets_instruction && it.start <= offset;
        self.line_at(handlers.iter().rfind(is_it)?.target)
    }
}

/// As [`Code::names`].
pub fn names_in_function(function: Object) -> Option<Vec<Text>> {
    let code = function.field(offset_of!(pyo3::ffi::PyFunctionObject, func_code))?;
    code.field(offset_of!(RawCode, names))?.texts()
}

fn out_of_cell(value: Object) -> Object {
    value.field(HEAD).filter(|_| value.is_a("cell")).unwrap_or(value)
}
