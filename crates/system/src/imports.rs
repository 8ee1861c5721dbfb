//! The slots through which a loaded object calls the functions that it imports.
//!
//! plt-rs finds them. Its own patching is not used, because that leaves a lazily bound table read-only.

use std::ffi::{CStr, c_int};
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use plt_rs::{DynamicLibrary, LoadedLibrary};
use rustix::param::page_size;

/// `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// A word that the loader has filled in, or that it reads.
#[derive(Clone, Copy)]
pub struct Slot {
    pub(super) word: &'static AtomicUsize,
    /// The `PROT_` flags of its page, unless that is writable.
    pub(super) protection: Option<c_int>,
}

impl Slot {
    pub fn get(self) -> usize {
        self.word.load(SeqCst)
    }

    fn protected_page(self) -> Option<(usize, c_int)> {
        Some((page_of(self.word.as_ptr().addr()), self.protection?))
    }
}

pub struct Imports {
    /// The slots for each name that was asked for.
    pub slots: Vec<Vec<Slot>>,
    /// A slot that points in here has yet to be bound.
    pub own_addresses: Range<usize>,
}

fn page_of(address: usize) -> usize {
    address - address % page_size()
}

fn span(library: &LoadedLibrary<'_>, kind: u32) -> Range<usize> {
    let headers = || library.program_headers().filter(|header| header.header_type() == kind);
    let start = headers().map(|it| it.virtual_addr()).min().unwrap_or(0);
    let end = headers().map(|it| it.virtual_addr() + it.memory_size()).max().unwrap_or(0);
    library.addr() + start..library.addr() + end
}

/// Each slot of an object, with the index of its symbol.
///
/// # Safety
/// The object must stay loaded for as long as the slots are used.
unsafe fn slots_of(library: &DynamicLibrary<'_>) -> impl Iterator<Item = (usize, Slot)> {
    // The loader makes these pages read-only once it has filled them.
    let protected = span(library.library(), libc::PT_GNU_RELRO);
    let protected = page_of(protected.start)..page_of(protected.end);
    let tables = library.addend_relocs().into_iter().chain(library.plt_rela());
    let entries = tables.flat_map(|it| it.entries());
    entries.filter(|it| SLOT_KINDS.contains(&it.symbol_type())).map(move |entry| {
        let address = library.base_addr() + entry.r_offset as usize;
        // SAFETY: a slot is an aligned word of the object, which stays loaded.
        let word = unsafe { &*(address as *const AtomicUsize) };
        let protection = protected.contains(&address).then_some(libc::PROT_READ);
        (entry.symbol_index() as usize, Slot { word, protection })
    })
}

/// # Safety
/// The object that has the address `inside` must never be unloaded.
pub unsafe fn find(inside: usize, names: &[&CStr]) -> Option<Imports> {
    let mut loaded = plt_rs::collect_modules().into_iter();
    let library = loaded.find(|it| span(it, libc::PT_LOAD).contains(&inside))?;
    let own_addresses = span(&library, libc::PT_LOAD);
    let library = DynamicLibrary::initialize(library).ok()?;
    let mut slots = vec![Vec::new(); names.len()];
    // SAFETY: the caller's promise.
    for (symbol, slot) in unsafe { slots_of(&library) } {
        let name = library.symbols()?.resolve_name(symbol, library.string_table())?;
        if let Some(at) = names.iter().position(|wanted| wanted.to_bytes() == name.as_bytes()) {
            slots[at].push(slot);
        }
    }
    Some(Imports { slots, own_addresses })
}

/// The slots of every loaded object but this library.
///
/// # Safety
/// No object may be unloaded for as long as the slots are used.
pub(super) unsafe fn of_other_objects() -> Vec<Slot> {
    let ours = (page_of as fn(usize) -> usize) as usize;
    let loaded = plt_rs::collect_modules().into_iter();
    let others = loaded.filter(|it| !span(it, libc::PT_LOAD).contains(&ours));
    let mut slots = Vec::new();
    for library in others.filter_map(|it| DynamicLibrary::initialize(it).ok()) {
        // SAFETY: the caller's promise.
        slots.extend(unsafe { slots_of(&library) }.map(|(_, slot)| slot));
    }
    slots
}

/// Writes all of the slots or none.
///
/// # Safety
/// Each value must be the address of a function that can stand in for the slot's.
pub unsafe fn write(changes: &[(Slot, usize)]) -> io::Result<()> {
    let mut pages: Vec<_> = changes.iter().filter_map(|(slot, _)| slot.protected_page()).collect();
    pages.sort_unstable();
    pages.dedup();
    let protect = |&(page, protection): &(usize, c_int), more: c_int| {
        // SAFETY: the page keeps every permission that it had. A sandbox may wrap libc's function to refuse.
        let status = unsafe { libc::mprotect(page as _, page_size(), protection | more) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    let opened = pages.iter().try_for_each(|page| protect(page, libc::PROT_WRITE));
    if opened.is_ok() {
        for (slot, value) in changes {
            slot.word.store(*value, SeqCst);
        }
    }
    for page in &pages {
        let _ = protect(page, 0);
    }
    opened
}

/// What a lazy slot for this name would be bound to.
pub fn look_up(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr()).filter(|&it| it != 0)
}

/// An exported symbol that covers the address, and the header of the object that exports it.
pub(super) fn symbol_at(address: usize) -> Option<(*mut libc::Elf64_Sym, *const libc::Elf64_Ehdr)> {
    const SYMBOL_ENTRY: c_int = 1;
    let mut entry = std::ptr::null_mut();
    // SAFETY: a zeroed record is valid, and both places for the answer outlive the call.
    let object = unsafe {
        let mut object: libc::Dl_info = std::mem::zeroed();
        libc::dladdr1(address as _, &mut object, &mut entry, SYMBOL_ENTRY);
        object
    };
    (!entry.is_null()).then(|| (entry.cast(), object.dli_fbase.cast_const().cast()))
}

/// The addresses of an exported variable.
pub fn extent_of(name: &CStr) -> Option<Range<usize>> {
    let start = look_up(name)?;
    // SAFETY: the entry is the loader's own.
    let size = unsafe { (*symbol_at(start)?.0).st_size };
    (size > 0).then(|| start..start + size as usize)
}
