//! Strings, tuples, dictionaries and instances.

use std::mem::offset_of;

use pyo3::ffi;
use yrs_model::Text;
use yrs_system::linux::memory::{Memory, WORD};

use crate::hook::cpython::stack_traces::Characters;

pub const HEAD: usize = size_of::<ffi::PyObject>();

/// The address of an object, which may have been freed since.
#[derive(Clone, Copy)]
pub struct Object {
    memory: Memory,
    pub address: usize,
}

impl Object {
    /// From 3.14 a frame's references are tagged in their low bits.
    pub fn at(memory: Memory, reference: usize) -> Option<Self> {
        (4096..1 << 56).contains(&reference).then_some(Self { memory, address: reference & !3 })
    }

    pub fn word(self, offset: usize) -> Option<usize> {
        self.memory.word(self.address.wrapping_add(offset))
    }

    pub fn int(self, offset: usize) -> Option<usize> {
        i32::from_ne_bytes(self.memory.array(self.address + offset)?).try_into().ok()
    }

    pub fn field(self, offset: usize) -> Option<Self> {
        Self::at(self.memory, self.word(offset)?)
    }

    pub fn class(self) -> Option<Self> {
        self.field(offset_of!(ffi::PyObject, ob_type))
    }

    /// Whether the field at `offset` points to a C string equal to `text`.
    pub fn has_c_string(self, offset: usize, text: &str) -> bool {
        let found = self.word(offset).and_then(|at| self.memory.bytes(at, text.len() + 1));
        found.is_some_and(|it| it.strip_suffix(&[0]) == Some(text.as_bytes()))
    }

    /// Whether the object's class, or one of its three nearest bases, has this `tp_name`.
    pub fn is_a(self, name: &str) -> bool {
        let base = |class: &Self| class.field(offset_of!(ffi::PyTypeObject, tp_base));
        let mut classes = std::iter::successors(self.class(), base).take(4);
        classes.any(|class| class.has_c_string(offset_of!(ffi::PyTypeObject, tp_name), name))
    }

    fn has_class_flag(self, flag: std::ffi::c_ulong) -> bool {
        let flags = self.class().and_then(|it| it.word(offset_of!(ffi::PyTypeObject, tp_flags)));
        flags.is_some_and(|flags| flags & flag as usize != 0)
    }

    pub fn text(self) -> Option<Text> {
        // Without a GIL the first byte of the state is another field's.
        const KIND_AT: usize = if cfg!(Py_GIL_DISABLED) { 8 } else { 2 };
        if !self.has_class_flag(ffi::Py_TPFLAGS_UNICODE_SUBCLASS) {
            return None;
        }
        let (length, state) = (self.word(HEAD)?, self.word(HEAD + 2 * WORD)? >> KIND_AT);
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        let start = match (is_compact, is_ascii) {
            (true, true) => self.address + size_of::<ffi::PyASCIIObject>(),
            (true, false) => self.address + size_of::<ffi::PyCompactUnicodeObject>(),
            _ => self.word(size_of::<ffi::PyCompactUnicodeObject>())?,
        };
        let bytes = self.memory.bytes(start, length.checked_mul(width)?)?;
        [1, 2, 4].contains(&width).then(|| Characters(width, &bytes[..]).to_text())
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        self.memory.bytes(self.address + HEAD + 2 * WORD, self.word(HEAD)?)
    }

    /// The items of a tuple of strings.
    pub fn texts(self) -> Option<Vec<Text>> {
        let first = self.address + offset_of!(ffi::PyTupleObject, ob_item);
        let items = self.memory.words(first, self.word(HEAD)?)?;
        items.into_iter().map(|it| Self::at(self.memory, it)?.text()).collect()
    }

    /// The value of an `int` that is not negative.
    pub fn number(self) -> Option<u64> {
        if !self.has_class_flag(ffi::Py_TPFLAGS_LONG_SUBCLASS) {
            return None;
        }
        let count = self.word(HEAD)? >> if cfg!(Py_3_12) { 3 } else { 0 };
        let digit = |at| self.int(HEAD + WORD + 4 * at).map(|it| (it as u64) << (30 * at));
        if count > 3 { None } else { (0..count).try_fold(0, |sum, at| Some(sum | digit(at)?)) }
    }

