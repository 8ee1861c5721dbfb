"""Builds release wheels for every platform and Python into dist/, and checks them.

python tools/wheels.py [--platform NAME]... [--python VERSION]...
python tools/wheels.py --lint     only runs clippy for the other platforms
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cross import TARGETS, from_conda, use_packaging_tools, use_rust
from environment import ROOT, run

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
#: conda-forge has no standard library for this target, so Cargo compiles one.
_FOR_WINDOWS = {"RUSTC_BOOTSTRAP": "1", "CARGO_UNSTABLE_BUILD_STD": "std,panic_unwind"}


def _unwinder(platform: str) -> Path:
    """glibc ends a thread with libgcc's unwinder. The one that zig would link crashes beside it."""
    subdir = "linux-aarch64" if platform == "linux-arm" else "linux-64"
    return from_conda(f"libgcc-{platform}", "--platform", subdir, "libgcc") / "lib/libgcc_s.so.1"


def build(platform: str, python: str) -> Path:
    use_rust()
    use_packaging_tools()
    options = ["--release", "--zig", "--target", TARGETS[platform]]
    options += ["--interpreter", f"python{python}", "--target-dir", str(ROOT / "target" / "cross")]
    if platform.startswith("linux"):
        options += ["--compatibility", "manylinux2014", "--", f"-Clink-arg={_unwinder(platform)}"]
    with tempfile.TemporaryDirectory() as folder:
        variables = _FOR_WINDOWS if platform == "windows" else {}
        run("maturin", "build", "--out", folder, *options, **variables)
        (wheel,) = Path(folder).iterdir()
        (ROOT / "dist").mkdir(exist_ok=True)
        return Path(shutil.copy(wheel, ROOT / "dist"))


def check(wheel: Path) -> None:
    run("twine", "check", "--strict", wheel)
    if "manylinux" in wheel.name:
        verdict = subprocess.check_output(["auditwheel", "show", wheel], text=True)
        if not re.search(r'consistent\s+with[^"]*"manylinux_2_17_', verdict):
            sys.exit(verdict)


def try_without_rust(wheel: Path, python: str) -> None:
    """Installs the wheel, and runs the README's example with nothing else on the path."""
    base = from_conda(
        python, f"python{'-freethreading' * python.endswith('t')}={python.rstrip('t')}"
    )
    with tempfile.TemporaryDirectory() as folder:
        programs = f"{folder}/bin"
        run(base / "bin/python", "-m", "venv", folder)
        run("pip", "install", "--quiet", "--no-index", wheel, PATH=programs)
        run("yrs", "run", "examples/waits.py", PATH=programs)


def lint() -> None:
    """Windows' waits differ before 3.13, and without the GIL it has none."""
    use_rust()
    windows = [("x86_64-pc-windows-msvc", python) for python in ("3.13", "3.11", "3.14t")]
    for target, python in [
        *windows,
        (TARGETS["linux-arm"], "3.13"),
        (TARGETS["macos-arm"], "3.13"),
    ]:
        options = ["--locked", "--quiet", "--target", target, "--target-dir", "target/lint"]
        run("cargo", "clippy", *options, "--", "-D", "warnings", PYO3_CROSS_PYTHON_VERSION=python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", action="append", choices=TARGETS)
    parser.add_argument("--python", action="append", choices=PYTHONS)
    parser.add_argument("--lint", action="store_true")
    options = parser.parse_args()
    if options.lint:
        return lint()
    for platform in options.platform or TARGETS:
        for python in options.python or PYTHONS:
            check(wheel := build(platform, python))
            if platform == "linux":
                try_without_rust(wheel, python)


if __name__ == "__main__":
    main()
