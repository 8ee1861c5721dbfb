"""Findings lead to the cause that was planted, and invent none."""

import asyncio
import cProfile
import os
import re
import shlex
import threading
import time

import pytest
from helpers import (
    EMULATOR,
    ROOT,
    cli,
    first_finding_beside_imports,
    has_gil,
    launcher,
    leaf,
    planted_findings,
    profile_of,
    show,
    spin,
    times_waits,
    write,
)
from planted import PROGRAMS

import yappi_rs as yrs

TROUBLES = {"gil", "lock", "blocking", "imbalance", "repeated", "gc"}


def run_planted(name):
    if needs := PROGRAMS[name][3]:
        launcher(needs)
    cli("run", "-o", "a.prof", ROOT / "tests" / "planted.py", name)
    return planted_findings(yrs.load("a.prof"), planted=PROGRAMS[name][1])


@times_waits
@pytest.mark.parametrize("name", [name for name, it in PROGRAMS.items() if it[1]])
def test_a_planted_cause_comes_first(folder, name):
    _, kind, functions, _ = PROGRAMS[name]
    if kind == "gil" and not has_gil():
        pytest.skip("needs the GIL")
    first, *_ = found = run_planted(name)
    assert first.kind == kind and first.function.endswith(functions), found
    assert f"planted.py:{first.lineno})" in first.text
    _, *words = shlex.split(first.command.replace("FILE", "a.prof"))
    assert first.function.rpartition(".")[2] in cli(*words).stdout, words
    lines = cli("show", "a.prof", env=os.environ | {"COLUMNS": "100"}).stdout.splitlines()
    assert len(lines) <= 24 and " ".join(first.text.split()[:4]) in " ".join(
        " ".join(lines).split()
    )


@pytest.mark.parametrize("name", [name for name, it in PROGRAMS.items() if not it[1]])
def test_a_healthy_program_has_no_trouble(folder, name):
    assert [it for it in run_planted(name) if it.kind in TROUBLES] == []


PIPELINES = ["the_middle_of_a_pipeline", "the_start_of_a_pipeline_of_tasks"]


@times_waits
@pytest.mark.parametrize("name", PIPELINES)
def test_a_stage_that_waits_for_its_queue_has_nothing_to_gain(folder, name):
    assert len(run_planted(name)) == 1


SLOW_IMPORT = """
finder = "def find_spec(name, *_): time.sleep(0.3 * (name == 'colorsys'))"
exec(compile(finder, os.__file__, "exec"))  # As a part of the standard library.
sys.meta_path.insert(0, sys.modules[__name__])
import colorsys
"""


@times_waits
@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize(
    "steps",
    ["time.sleep(0.3); {}", "{}; time.sleep(0.3)", SLOW_IMPORT + "{}"],
    ids=["before", "after", "import"],
)
def test_a_wait_outside_its_pipeline_does_not_make_a_script_a_server(folder, name, steps):
    write("app.py", "import os, planted, sys, time\n" + steps.format(f"planted.{name}()"))
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    cli("run", "-o", "a.prof", "app.py", env=os.environ | {"PYTHONPATH": path})
    (stage,) = (it for it in planted_findings(yrs.load("a.prof")) if it.function != "<module>")
    assert stage.function.endswith(PROGRAMS[name][2])
    assert first_finding_beside_imports(yrs.load("a.prof")).function == stage.function


