#[path = "crates/system/build.rs"]
mod platform;

fn main() {
    platform::main();
    // Defines Py_3_12, Py_GIL_DISABLED and the like for the interpreter being built against.
    pyo3_build_config::use_pyo3_cfgs();

    // `can_time_waits`: the interpreter's blocking calls can be wrapped. Windows does not say whether a thread has blocked,
    // so there that is told from its letting go of the GIL.
    println!("cargo::rustc-check-cfg=cfg(can_time_waits)");
    let has_gil = !pyo3_build_config::get().is_free_threaded();
    if platform::can_rebind() || std::env::var_os("CARGO_CFG_WINDOWS").is_some() && has_gil {
        println!("cargo::rustc-cfg=can_time_waits");
    }

    // See `src/hook/cpython/linking.rs`.
    println!("cargo::rustc-check-cfg=cfg(python_dll, values(any()))");
    if let Some(name) = pyo3_build_config::get().lib_name() {
        println!("cargo::rustc-cfg=python_dll=\"{name}\"");
    }
}
