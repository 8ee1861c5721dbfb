"""`yrs run --children`."""

import multiprocessing
import os
import re
import subprocess
import sys
import venv

import pytest
from helpers import (
    YRS,
    calls,
    cli,
    execute,
    launcher,
    not_under_qemu,
    posix_only,
    python,
    wait_until,
    write,
)

import yappi_rs as yrs

# Workers that are terminated race with the end of the run, so once would prove little.
REPEATS = int(os.environ.get("YRS_REPEATS", 4))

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
@not_under_qemu("another environment's Python cannot be started")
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


@posix_only
@pytest.mark.parametrize("hooks", [False, True])
@not_under_qemu("a child that was forked beside threads cannot start one")
def test_a_worker_that_c_code_forks_is_saved(folder, hooks):
    source = f"""
        import ctypes, os, signal, time
        def leaf(): pass
        reader, writer = os.pipe()
        if {hooks}: ctypes.pythonapi.PyOS_BeforeFork()
        if not (pid := ctypes.PyDLL(None).fork()):
            if {hooks}: ctypes.pythonapi.PyOS_AfterFork_Child()
            leaf(); os.write(writer, b"x"); time.sleep(60)
        if {hooks}: ctypes.pythonapi.PyOS_AfterFork_Parent()
        os.read(reader, 1); os.kill(pid, signal.SIGTERM)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    profile, done = run(source)
    assert (done.stdout, done.stderr) == ("-15\n", "yrs: 2 of 2 processes saved\n")
    assert calls("leaf", profile.func_stats()) == 1


@posix_only
@pytest.mark.parametrize("output", ["out.prof", "out/"])
def test_a_daemon_adds_itself_after_the_first_process_has_gone(folder, output):
    source = """
        import os, time
        def leaf(): pass
        leaf()
        if os.fork(): os._exit(0)
        os.setsid()
        if os.fork(): os._exit(0)
        for number in 1, 2: os.dup2(os.open(os.devnull, os.O_RDWR), number)
        while not os.path.exists("go"): time.sleep(0.01)
        if not os.fork(): leaf(); os._exit(0)
        os.wait(); leaf()
    """
    environment = os.environ | {"TMPDIR": str(folder)}
    done = cli("run", "--children", "-o", output, write("app.py", source), env=environment)
    assert "is still running" in done.stderr and "did not save" not in done.stderr
    assert "is still running" in yrs.load(output).gaps[0]
    write("go", "")
    wait_until(lambda: not list(folder.glob("yrs-run-*")))
    profile = yrs.load(output)
    assert (calls("leaf", profile.func_stats()), len(profile.sessions), profile.gaps) == (3, 4, [])


def test_joblibs_pool(folder):
    launcher("joblib")
    source = """
        from joblib import Parallel, delayed
        def leaf(n): return n
        print(sum(Parallel(2)(delayed(leaf)(n) for n in range(9))))
    """
    profile, done = run(source)
    assert (done.stdout, done.stderr) == ("36\n", "yrs: 3 of 3 processes saved\n")
    assert calls("leaf", profile.func_stats()) == 9


@posix_only
def test_celerys_pool(folder):
    launcher("celery")
    source = """
        import celery, os
        app = celery.Celery(broker="filesystem://")
        folders = dict.fromkeys(["data_folder_in", "data_folder_out"], "queue")
        app.conf.broker_transport_options = folders | {"polling_interval": 0.05}
        app.conf.worker_prefetch_multiplier = 10
        @app.task(name="leaf")
        def leaf(n): open(f"done/{n}", "w").close()
    """
    write("tasks.py", source), os.mkdir("queue"), os.mkdir("done")
    python("import tasks; [tasks.leaf.delay(n) for n in range(6)]")
    words = [
        "run",
        "--children",
        "-o",
        "out.prof",
        "celery",
        "-A",
        "tasks",
        "worker",
        "-c",
        "2",
        "--without-mingle",
    ]
    with subprocess.Popen([*YRS, *words], stderr=subprocess.PIPE, text=True) as worker:
        try:
            wait_until(lambda: len(os.listdir("done")) == 6)
        finally:
            worker.terminate()
        errors = worker.communicate(timeout=60)[1]
    profile = yrs.load("out.prof")
    assert (worker.returncode, calls("leaf", profile.func_stats()), profile.gaps) == (0, 6, [])
    assert errors.endswith("yrs: {0} of {0} processes saved\n".format(len(profile.sessions)))
