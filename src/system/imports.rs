//! The slots through which a loaded object calls the functions that it imports.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use plt_rs::{DynamicLibrary, LoadedLibrary};

/// `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

#[derive(Clone, Copy)]
pub struct Slot {
    word: &'static AtomicUsize,
    /// The loader made its page read-only once it had filled it.
    is_protected: bool,
}

impl Slot {
    pub fn get(self) -> usize {
        self.word.load(SeqCst)
    }

    fn protected_page(self) -> Option<usize> {
        self.is_protected.then(|| page_of(self.word.as_ptr().addr()))
    }
}

pub struct Imports {
    /// For each name that was asked for.
    pub slots: Vec<Vec<Slot>>,
    /// A slot that points in here has yet to be bound.
    pub own_addresses: Range<usize>,
}

fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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

/// # Safety
/// The object that has the address `inside` must never be unloaded.
pub unsafe fn find(inside: usize, names: &[&CStr]) -> Option<Imports> {
    let mut loaded = plt_rs::collect_modules().into_iter();
    let library = loaded.find(|it| span(it, libc::PT_LOAD).contains(&inside))?;
    let (own_addresses, protected) =
        (span(&library, libc::PT_LOAD), span(&library, libc::PT_GNU_RELRO));
    let library = DynamicLibrary::initialize(library).ok()?;
    let mut slots = vec![Vec::new(); names.len()];
    let tables = library.addend_relocs().into_iter().chain(library.plt_rela());
    for entry in
        tables.flat_map(|it| it.entries()).filter(|it| SLOT_KINDS.contains(&it.symbol_type()))
    {
        let name = library
            .symbols()?
            .resolve_name(entry.symbol_index() as usize, library.string_table())?;
        if let Some(at) = names.iter().position(|wanted| wanted.to_bytes() == name.as_bytes()) {
            let address = library.base_addr() + entry.r_offset as usize;
            let is_protected =
                (page_of(protected.start)..page_of(protected.end)).contains(&address);
            // SAFETY: a slot is an aligned word of the object, which stays loaded.
            let word = unsafe { &*(address as *const AtomicUsize) };
            slots[at].push(Slot { word, is_protected });
        }
    }
    Some(Imports { slots, own_addresses })
}

/// Changes all of them or none.
///
/// # Safety
/// Each value must be the address of a function that can stand in for the slot's.
pub unsafe fn write(changes: &[(Slot, usize)]) -> io::Result<()> {
    let mut pages: Vec<_> = changes.iter().filter_map(|(slot, _)| slot.protected_page()).collect();
    pages.sort_unstable();
    pages.dedup();
    let protect = |page: &usize, how| {
        // SAFETY: the page holds only data, and stays readable.
        let status = unsafe { libc::mprotect(*page as _, page_size(), libc::PROT_READ | how) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    let opened = pages.iter().try_for_each(|page| protect(page, libc::PROT_WRITE));
    if opened.is_ok() {
        changes.iter().for_each(|(slot, value)| slot.word.store(*value, SeqCst));
    }
    pages.iter().for_each(|page| drop(protect(page, 0)));
    opened
}

/// What a lazy slot for this name would be bound to.
pub fn look_up(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr()).filter(|&it| it != 0)
}

/// The addresses of an exported variable.
pub fn extent_of(name: &CStr) -> Option<Range<usize>> {
    const SYMBOL_ENTRY: libc::c_int = 1;
    let (start, mut entry) = (look_up(name)?, std::ptr::null_mut());
    // SAFETY: a zeroed record is valid, and the entry that is asked for is null or the loader's own.
    let size = unsafe {
        libc::dladdr1(start as _, &mut std::mem::zeroed(), &mut entry, SYMBOL_ENTRY);
        entry.cast::<libc::Elf64_Sym>().as_ref()?.st_size
    };
    (size > 0).then(|| start..start + size as usize)
}
