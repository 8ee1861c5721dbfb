"""The views of `yrs show` that set idle waiting, libraries and imports apart."""

import re

import pytest
from helpers import EMULATOR, cli, refusal, show, write

APP = """
import json, queue, subprocess, sys, threading, time
import settings

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass

def convert(fields):
    spin(0.002)

def orders():
    for _ in range(45): json.loads("{}", object_hook=convert)

def worker():
    while jobs.get(): spin(0.15)

jobs = queue.Queue()
thread = threading.Thread(target=worker, name="worker [1]")
thread.start(), orders(), time.sleep(0.3), jobs.put(True), jobs.put(None), thread.join()
subprocess.run([sys.executable, "indexer.py"])
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    write(folder / "settings.py", "import plugins")
    write(folder / "plugins.py", "import time; time.sleep(0.05)")
    write(folder / "indexer.py", "def index(): pass\nindex()")
    cli("run", "-o", "a.prof", "--children", write(folder / "app.py", APP), cwd=folder)
    return folder / "a.prof"


def text(*arguments):
    return cli("show", *arguments).stdout


def test_idle_waiting_is_set_apart(app):
    printed = text(app)
    assert re.search(r"own times leave out (\d{3} ms|[\d.]+ s) of idle waiting", printed)
    busy = r"<module>|spin|Popen\._\w+" if EMULATOR else "<module>|spin"  # Children start slowly.
    assert re.search(rf"^function .*\n({busy}) .*\n({busy}) ", printed, re.M)
    assert re.search(r"^worker \[1\] .* spin", printed, re.M)


def test_library_frames_fold(app):
    folded = text(app, "--focus", "orders")
    assert "[json]" in folded and "raw_decode" not in folded and "worker" not in folded
    assert re.search(r" 45 +convert ", folded)
    assert "raw_decode" in text(app, "--focus", "orders", "--unfold")
    assert "no function" in refusal("show", app, "--focus", "nobody")


def test_packages_add_up_to_the_functions(app):
    packages = show(app, "--by", "package")["packages"]
    functions = show(app, "--by", "function")["functions"]
    assert sum(it["ncall"] for it in packages) == sum(it["ncall"] for it in functions)
    assert {"json", "threading", "plugins"} <= {it["name"] for it in packages}


def test_the_import_tree_has_modules_and_no_machinery(app):
    printed = text(app, "--imports", "--top", "0")
    assert "_bootstrap" not in printed and "<string>" not in printed
    outer, inner = (re.search(f"( +){it} ", printed) for it in ("settings", "plugins"))
    assert outer.start() < inner.start() and inner[1] == outer[1] + "  "


def test_one_process_can_be_chosen(app):
    (child,) = show(app, "--by", "process", "--process", "indexer*")["processes"]
    names = {
        it["name"] for it in show(app, "--by", "function", "--process", child["pid"])["functions"]
    }
    assert "index" in names and "orders" not in names
    assert "nothing matches --process" in refusal("show", app, "--process", "nobody")


@pytest.mark.parametrize(
    ("table", "option"),
    [
        ("thread", "--thread"),
        ("thread-name", "--thread"),
        ("process", "--process"),
        ("package", "--only"),
        ("function", "--focus"),
        ("function", "--callers"),
    ],
)
def test_a_printed_name_works_as_a_filter(app, table, option):
    _, *lines = text(app, "--by", table, "--top", "8").partition("\n\n")[0].splitlines()
    names = [re.split("  +", it.strip())[0] for it in lines if re.search(r"  \d", it)]
    assert len(names) > 1
    for name in names:
        assert text(app, f"{option}={name}")


def test_a_console_script_is_not_mine(folder):
    cli("run", "-o", "a.prof", "gprof2dot", "--help")
    assert show("a.prof", "--by", "function")["functions"]
    assert show("a.prof", "--by", "function", "--mine")["functions"] == []
