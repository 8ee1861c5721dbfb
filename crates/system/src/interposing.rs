//! Stands in for a function of the C library throughout the process, as `LD_PRELOAD` would have.
//!
//! Objects that are loaded already have their import slots rebound. For all that is bound later, which
//! includes a new library's constructors and `dlsym`, the exporter's symbol table gets the new address.
//! Only data is changed. This library's own imports stay, and so lead to the real functions. That
//! needs them bound at load, as Rust's linker flags have it: a lazy one would bind to the wrapper.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;

use crate::imports::{self, Slot};

/// Returns `None` if some callers may still reach a real function.
///
/// # Safety
/// Each address must be that of a function that can stand in for the named one, and for its aliases.
/// No library may be loaded or unloaded meanwhile.
pub unsafe fn interpose(wrappers: &[(&CStr, usize)]) -> Option<()> {
    // SAFETY: the caller's promise.
    let slots = unsafe { imports::of_other_objects() };
    for &(name, wrapper) in wrappers {
        let real = imports::look_up(name)?;
        // A changed entry no longer covers the real function, so this finds each alias in turn.
        while let Some((symbol, object)) = imports::symbol_at(real) {
            // SAFETY: both are the loader's, for an object that stays loaded.
            let value = unsafe { value_of(symbol, object) }?;
            let moved = value.get().wrapping_add(wrapper).wrapping_sub(real);
            // SAFETY: the loader adds the object's base to the value, which then gives the wrapper.
            unsafe { imports::write(&[(value, moved)]) }.ok()?;
        }
        let bound = slots.iter().filter(|slot| slot.get() == real);
        // SAFETY: the caller's promise.
        unsafe { imports::write(&bound.map(|&slot| (slot, wrapper)).collect::<Vec<_>>()) }.ok()?;
        if imports::look_up(name)? != wrapper {
            return None;
        }
    }
    Some(())
}

/// The word of a symbol's entry that has its address. `None` unless the entry defines a function.
///
/// # Safety
/// The entry must be in the symbol table of the loaded object that has this header.
unsafe fn value_of(symbol: *mut libc::Elf64_Sym, object: *const libc::Elf64_Ehdr) -> Option<Slot> {
    const FUNCTION: u8 = 2;
    // SAFETY: the loader maps an object's program headers with its header, and entries are aligned.
    let (entry, word, segments) = unsafe {
        let first = object.byte_add((*object).e_phoff as usize).cast::<libc::Elf64_Phdr>();
        let segments = std::slice::from_raw_parts(first, (*object).e_phnum.into());
        (*symbol, AtomicUsize::from_ptr((&raw mut (*symbol).st_value).cast()), segments)
    };
    if entry.st_info & 0xf != FUNCTION || entry.st_shndx == 0 {
        return None;
    }
    let mut loaded = segments.iter().filter(|it| it.p_type == libc::PT_LOAD).peekable();
    let start = loaded.peek().map(|first| first.p_vaddr - first.p_offset)?;
    let address = start + (symbol.addr() - object.addr()) as u64;
    let segment = loaded.find(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&address))?;
    // Older linkers put the symbol table in the same segment as the code.
    let execution = if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
    let protection = (segment.p_flags & libc::PF_W == 0).then_some(libc::PROT_READ | execution);
    Some(Slot { word, protection })
}
