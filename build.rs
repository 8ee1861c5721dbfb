#[path = "crates/system/build.rs"]
mod platform;

fn main() {
    platform::main();
    // Defines Py_3_12, Py_GIL_DISABLED and the like for the interpreter being built against.
    pyo3_build_config::use_pyo3_cfgs();

    // The hooks declare a few functions that PyO3 lacks. Windows wants an import library for them.
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        let config = pyo3_build_config::get();
        config.lib_dir().inspect(|folder| println!("cargo:rustc-link-search=native={folder}"));
        config.lib_name().inspect(|name| println!("cargo:rustc-link-lib={name}"));
    }
}
