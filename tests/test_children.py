"""`yrs run --children`."""

import multiprocessing
import os
import re
import sys
import venv

import pytest
from helpers import calls, cli, execute, posix_only, write

import yappi_rs as yrs

# Workers that are terminated race with the end of the run, so once would prove little.
REPEATS = 20

POOLS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
def leaf(): pass
def task(n):
    for _ in range(n): leaf()
if __name__ == "__main__":
    task(1000)
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(2) if sys.argv[2] == "Pool" else ProcessPoolExecutor(2, context) as pool:
        list(pool.map(task, range(10)))
"""


def run(source, *arguments):
    done = cli("run", "--children", "-o", "out.prof", write("app.py", source), *arguments)
    return yrs.load("out.prof"), done


@pytest.mark.parametrize("pool", ["Pool", "ProcessPoolExecutor"])
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_pools_give_exact_counts_every_time(folder, method, pool):
    for _ in range(REPEATS):
        profile, done = run(POOLS, method, pool)
        stats = profile.func_stats()
        assert (calls("task", stats), calls("leaf", stats)) == (11, 1045)
        assert done.stderr == "yrs: {0} of {0} processes saved\n".format(len(profile.sessions))
        assert len(profile.sessions) >= 2


@posix_only
def test_forks_subprocesses_and_grandchildren_are_sessions_of_their_own(folder):
    source = """
        import os, subprocess, sys, warnings
        warnings.simplefilter("error")
        def leaf(): pass
        def task(n):
            for _ in range(n): leaf()
        if sys.argv[1:]:
            task(8)
            sys.exit()
        task(1)
        for n, end in (2, os._exit), (4, sys.exit):
            if os.fork() == 0:
                task(n)
                end(0)
            os.wait()
        subprocess.run(["sh", "-c", '"$0" app.py child; true', sys.executable])
        subprocess.run(["true"], preexec_fn=int)
    """
    profile, done = run(source)
    found = [calls("leaf", profile.func_stats(session_id=it.id)) for it in profile.sessions]
    assert (sorted(found), done.stderr) == ([1, 2, 4, 8], "yrs: 4 of 4 processes saved\n")


@posix_only
def test_a_child_that_could_not_save_is_named(folder):
    source = """
        import os, signal
        if (pid := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        os.wait()
        print(pid)
    """
    _, done = run(source)
    named = f"process {done.stdout.strip()} did not save: .*killed.*"
    assert re.fullmatch(f"yrs: 1 of 2 processes saved\nyrs: {named}\n", done.stderr)


@posix_only
def test_a_python_without_yappi_rs_runs_unharmed(folder):
    venv.create("bare", symlinks=True)
    _, done = run("import subprocess; subprocess.run(['bare/bin/python', '-c', 'print(6 * 7)'])")
    assert done.stdout == "42\n"
    assert "1 of 2" in done.stderr and "No module named 'yappi_rs'" in done.stderr


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_without_the_flag_it_says_that_there_were_children(folder, method):
    done = cli("run", "-o", "out.prof", write("app.py", POOLS), method, "Pool")
    assert done.stderr.count("add --children") == len(done.stderr.splitlines()) == 1
    assert calls("leaf", yrs.load("out.prof").func_stats()) == 1000


def test_a_directory_gets_a_file_for_each_process(folder):
    write("app.py", POOLS)
    environment = os.environ | {"TMPDIR": str(folder)}
    cli("run", "--children", "-o", "parts/", "app.py", "spawn", "Executor", env=environment)
    assert len(os.listdir("parts")) == len(yrs.load("parts").sessions) > 1
    assert calls("leaf", yrs.load("parts").func_stats()) == 1045
    assert sorted(os.listdir()) == ["app.py", "parts"]
    assert (
        "pid"
        in execute(sys.executable, "-m", "yappi_rs", "show", "parts", "--by", "process").stdout
    )
