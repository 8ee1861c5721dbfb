//! Names what the target platform can do. The extension's build script includes this file.

pub fn main() {
    // `can_rebind`: a loaded object's imports can be pointed at our wrappers.
    // `can_listen`: a running process can be reached from outside.
    println!("cargo::rustc-check-cfg=cfg(can_rebind, can_listen)");
    if can_rebind() {
        println!("cargo::rustc-cfg=can_rebind");
        println!("cargo::rustc-cfg=can_listen");
    }
}

pub fn can_rebind() -> bool {
    let target = |key| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    [target("OS"), target("ENV"), target("POINTER_WIDTH")] == ["linux", "gnu", "64"]
        && ["x86_64", "aarch64"].contains(&&*target("ARCH"))
}
