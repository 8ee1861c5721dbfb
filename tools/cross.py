"""The compilers and tools that build for other platforms. They are installed on first use.

Needs Linux on x86-64, and micromamba.
"""

import functools
import os
from pathlib import Path

from environment import run

TOOLS = Path(os.environ.get("YRS_CI_TOOLS") or Path.home() / ".cache" / "yappi_rs-ci")

#: Rust's name for each platform. Windows' wheels are linked by zig, which has no MSVC libraries.
TARGETS = {
    "linux": "x86_64-unknown-linux-gnu",
    "linux-arm": "aarch64-unknown-linux-gnu",
    "windows": "x86_64-pc-windows-gnu",
    "macos-arm": "aarch64-apple-darwin",
}
_RUST = [
    "rust=1.94.0",
    "rust-src",
    "rust-std-aarch64-apple-darwin",
    "rust-std-aarch64-unknown-linux-gnu",
    "rust-std-x86_64-pc-windows-msvc",
]
_FROM_PYPI = ["auditwheel", "maturin", "twine", "uv", "ziglang"]


def from_conda(name: str, *arguments: str) -> Path:
    """The folder of an environment with these packages."""
    folder = TOOLS / name
    if not (folder / "conda-meta").is_dir():
        run("micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", *arguments)
    return folder


@functools.cache
def use_rust() -> None:
    """Puts a Rust that has the other platforms' standard libraries first on the path."""
    os.environ["PATH"] = f"{from_conda('rust', *_RUST) / 'bin'}{os.pathsep}{os.environ['PATH']}"


@functools.cache
def use_packaging_tools() -> Path:
    """Puts maturin, zig and the checkers first on the path, and gives their Python."""
    programs = from_conda("packaging", "python=3.13", "pip", "patchelf") / "bin"
    run(programs / "python", "-m", "pip", "install", "--quiet", *_FROM_PYPI)
    os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return programs / "python"
