fn main() {
    // Where the interpreter's imports can be rebound, to time its waits. A running process can be
    // reached in the same places.
    println!("cargo::rustc-check-cfg=cfg(can_rebind, can_listen)");
    let target = |key| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if [target("OS"), target("ENV"), target("POINTER_WIDTH")] == ["linux", "gnu", "64"]
        && ["x86_64", "aarch64"].contains(&&*target("ARCH"))
    {
        println!("cargo::rustc-cfg=can_rebind");
        println!("cargo::rustc-cfg=can_listen");
    }

    #[cfg(feature = "python")]
    {
        // Defines Py_3_12, Py_GIL_DISABLED and the like for the interpreter being built against.
        pyo3_build_config::use_pyo3_cfgs();

        // The hooks declare a few functions that PyO3 lacks. Windows wants an import library for them.
        if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
            let config = pyo3_build_config::get();
            config.lib_dir().inspect(|folder| println!("cargo:rustc-link-search=native={folder}"));
            config.lib_name().inspect(|name| println!("cargo:rustc-link-lib={name}"));
        }
    }
}
