"""Installs a wheel, an sdist and a git URL outside the checkout, and tries each."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

MAIN_JOB = """
import importlib.metadata, importlib.resources, sys, threading
import yappi_rs as yrs
def work(): pass
yrs.start()
thread = threading.Thread(target=work, name="worker"); thread.start(); thread.join()
yrs.stop()
yrs.get_func_stats().save(sys.argv[1])
for name in "py.typed", "_core.pyi", "schema.json", "include/yappi_rs.h":
    assert importlib.resources.files(yrs).joinpath(name).is_file(), name
assert "THIRD-PARTY-LICENSES" in [it.name for it in importlib.metadata.files("yappi_rs")]
"""


def check(folder: Path, source: object) -> None:
    def output(*command: object) -> str:
        return subprocess.check_output([str(word) for word in command], cwd=folder, text=True)

    venv.create(folder, with_pip=True)
    scripts = folder / ("Scripts" if sys.platform == "win32" else "bin")
    output(scripts / "python", "-m", "pip", "install", "--quiet", "--no-cache-dir", source)
    assert output(scripts / "yrs", "--version").startswith("yappi_rs ")
    for name in "a.prof", "b.prof":
        output(scripts / "python", "-c", MAIN_JOB, name)
    merged = output(scripts / "yrs-merge", "a.prof", "b.prof")
    assert ["work", "2"] in [line.split()[:2] for line in merged.splitlines()], merged
    assert "download" in output(scripts / "yrs", "run", ROOT / "examples" / "threads.py")
    print("ok:", source)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, "dist")
        for command in ["build", "--release", "--interpreter", sys.executable], ["sdist"]:
            subprocess.check_call(
                [sys.executable, "-m", "maturin", *command, "-o", built], cwd=ROOT
            )
        for number, source in enumerate([*built.iterdir(), f"git+{ROOT.as_uri()}"]):
            check(Path(scratch, str(number)), source)


if __name__ == "__main__":
    main()
