//! The slots through which a loaded library calls the functions that it imports: its import address table.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGE_DIRECTORY_ENTRY_IMPORT, IMAGE_NT_HEADERS64, IMAGE_OPTIONAL_HEADER64,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleHandleA, GetModuleHandleExA, GetProcAddress,
};
use windows_sys::Win32::System::Memory::{PAGE_READWRITE, VirtualProtect};
use windows_sys::Win32::System::SystemServices::{
    IMAGE_DOS_HEADER, IMAGE_IMPORT_BY_NAME, IMAGE_IMPORT_DESCRIPTOR, IMAGE_ORDINAL_FLAG64,
};

/// A word that the loader has filled in.
#[derive(Clone, Copy)]
pub struct Slot(&'static AtomicUsize);

impl Slot {
    pub fn get(self) -> usize {
        self.0.load(SeqCst)
    }
}

pub struct Imports {
    /// The slots for each name that was asked for.
    pub slots: Vec<Vec<Slot>>,
    pub own_addresses: Range<usize>,
}

/// A library that stays loaded, by the address of its headers.
#[derive(Clone, Copy)]
pub struct Library(*mut u8);

impl Library {
    /// The one that has this address. It is never unloaded from now on.
    pub fn containing(address: usize) -> Option<Self> {
        let mut base = std::ptr::null_mut();
        // SAFETY: with this flag the address is only looked up, and `base` is a valid place for the answer.
        unsafe {
            GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address as _, &mut base)
        };
        (!base.is_null() && cfg!(target_pointer_width = "64")).then_some(Self(base.cast()))
    }

    pub fn export(self, name: &CStr) -> Option<usize> {
        // SAFETY: the library is loaded, and the name is a C string.
        unsafe { GetProcAddress(self.0.cast(), name.as_ptr().cast()) }.map(|it| it as usize)
    }

    pub fn addresses(self) -> Range<usize> {
        self.0.addr()..self.0.addr() + self.header().SizeOfImage as usize
    }

    fn at<T>(self, offset: u32) -> *mut T {
        self.0.wrapping_add(offset as usize).cast()
    }

    fn header(self) -> IMAGE_OPTIONAL_HEADER64 {
        // SAFETY: the loader has checked both headers, and keeps them mapped.
        unsafe {
            let offset = self.at::<IMAGE_DOS_HEADER>(0).read_unaligned().e_lfanew;
            self.at::<IMAGE_NT_HEADERS64>(offset as u32).read_unaligned().OptionalHeader
        }
    }

    /// Calls `visit` for each function that is imported by its name.
    fn for_each_import(self, mut visit: impl FnMut(&CStr, Slot)) {
        let directory = self.header().DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT as usize];
        let descriptors = self.at::<IMAGE_IMPORT_DESCRIPTOR>(directory.VirtualAddress);
        let count = directory.Size as usize / size_of::<IMAGE_IMPORT_DESCRIPTOR>();
        // SAFETY: these are the tables that the loader has walked in the same way. Each ends with a zeroed entry, and
        // each slot is an aligned word of a library that stays loaded.
        unsafe {
            let descriptors = (0..count).map(|at| descriptors.add(at).read_unaligned());
            for descriptor in descriptors.take_while(|it| it.Anonymous.OriginalFirstThunk != 0) {
                let names = self.at::<u64>(descriptor.Anonymous.OriginalFirstThunk);
                let names = (0..).map(|at| (at, names.add(at).read_unaligned()));
                let names = names.take_while(|it| it.1 != 0);
                for (at, entry) in names.filter(|it| it.1 & IMAGE_ORDINAL_FLAG64 == 0) {
                    let name = &raw const (*self.at::<IMAGE_IMPORT_BY_NAME>(entry as u32)).Name;
                    let word = self.at::<usize>(descriptor.FirstThunk).add(at);
                    visit(CStr::from_ptr(name.cast()), Slot(AtomicUsize::from_ptr(word)));
                }
            }
        }
    }
}

/// # Safety
/// Any call is sound. The function is `unsafe` only so that it has the signature of Linux's.
pub unsafe fn find(inside: usize, names: &[&CStr]) -> Option<Imports> {
    let (library, mut slots) = (Library::containing(inside)?, vec![Vec::new(); names.len()]);
    library.for_each_import(|name, slot| {
        if let Some(at) = names.iter().position(|&wanted| wanted == name) {
            slots[at].push(slot);
        }
    });
    Some(Imports { slots, own_addresses: library.addresses() })
}

/// Writes all of the slots or none.
///
/// # Safety
/// Each value must be the address of a function that can stand in for the slot's. The slots must be of one library.
pub unsafe fn write(changes: &[(Slot, usize)]) -> io::Result<()> {
    let addresses = changes.iter().map(|(slot, _)| slot.0.as_ptr().addr());
    let Some((first, last)) = addresses.clone().min().zip(addresses.max()) else { return Ok(()) };
    let protect = |protection| {
        let (mut before, length) = (0, last - first + size_of::<usize>());
        // SAFETY: the table lies in one section of data, which stays readable.
        let done = unsafe { VirtualProtect(first as _, length, protection, &mut before) };
        if done != 0 { Ok(before) } else { Err(io::Error::last_os_error()) }
    };
    let before = protect(PAGE_READWRITE)?;
    for (slot, value) in changes {
        slot.0.store(*value, SeqCst);
    }
    let _ = protect(before);
    Ok(())
}

/// The system's own function of this name.
pub fn look_up(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    let system = unsafe { GetModuleHandleA(c"kernel32.dll".as_ptr().cast()) };
    Library::containing(system.addr())?.export(name)
}
