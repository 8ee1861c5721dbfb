"""Tests a release wheel on Windows under Wine, or on ARM under qemu. It installs what it needs.

python tools/emulate.py windows|linux-arm [--python VERSION] [--jobs N] [PYTEST ARGUMENTS]

Needs Debian on x86-64, and micromamba.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import wheels
from cross import TOOLS, from_conda, use_packaging_tools
from environment import ROOT, packages_of, run, run_in_shards

#: Rust's standard library wants this library of Windows 10, which Wine 8 lacks.
_RANDOM_BYTES_LIBRARY = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(BYTE *bytes, SIZE_T count) {
    return RtlGenRandom(bytes, count);
}
"""
#: Wine 8 crashes in these two, and Python can do without them.
_AVOID_CRASHES = (
    "import _winapi, sys; vars(_winapi).pop('CopyFile2', 0); sys.modules['_wmi'] = None"
)
#: Under Wine, Python does not start if its output is a file of Linux's.
_WINE = ["bash", "-o", "pipefail", "-c", 'wine "$@" </dev/null 2>&1 | cat', "wine"]
_ARM_LIBRARIES = "/usr/aarch64-linux-gnu"


def from_debian(*packages: str) -> None:
    if subprocess.run(["dpkg", "--status", *packages], capture_output=True).returncode:
        apt = ["sudo", "apt-get"] if os.geteuid() else ["apt-get"]
        run(*apt, "update", "-qq")
        run(*apt, "install", "-y", "-qq", "--no-install-recommends", *packages)


def install_test_packages(site: Path, platform: str, version: str) -> None:
    """By uv, since pip would choose them by the markers of the platform that it runs on."""
    options = ["--python-platform", platform, "--python-version", version, "--only-binary", ":all:"]
    options += ["--python", str(use_packaging_tools()), "--target", str(site)]
    run("uv", "pip", "install", "--quiet", *options, "pip", *packages_of(["test"]))


def prepare_wine(version: str, venv: Path) -> list[str]:
    """Gives the command that starts the environment's Python."""
    from_debian("wine", "wine64")
    prefix = TOOLS / "wine"
    os.environ.update(WINEPREFIX=str(prefix), WINEDEBUG="-all", LC_ALL="C.UTF-8")
    os.environ["WINEDLLOVERRIDES"] = "winedbg.exe=d"  # A crash must not wait for a debugger.
    library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        run("wine", "winecfg", "-v", "win10")
        (source := prefix / "random_bytes.c").write_text(_RANDOM_BYTES_LIBRARY)
        compiler = [use_packaging_tools(), "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
        run(*compiler, "-shared", "-o", library, source, "-ladvapi32")
    base = from_conda(f"windows-{version}", "--platform", "win-64", f"python={version}")
    if not venv.exists():
        create = f"{_AVOID_CRASHES}; import venv; venv.create(sys.argv[1])"
        run(*_WINE, base / "python.exe", "-c", create, venv)
        (venv / "Lib/site-packages/wine.pth").write_text(_AVOID_CRASHES)
    install_test_packages(venv / "Lib/site-packages", "windows", version)
    os.environ["WINEPATH"] = f"Z:{venv / 'Scripts'}"
    return [*_WINE, str(venv / "Scripts/python.exe")]


def prepare_qemu(version: str, venv: Path) -> list[str]:
    """The environment's Python is a script that starts qemu, so its children are emulated too."""
    from_debian("qemu-user", "libc6-arm64-cross")
    base = from_conda(f"linux-arm-{version}", "--platform", "linux-aarch64", f"python={version}")
    # A server's processor, for which programs start sooner than with all that qemu can emulate.
    qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", _ARM_LIBRARIES]
    real = base / f"bin/python{version}"
    python = venv / "bin/python"
    if not venv.exists():
        run(*qemu, real, "-m", "venv", "--without-pip", venv)
        python.unlink()
        python.write_text(
            f'#!/bin/sh\nexec {shlex.join(qemu)} -0 "$0" {shlex.quote(str(real))} "$@"\n'
        )
        python.chmod(0o755)
    site = venv / f"lib/python{version}/site-packages"
    install_test_packages(site, "aarch64-manylinux_2_28", version)
    return [str(python)]


def install_with_commands(python: list[str], wheel: Path) -> None:
    """Only the platform's own pip makes launchers for commands, and the tests run these."""
    with tempfile.TemporaryDirectory() as folder:
        download = [use_packaging_tools(), "-m", "pip", "download", "--quiet", "--no-deps"]
        run(*download, "--dest", folder, "gprof2dot", "gunicorn", "uvicorn")
        options = ["--quiet", "--no-index", "--no-deps", "--force-reinstall"]
        run(*python, "-m", "pip", "install", *options, wheel, *Path(folder).iterdir())


def copy_without_package(folder: Path) -> None:
    """So that only the wheel can be imported."""
    for name in "tests", "examples":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("platform", choices=["windows", "linux-arm"])
    parser.add_argument("--python", default="3.13")
    parser.add_argument("--jobs", type=int, default=2)
    options, for_pytest = parser.parse_known_args()
    wheel = wheels.build(options.platform, options.python)
    venv = TOOLS / f"{options.platform}-{options.python}-venv"
    prepare = prepare_wine if options.platform == "windows" else prepare_qemu
    python = prepare(options.python, venv)
    install_with_commands(python, wheel)
    os.environ["YRS_EMULATOR"] = "Wine" if options.platform == "windows" else "qemu"
    with tempfile.TemporaryDirectory(prefix="yrs é ") as folder:
        copy_without_package(Path(folder))
        # The project's own tests are of the checkout, and not of a wheel.
        pytest = [*python, "-m", "pytest", "-q", "--ignore", "tests/project"]
        pytest += ["-m", "not timing and not slow", *for_pytest]
        sys.exit(not run_in_shards(pytest, options.jobs, Path(folder)))


if __name__ == "__main__":
    main()
