"""A program that lives long, or in an odd place, is not harmed, and the profiler stays bounded."""

import os
import sys
from pathlib import Path

import pytest
from helpers import (
    YRS,
    calls,
    cli,
    execute,
    has_gil,
    linux_only,
    not_under_qemu,
    python,
    row,
    write,
)
from launched import library

import yappi_rs as yrs


@linux_only
def test_clocks_that_are_frozen_hang_nothing_and_times_are_real(folder):
    freezer = """
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *time) {
            *time = (struct timespec) {1577836800};
            return clock < 0 ? syscall(SYS_clock_gettime, clock, time) : 0;
        }
    """
    source = "import ctypes\ndef nap(): ctypes.CDLL(None).usleep(200_000)\nnap()"
    environment = os.environ | {"LD_PRELOAD": library("freezer", freezer)}
    cli("run", "--every", "0.05", "-o", "out/", write("app.py", source), env=environment)
    assert len(os.listdir("out")) > 1 and row("nap", yrs.load("out").func_stats()).wall_ttot > 0.19


@linux_only
@pytest.mark.skipif(
    sys.version_info < (3, 13) or not has_gil(), reason="needs the limit, and quick switches"
)
@not_under_qemu("sixteen million switches take too long")
def test_the_interpreters_limit_on_switching_never_reaches_the_program():
    source = """
        import os, sys, warnings, yappi_rs as yrs
        warnings.simplefilter("ignore", yrs.ProfilerWarning)
        sys.monitoring.use_tool_id(5, "another tool")
        switch = sys.monitoring.set_events
        for n in range(2**24 - 6): switch(5, ~n & 1)
        def work(): pass
        if is_child := os.fork() == 0:
            switch(5, 1)  # In one of the two the last change leaves our events on.
        for _ in range(10):
            with yrs.capture() as capture:
                work()
            found = capture.profile.func_stats(filter={"name": "work"})
            is_said = "hook-refused" in str(capture.profile.gaps)
            os.write(1, f"{[it.ncall for it in found]} {is_said}\\n".encode())
        is_child or os.wait()
    """
    done = python(source)
    assert set(done.stdout.splitlines()) == {"[1] False", "[] True"} and done.stderr == ""


def test_tags_that_nobody_takes_out_are_bounded_and_that_is_said(folder):
    source = """
        import yappi_rs as yrs
        def leaf(): pass
        for n in range(60_000):
            with yrs.tag(n): leaf()
            if n in (30_000, 59_999): print(yrs.get_mem_usage())
    """
    before, after = map(int, cli("run", "-o", "a.prof", write("a.py", source)).stdout.split())
    profile = yrs.load("a.prof")
    assert after < before * 1.3 and calls("leaf", profile.func_stats()) == 60_000
    assert sum(it.count for it in profile.tag_stats()) == 60_000
    assert 20_000 < len(profile.tags) < 23_000 and "<other>" in str(profile.gaps)


def test_generated_code_that_is_freed_shares_rows_in_the_end(folder):
    write("late.py", "def real(): pass")
    source = """
        import gc
        for n in range(40_000):
            n % 2000 or gc.collect()  # Without a GIL, only this frees code.
            exec(compile("def render(): pass\\nrender()", f"template-{n}.html", "exec"), {})
        import late; late.real()
        import posixpath; posixpath.commonpath(["a"])
    """
    cli("run", "-o", "a.prof", write("a.py", source))
    stats = (profile := yrs.load("a.prof")).func_stats()
    assert calls("render", stats) == 40_000 and row("real", stats).module.endswith("late.py")
    assert row("commonpath", stats).module == "<frozen posixpath>"
    assert "code-folded" in str(profile.gaps) and len(stats) < 70_000


@pytest.fixture
def container():
    """A command that runs another in a control group of 200 MB, inside this process's own."""
    lines = [it.split(":", 2) for it in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controller: path for _, controller, path in lines}
    mount, limit = ("memory", "limit_in_bytes") if "memory" in paths else ("", "max")
    group = Path(f"/sys/fs/cgroup/{mount}{paths[mount]}/yrs-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / f"memory.{limit}").write_text(str(200 << 20))
        yield "sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"
    except OSError:
        pytest.skip("no control group can be made here")
    finally:
        if group.exists():
            group.rmdir()


@linux_only
def test_a_containers_limit_folds_paths_and_kills_nobody(folder, container):
    source = """
        ballast = b"x" * (100 << 20)
        def left(n): n and (left(n - 1), right(n - 1))
        def right(n): n and (left(n - 1), right(n - 1))
        left(19)
    """
    done = execute(*container, *YRS, "run", "-o", "a.prof", write("a.py", source))
    stats = yrs.load("a.prof").func_stats()
    assert "memory-tight" in done.stderr and calls("left", stats) == 2**19
