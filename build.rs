#[path = "crates/system/build.rs"]
mod platform;

fn main() {
    platform::main();
    // Defines Py_3_12, Py_GIL_DISABLED and the like for the interpreter being built against.
    pyo3_build_config::use_pyo3_cfgs();

    // See `src/hook/cpython/linking.rs`.
    println!("cargo::rustc-check-cfg=cfg(python_dll, values(any()))");
    if let Some(name) = pyo3_build_config::get().lib_name() {
        println!("cargo::rustc-cfg=python_dll=\"{name}\"");
    }
}
