"""Builds release wheels for every platform and Python into dist/, and checks them.

python tools/wheels.py [--platform NAME]... [--python VERSION]...
python tools/wheels.py --lint     only runs clippy for the other platforms
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from cross import TARGETS, use_packaging_tools, use_rust
from environment import ROOT, run

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
#: conda-forge has no standard library for this target, so Cargo compiles one.
_FOR_WINDOWS = {"RUSTC_BOOTSTRAP": "1", "CARGO_UNSTABLE_BUILD_STD": "std,panic_unwind"}


def build(platform: str, python: str) -> Path:
    use_rust()
    use_packaging_tools()
    options = ["--release", "--zig", "--target", TARGETS[platform]]
    options += ["--interpreter", f"python{python}", "--target-dir", str(ROOT / "target" / "cross")]
    if platform.startswith("linux"):
        options += ["--compatibility", "manylinux2014"]
    with tempfile.TemporaryDirectory() as folder:
        variables = _FOR_WINDOWS if platform == "windows" else {}
        run("maturin", "build", *options, "--out", folder, **variables)
        (wheel,) = Path(folder).iterdir()
        (ROOT / "dist").mkdir(exist_ok=True)
        return Path(shutil.copy(wheel, ROOT / "dist"))


def check(wheel: Path) -> None:
    run("twine", "check", "--strict", wheel)
    if "manylinux" in wheel.name:
        # It refuses to repair a wheel that needs a newer C library than the platform has.
        platform = "manylinux2014_" + ("aarch64" if "aarch64" in wheel.name else "x86_64")
        with tempfile.TemporaryDirectory() as folder:
            run("auditwheel", "repair", "--plat", platform, "--wheel-dir", folder, wheel)


def lint() -> None:
    """Windows' waits differ before 3.13, and without the GIL it has none."""
    use_rust()
    windows = [("x86_64-pc-windows-msvc", python) for python in ("3.13", "3.11", "3.14t")]
    for target, python in [
        *windows,
        (TARGETS["linux-arm"], "3.13"),
        (TARGETS["macos-arm"], "3.13"),
    ]:
        options = ["--locked", "--quiet", "--target", target, "--target-dir", "target/cross"]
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
            check(build(platform, python))


if __name__ == "__main__":
    main()
