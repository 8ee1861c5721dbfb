//! Declares the functions of the interpreter that PyO3 lacks.

/// Windows must be told which library has them. Naming it here, as PyO3 does, lets a build do without that library.
macro_rules! interpreter_functions {
    ([$($dll:literal),*] $($items:tt)*) => {
        $(#[cfg_attr(all(windows, python_dll = $dll), link(name = $dll, kind = "raw-dylib"))])*
        unsafe extern "C" {
            $($items)*
        }
    };
    ($($items:tt)*) => {
        $crate::hook::cpython::linking::interpreter_functions! {
            ["python311", "python312", "python313", "python314", "python314t", "python315", "python315t"]
            $($items)*
        }
    };
}

pub(crate) use interpreter_functions;
