fn main() {
    // Defines Py_3_12, Py_GIL_DISABLED and the like for the interpreter being built against.
    #[cfg(feature = "python")]
    pyo3_build_config::use_pyo3_cfgs();
}