@times_waits
def test_a_stall_at_start_up_is_no_blocking_though_one_in_a_task_from_there_is(folder):
    source = """
    import asyncio, contextlib, time
    from starlette.applications import Starlette
    def load_model(): time.sleep(0.6)
    async def refresh(): time.sleep(0.2)
    @contextlib.asynccontextmanager
    async def lifespan(app):
        load_model()
        task = asyncio.create_task(refresh())
        yield
        await task
    async def main():
        await asyncio.create_task(Starlette(lifespan=lifespan)({"type": "lifespan"}, turn, turn))
    async def turn(*_): await asyncio.sleep(0)
    asyncio.run(main())
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    stalls = [it.function for it in yrs.load("a.prof").findings() if it.kind == "blocking"]
    assert stalls == ["refresh"]


def test_run_opens_with_them(folder):
    write("app.py", "import time\ndef nap(): time.sleep(0.3)\nnap()")
    assert re.search(r"nap \(app.py:2\) slept for \d+ ms", cli("run", "app.py").stdout[:100])


def test_no_command_is_suggested_for_a_file_that_does_not_exist(folder):
    write("app.py", "import time\ndef nap(): time.sleep(0.3)\nnap()")
    printed = cli("run", "app.py").stdout
    assert "$ yrs" not in printed and "-o a.prof" in printed
    cli("run", "-o", "my file.prof", "app.py")
    assert "$ yrs show 'my file.prof' --focus nap" in cli("show", "my file.prof").stdout


@times_waits
def test_they_are_few_in_order_and_can_be_narrowed(folder):
    def nap():
        time.sleep(0.3)

    def work():
        with yrs.tag("napping"):
            nap()
        spin(0.1)

    profile = profile_of(work)
    found = [it for it in profile.findings() if it.kind != "preempted"]
    assert [(it.kind, it.function.split(".")[-1]) for it in found] == [
        ("sleep", "nap"),
        ("cpu", "spin"),
    ]
    assert 0.29 < found[0].seconds < profile.thread_stats()[0].wall_ttot
    assert [it.kind for it in profile.findings(tag="napping")] == ["sleep"]
    profile.save("a.prof")
    printed = show("a.prof", "--findings")["findings"]
    assert [it["text"] for it in printed] == [it.text for it in profile.findings()]


def test_an_installed_package_can_be_the_users_own(folder):
    cli("run", "-o", "a.prof", "-m", "timeit", "-n1", "-r1", "sum(range(10**7))")
    found = yrs.load("a.prof").findings(only="timeit")
    assert [it.module.endswith("timeit.py") for it in found if it.kind == "cpu"] == [True]


def found_in(work):
    return [it for it in profile_of(work).findings() if it.kind != "preempted"]


def nap(seconds):
    time.sleep(seconds)


async def doze(seconds):
    await asyncio.sleep(seconds)


@times_waits
@pytest.mark.parametrize("step", [doze, asyncio.sleep])
def test_round_trips_side_by_side_count_once_and_sleeps_are_none(step):
    async def client():
        for _ in range(10):
            await step(0.03)

    async def clients():
        began = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(20)))
        took.append(time.perf_counter() - began)

    took = []
    found = found_in(lambda: (nap(0.55), asyncio.run(clients())))
    gains = [it.seconds for it in found if it.kind == "repeated"]
    assert len(gains) == (step is doze) and all(0.25 < it < took[0] for it in gains), found


@times_waits
def test_a_scripts_own_blocks_do_not_make_it_a_service():
    def download():
        time.sleep(0.5)

    def script():
        download()
        for _ in range(5):
            with yrs.tag("part"):
                nap(0.005)

    async def part():
        with yrs.tag("part"):
            await doze(0.005)

    async def fetch():
        await asyncio.sleep(0.5)

    async def with_tasks():
        await fetch()
        await asyncio.gather(*(part() for _ in range(5)))

    assert found_in(script)[0].function.endswith("download")
    assert found_in(lambda: asyncio.run(with_tasks()))[0].function.endswith("fetch")


@times_waits
def test_a_stall_does_not_explain_the_awaiting_before_it():
    async def stall():
        nap(0.25)

    async def main():
        await asyncio.create_task(doze(0.2))
        await asyncio.create_task(stall())

    assert {it.kind for it in found_in(lambda: asyncio.run(main()))} == {"blocking", "await"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (time.sleep, r"^request \(\S+\) blocked the event loop in client\.call "),
        (nap, r"nap \(\S+\), called from client\.call, blocked the event loop for"),
    ],
)
def test_a_stall_names_the_librarys_coroutine_on_the_right_side_of_the_users_function(
    function, expected
):
    library = {"__name__": "client"}
    source = "async def call(function): function(0.15)"
    exec(compile(source, "/lib/python3.13/site-packages/client.py", "exec"), library)

    async def request():
        await library["call"](function)

    async def main():
        await asyncio.create_task(request())

    (found,) = (it for it in found_in(lambda: asyncio.run(main())) if it.kind == "blocking")
    assert re.search(expected, found.text)


def test_a_stall_with_none_of_the_users_code_names_the_librarys():
    library = {"__name__": "client", "time": time}
    source = "async def call(): time.sleep(0.15)"
    exec(compile(source, "/lib/python3.13/site-packages/client.py", "exec"), library)
    with yrs.run():
        for _ in range(2):
            asyncio.run(library["call"]())
    (found,) = (it for it in yrs.snapshot().findings() if it.kind == "blocking")
    assert found.text.startswith("client.call blocked the event loop 2 times")


@times_waits
def test_a_busy_machine_makes_no_stalls(busy_processor):
    async def step():
        spin(0.002)
        for _ in range(15):
            os.sched_yield()

    async def main():
        for _ in range(10):
            await asyncio.create_task(step())

    assert "blocking" not in {it.kind for it in found_in(lambda: asyncio.run(main()))}


@times_waits
def test_like_threads_gain_the_time_of_one():
    def work():
        spin(0.02), time.sleep(0.5)

    def main():
        threads = [threading.Thread(target=work) for _ in range(3)]
        [it.start() for it in threads], [it.join() for it in threads]

    first, *_ = found_in(main)
    assert first.kind == "sleep" and first.seconds < 0.9


@times_waits
def test_a_greenlets_parking_counts_once_and_joining_not_at_all(folder):
    source = """
    import gevent
    def ask(): gevent.sleep(0.2)
    def handle(): ask(), ask(), ask()
    gevent.joinall([gevent.spawn(handle) for _ in range(10)])
    """
    cli("run", "-o", "a.prof", write("app.py", source))
    (found,) = (it for it in yrs.load("a.prof").findings() if it.kind == "await")
    assert found.function == "ask" and 0.55 < found.seconds < 1.1


@times_waits
def test_processes_are_uneven_only_if_they_ran_together(folder):
    source = """
    import multiprocessing, sys, time
    def job(seconds): time.sleep(float(seconds))
    if __name__ == "__main__":
        if len(sys.argv) == 2: job(sys.argv[1])
        else:
            with multiprocessing.Pool(2) as pool: pool.map(job, [LONG] + [0.05] * 4, 1)
    """.replace("LONG", "8" if EMULATOR else "1.5")  # There the workers take seconds to start.
    write("app.py", source)
    for number, seconds in enumerate([0.02, 0.02, 0.4]):
        cli("run", "-o", f"{number}.prof", "app.py", seconds)
    assert "uneven" not in cli("show", "0.prof", "1.prof", "2.prof").stdout
    cli("run", "-o", "a.prof", "--children", "app.py")
    first = first_finding_beside_imports(yrs.load("a.prof"))
    assert "uneven over 2 processes" in first.text


def test_a_slow_import_is_followed_through_the_users_modules(folder):
    write("helpers.py", "import fastapi")
    cli("run", "-o", "a.prof", write("app.py", "import helpers"))
    assert any("slowest was fastapi" in it.text for it in yrs.load("a.prof").findings())


def test_having_none_is_explained(folder):
    loop = asyncio.new_event_loop()
    loop.call_later(0.2, loop.stop)
    profile_of(loop.run_forever).save("idle.prof")
    loop.close()
    assert "waiting is idle" in cli("show", "idle.prof", "--findings").stdout
    assert yrs.Profile().findings() == []
    profile_of(leaf).save("short.prof")
    assert "nothing took long enough" in cli("show", "short.prof", "--findings").stdout
    cProfile.runctx("spin(0.05)", {"spin": spin}, {}, "a.pstats")
    assert "need call paths" in cli("show", "a.pstats", "--findings").stdout
