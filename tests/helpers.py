import collections
import ctypes
import importlib.metadata
import json
import os
import platform
import select
import shutil
import socket
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

import yappi_rs as yrs

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
YRS = [sys.executable, "-c", "import sys, yappi_rs._cli as c; del sys.path[0]; sys.exit(c.main())"]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and Linux's limits")
windows_only = pytest.mark.skipif(os.name != "nt", reason="is about Windows")
HAS_GLIBC = platform.libc_ver()[0] == "glibc"
glibc_only = pytest.mark.skipif(not HAS_GLIBC, reason="needs Linux with glibc")
TIMES_WAITS = HAS_GLIBC or (os.name == "nt" and not sysconfig.get_config_var("Py_GIL_DISABLED"))
times_waits = pytest.mark.skipif(not TIMES_WAITS, reason="needs the causes of waiting")
fine_cpu_clock = pytest.mark.skipif(os.name == "nt", reason="Python's CPU clocks tick slowly here")

#: "Wine" or "qemu", as `tools/emulate.py` says.
EMULATOR = os.environ.get("YRS_EMULATOR")
not_under_wines_clock = pytest.mark.skipif(EMULATOR == "Wine", reason="its CPU clocks all tick")

CAUSES = "gil", "lock", "sleep", "preempted", "parked", "io"


def not_under_qemu(reason):
    return pytest.mark.skipif(EMULATOR == "qemu", reason=f"under qemu, {reason}")


def tool(*names):
    """An outside program. CI installs them all, and sets the variable so that none is skipped."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    if os.environ.get("YRS_REQUIRE_TOOLS"):
        pytest.fail(f"{names[0]} is not installed")
    pytest.skip(f"{names[0]} is not installed")


def skip_without_compiler():
    if EMULATOR:
        pytest.skip("the emulator has no C compiler")


def compile_library(*arguments):
    skip_without_compiler()
    execute(tool("cc"), "-shared", "-fPIC", *arguments)


def launcher(name):
    """A package of the `launchers` group, which CI installs for one Python."""
    if not list(importlib.metadata.distributions(name=name)):
        outcome = pytest.fail if os.environ.get("YRS_REQUIRE_LAUNCHERS") else pytest.skip
        outcome(f"{name} is not installed")


def expect(*arguments):
    """Playwright's, which only the tests that have a browser may import."""
    from playwright import sync_api

    return sync_api.expect(*arguments)


def leaf():
    pass


def repeat(times, function=leaf):
    for _ in range(times):
        function()


def spin(seconds):
    """Uses this much CPU time, without making a Python call."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def in_thread(function, *args, name=None):
    thread = threading.Thread(target=function, args=args, name=name)
    thread.start()
    thread.join()
    return thread


def together(*functions):
    """Each on a thread of its name."""
    threads = [threading.Thread(target=it, name=it.__name__) for it in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def has_gil():
    return getattr(sys, "_is_gil_enabled", lambda: True)()


def hold_the_gil(seconds):
    """Without using a processor, so that a busy machine makes no difference."""
    _SLEEP(int(seconds * _SLEEP_UNITS))


if os.name == "nt":
    _SLEEP, _SLEEP_UNITS = ctypes.PyDLL("kernel32").Sleep, 1e3
else:
    _SLEEP, _SLEEP_UNITS = ctypes.PyDLL(None).usleep, 1e6


def wait_for_io(seconds):
    """Windows' `select` needs a socket."""
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        select.select([silent], [], [], seconds)


def nodes(tree):
    found = [tree.to_dict()]
    for node in found:  # The list grows.
        found += node["children"]
    return found


def row(name, stats=None):
    (found,) = (it for it in (yrs.get_func_stats() if stats is None else stats) if it.name == name)
    return found


def calls(name, stats=None):
    stats = yrs.get_func_stats() if stats is None else stats
    return sum(it.ncall for it in stats if it.name == name)


def counts(stats):
    return {it.name: it.ncall for it in stats}


def paths(tree):
    """The calls on each path, which is written `a > b`."""
    found, pending = {}, [("", node) for node in tree.to_dict()["children"]]
    while pending:
        above, node = pending.pop()
        path = above + node["name"] + (f"[{node['instance']}]" if node["instance"] else "")
        found[path] = node["ncall"]
        pending += [(f"{path} > ", child) for child in node["children"]]
    return found


def widths(source):
    """Seconds by stack, of a profile's latency or of a folded file."""
    if isinstance(source, yrs.Profile):
        source.export("latency.folded", measure="latency")
        source = "latency.folded"
    found = collections.Counter()
    with open(source) as file:
        for stack, _, weight in (line.rpartition(" ") for line in file):
            found[tuple(frame.split(" (")[0] for frame in stack.split(";"))] += int(weight) / 1e9
    return found


def width(stacks, *names):
    """Of the stacks that have a frame that begins with each name."""
    return sum(
        seconds
        for stack, seconds in stacks.items()
        if all(any(frame.startswith(name) for frame in stack) for name in names)
    )


def profile_of(function, *args, **options):
    """A session of its own."""
    with yrs.run(**options):
        function(*args)
    profile = yrs.snapshot()
    yrs.clear_stats()
    return profile


def write(path, source):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return str(path)


def execute(*command, status=0, **settings):
    """Runs a command. `status=None` accepts any."""
    settings = {"capture_output": True, "encoding": "utf-8", "timeout": 120} | settings
    done = subprocess.run([str(word) for word in command], **settings)
    assert status in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def skip_if_memory_is_qemus():
    if EMULATOR == "qemu":
        pytest.skip("seen from outside, the process is qemu and not Python")


def cli(*arguments, **settings):
    if arguments[:1] == ("dump",):
        skip_if_memory_is_qemus()
    return execute(*YRS, *arguments, **settings)


def python(source, *arguments, **settings):
    return execute(sys.executable, "-c", textwrap.dedent(source), *arguments, **settings)


def refusal(*arguments):
    """The one line with which a command refuses its input."""
    done = cli(*arguments, status=2)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def show(*arguments):
    """The answer as JSON, after checking that the text form works too."""
    assert cli("show", *arguments).stdout
    return checked_json(cli("show", *arguments, "--json").stdout)


def checked_json(text):
    document = json.loads(text)
    jsonschema.validate(document, json.loads(files("yappi_rs").joinpath("schema.json").read_text()))
    return document


def on_uvloop(main):
    pytest.importorskip("uvloop").run(main)


def largest(profile, tag="request"):
    """The largest row's kind, and the last names of its function and of its holder's."""
    row = next(it for it in profile.breakdown(tag) if it.kind != "preempted")
    names = row.function, row.holder and row.holder.function
    return row.kind, *(it and it.rpartition(".")[2] for it in names)


def planted_findings(profile, planted=None, **selection):
    """Without the two kinds that are true of any program that imports much on a busy machine."""
    incidental = {"preempted", "imports"} - {planted}
    return [it for it in profile.findings(**selection) if it.kind not in incidental]


def first_finding_beside_imports(profile):
    return next(it for it in profile.findings() if it.kind != "imports")