    /// A dictionary's keys and values.
    pub fn items(self) -> Vec<(Self, Self)> {
        let is_dictionary = self.has_class_flag(ffi::Py_TPFLAGS_DICT_SUBCLASS);
        let keys = self.field(HEAD + 2 * WORD).filter(|_| is_dictionary);
        keys.and_then(|keys| keys.entries(self.field(HEAD + 3 * WORD))).unwrap_or_default()
    }

    /// The entries of a `PyDictKeysObject`. A split table keeps its `values` apart.
    fn entries(self, values: Option<Self>) -> Option<Vec<(Self, Self)>> {
        const HEADER: usize = 4 * WORD;
        const FIRST_VALUE: usize = if cfg!(Py_3_13) { WORD } else { 0 };
        let [_, log_index_bytes, kind] = self.memory.array(self.address + WORD)?;
        let (count, width) = (self.word(3 * WORD)?, if kind == 0 { 3 } else { 2 });
        let first = self.address + HEADER + 1_u32.checked_shl(log_index_bytes.into())? as usize;
        let entries = self.memory.words(first, count.checked_mul(width)?)?;
        let entry = |(at, entry): (usize, &[usize])| {
            let value = match values {
                // An instance's values may end before the keys that its class has since gained.
                Some(values) if cfg!(Py_3_13) && at >= values.word(0)? & 255 => None,
                Some(values) => values.field(FIRST_VALUE + at * WORD),
                None => Self::at(self.memory, entry[width - 1]),
            };
            Self::at(self.memory, entry[width - 2]).zip(value)
        };
        Some(entries.chunks(width).enumerate().filter_map(entry).collect())
    }

    /// The attributes of an instance of a class that is written in Python.
    pub fn attributes(self) -> Vec<(Self, Self)> {
        const HAS_INLINE_VALUES: std::ffi::c_ulong = 1 << 2;
        const HAS_MANAGED_DICTIONARY: std::ffi::c_ulong = 1 << 4;
        const DICTIONARY_AT: usize = if cfg!(Py_GIL_DISABLED) { 1 } else { 3 };
        let read = || {
            let class = self.class().filter(|_| self.has_class_flag(HAS_MANAGED_DICTIONARY))?;
            let slot = self.word((DICTIONARY_AT * WORD).wrapping_neg())?;
            let values = match slot {
                0 if cfg!(Py_3_13) && self.has_class_flag(HAS_INLINE_VALUES) => {
                    let size = class.word(offset_of!(ffi::PyTypeObject, tp_basicsize))?;
                    self.address.wrapping_add(if cfg!(Py_3_14) { size } else { HEAD })
                }
                0 if cfg!(not(Py_3_12)) => self.field((4 * WORD).wrapping_neg())?.address,
                _ if slot & 1 == 1 => slot.wrapping_add(1),
                _ => return Some(Self::at(self.memory, slot)?.items()),
            };
            let keys = class.field(offset_of!(ffi::PyHeapTypeObject, ht_cached_keys))?;
            keys.entries(Some(Self::at(self.memory, values)?))
        };
        read().unwrap_or_default()
    }

    pub fn attribute(self, name: &str) -> Option<Self> {
        named(&self.attributes(), name)
    }
}

pub fn named(entries: &[(Object, Object)], name: &str) -> Option<Object> {
    let is_it = |key: Object| key.word(HEAD) == Some(name.len()) && key.text() == Some(name.into());
    entries.iter().find(|(key, _)| is_it(*key)).map(|(_, value)| *value)
}

/// The method and path in the WSGI environ or ASGI scope at this address.
pub fn request_line(memory: Memory, address: usize) -> Option<Text> {
    let items = Object::at(memory, address)?.items();
    let get = |names: [&str; 2]| names.iter().find_map(|name| named(&items, name)?.text());
    let method = get(["method", "REQUEST_METHOD"]).unwrap_or("WEBSOCKET".into());
    Some(Text::join(&[method.as_bytes(), b" ", get(["path", "PATH_INFO"])?.as_bytes()]))
}
