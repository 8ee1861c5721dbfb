"""A budget times every request, records some of them whole, and says which figures are which."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import (
    calls,
    checked_json,
    cli,
    leaf,
    posix_only,
    profile_of,
    python,
    repeat,
    row,
    spin,
    together,
    wait_until,
)

import yappi_rs as yrs
from yappi_rs import asgi, wsgi

MANY = 3000


def is_hooked():
    if sys.version_info < (3, 12):
        return sys.getprofile() is not None
    return any(sys.monitoring.get_tool(it) == "yappi_rs" for it in range(6))


def stats_of(tag, profile):
    return next(it for it in profile.tag_stats() if it.tag == tag)


def leaves(tag, profile):
    return calls("leaf", profile.func_stats(tag=tag))


def tagged(times=MANY, tag="job"):
    for _ in range(times):
        with yrs.tag(tag):
            repeat(300)


def wsgi_app(environ, start_response):
    start_response("200 OK", [])
    repeat(100)
    yield b""
    repeat(200)


def through_wsgi(times=MANY, **options):
    app = wsgi.ProfileMiddleware(wsgi.ProfileMiddleware(wsgi_app), tag=lambda _: "job", **options)
    for _ in range(times):
        body = app({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *_: None)
        list(body), body.close()


async def asgi_app(scope, receive, send):
    async def part():
        await asyncio.sleep(0)
        repeat(100)

    await asyncio.gather(part(), part(), asyncio.to_thread(repeat, 100))
    await send({"type": "http.response.start"}), await send({"type": "http.response.body"})


def through_asgi():
    async def send(message):
        pass

    async def client():
        for _ in range(MANY // 10):
            await app({"type": "http", "method": "GET", "path": "/"}, None, send)

    async def main():
        await asyncio.gather(*(client() for _ in range(10)))

    app = asgi.ProfileMiddleware(asgi_app, tag=lambda _: "job")
    asyncio.run(main())


def on_threads():
    together(*[lambda: tagged(MANY // 4)] * 4)


@pytest.mark.parametrize("serve", [tagged, through_wsgi, through_asgi, on_threads])
def test_every_request_is_counted_and_each_recorded_one_is_whole(serve):
    profile = profile_of(serve, budget=0.02)
    stats = stats_of("job", profile)
    assert stats.count == MANY and 0 < stats.nrecorded < MANY
    assert leaves("job", profile) == 300 * stats.nrecorded
    assert stats.p50 <= stats.p99 <= stats.tmax < stats.elapsed
    assert 0 < sum(it.seconds for it in profile.breakdown("job")) < stats.elapsed
    assert stats.is_partial and all(it.is_partial for it in profile.func_stats())


def test_without_a_budget_every_request_is_recorded():
    stats = stats_of("job", profile_of(tagged, 7))
    assert (stats.count, stats.nrecorded, stats.is_partial) == (7, 7, False)


def test_no_hook_is_on_between_bursts_or_afterwards():
    with yrs.run(budget=0.02):
        seen = [tagged(1) or is_hooked() for _ in range(MANY)]
        assert yrs.is_running()
    assert 0 < sum(seen) < MANY and not is_hooked()


def test_windows_have_whole_requests_and_add_up():
    def serve():
        for _ in range(MANY // 10):
            with yrs.tag("job"):
                repeat(100), windows.append(yrs.snapshot(reset=True)), repeat(200)

    windows = []
    windows.append(profile_of(serve, budget=0.05))
    for window in windows:
        recorded = sum(it.nrecorded for it in window.tag_stats() if it.tag == "job")
        assert leaves("job", window) == 300 * recorded
    stats = stats_of("job", yrs.merge(windows))
    assert stats.count == MANY // 10 and stats.nrecorded > 0


def test_a_request_that_costs_too_much_is_counted_and_none_of_its_work_is():
    def long_request():
        with yrs.tag("job"):
            assert is_hooked()
            wait_until(lambda: repeat(100_000) or not is_hooked())

    profile = profile_of(long_request, budget=0.0001)
    stats = stats_of("job", profile)
    assert (stats.count, stats.nrecorded, calls("leaf", profile.func_stats())) == (1, 0, 0)


def test_a_task_that_outlives_its_request_is_no_part_of_it():
    async def later():
        await asyncio.sleep(0.01)
        repeat(50)

    async def main():
        with yrs.tag("job"):
            task = asyncio.create_task(later())
            leaf()
        with yrs.tag("other"):
            await task

    profile = profile_of(lambda: asyncio.run(main()), budget=0.5)
    assert (stats_of("job", profile).nrecorded, leaves("job", profile)) == (1, 1)


@pytest.mark.parametrize("options", [{"budget": 0.5}, {}])
def test_a_request_has_all_its_awaits_where_recording_begins_inside_its_coroutine(options):
    async def at_once():
        pass

    async def nap():
        await asyncio.sleep(0.05)

    async def main():
        with yrs.run(**options), yrs.tag("job"):
            await at_once()
            await nap()

    asyncio.run(main())
    largest = yrs.snapshot().breakdown("job")[0]
    assert (largest.kind, largest.function) == ("sleep", "nap")


def test_a_program_with_no_requests_gets_bursts_on_any_thread():
    def work():
        wait_until(lambda: repeat(100_000) or calls("leaf"))

    with yrs.run(budget=0.02):
        (thread := threading.Thread(target=work)).start(), thread.join()
    assert row("leaf").is_partial and row("leaf").ncall > 0


def test_a_capture_is_exact_and_the_budget_resumes_after_it():
    with yrs.run(budget=0.02):
        tagged()
        with yrs.capture() as captured:
            tagged(100, "exact")
        tagged(tag="later")
    assert calls("leaf", captured.profile.func_stats()) == 30_000
    assert not row("leaf", captured.profile.func_stats()).is_partial
    assert stats_of("exact", yrs.snapshot()).nrecorded == 100
    assert stats_of("later", yrs.snapshot()).nrecorded < MANY


def test_an_inner_middleware_gets_the_profiles_of_recorded_requests_and_keeps_no_hook_on():
    def deliver(profile, _environ):
        given.append(calls("leaf", profile.func_stats()))

    def serve():
        for _ in range(MANY):
            body = app({"REQUEST_METHOD": "GET"}, lambda *_: None)
            list(body), body.close()

    given, app = [], wsgi.ProfileMiddleware(wsgi.ProfileMiddleware(wsgi_app, on_profile=deliver))
    recorded = stats_of("GET <no route>", profile_of(serve, budget=0.02)).nrecorded
    assert given == [300] * recorded and 0 < recorded < MANY


def test_only_recorded_requests_have_profiles_of_their_own():
    given = []
    options = {"on_profile": lambda it, _: given.append(it), "keep_slowest": 2}
    profile = profile_of(lambda: through_wsgi(**options), budget=0.02)
    assert len(given) == stats_of("job", profile).nrecorded < MANY
    assert {calls("leaf", it.func_stats()) for it in given} == {300}


@pytest.mark.parametrize("ending", ["exhausted", "raises", "closed early", "dropped"])
def test_a_timed_response_is_counted_once_and_closed_once_however_it_ends(ending):
    class Body:
        def __iter__(self):
            yield b"first"
            if ending == "raises":
                raise OSError

        def close(self):
            closed.append(self)

    def view(_, start_response):
        start_response("200 OK", [])
        return Body()

    def serve():
        for _ in range(20_000):
            body = app({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *_: None)
            with contextlib.suppress(OSError):
                chunks.extend(itertools.islice(body, 1 if ending == "closed early" else None))
            if ending != "dropped":
                body.close()

    app, chunks, closed = wsgi.ProfileMiddleware(view, start=False), [], []
    (stats,) = (it for it in profile_of(serve, budget=0.0001).tag_stats() if it.tag)
    assert stats.count == len(chunks) == 20_000 > stats.nrecorded
    assert len(closed) == (0 if ending == "dropped" else 20_000)


def test_the_programs_own_start_is_exact_under_the_budget_of_yrs_run(folder):
    source = """if 1:
        import yappi_rs as yrs
        def leaf(): pass
        def serve(tag):
            for _ in range(2000):
                with yrs.tag(tag): [leaf() for _ in range(300)]
        serve("before"), yrs.start(), serve("exact"), yrs.stop(), serve("after")
        [it] = [it for it in yrs.get_func_stats() if it.name == "leaf"]
        print(it.ncall, it.is_partial)
        """
    assert cli("run", "--budget", "2%", "-o", "a.prof", "-c", source).stdout == "600000 False\n"
    whole = {
        it.tag: it.nrecorded == 2000 for it in yrs.load("a.prof").tag_stats() if it.count == 2000
    }
    assert whole == {"before": False, "exact": True, "after": False}


@posix_only
def test_a_forked_child_has_a_budget_of_its_own_and_no_warning(folder):
    source = """
        import os, time, yappi_rs as yrs
        def leaf(): pass
        def serve(times):
            for _ in range(times):
                with yrs.tag("job"): [leaf() for _ in range(3000)]
        yrs.start(budget=0.02), serve(500)
        if not os.fork(): serve(1), time.sleep(1), serve(699)
        else: os.wait()
        [it] = [it for it in yrs.snapshot().tag_stats() if it.tag]
        print(it.count, 0 < it.nrecorded < it.count, flush=True)
        """
    done = python(source, env=os.environ | {"PYTHONWARNINGS": "error"})
    assert (done.stdout, done.stderr) == ("700 True\n500 True\n", "")


@pytest.fixture
def sampled(folder):
    """One route makes 20 queries in each request. The other is rare, and all recorded."""

    def books():
        for _ in range(20):
            database.execute("select length(randomblob(100000))").fetchall()
            repeat(200)

    def report():
        spin(0.02)

    def serve():
        for n in range(300):
            with yrs.tag("books"):
                books()
            if n % 150 == 0:
                with yrs.capture(), yrs.tag("report"):
                    report()

    database = sqlite3.connect(":memory:")
    (profile := profile_of(serve, budget=0.002)).save("a.prof")
    database.close()
    return profile


def test_views_speak_for_each_request_and_say_from_how_many(sampled):
    recorded = sum(it.nrecorded for it in sampled.tag_stats() if it.tag)
    first = next(it for it in sampled.findings() if it.kind != "preempted")
    assert "randomblob(?)) 20 times in each request" in first.text
    assert first.text.endswith(f"Estimated from {recorded:,} of 302 requests.")
    assert cli("show", "a.prof", "--by", "operation").stdout.split()[:2] == ["per", "request"]
    assert " 20.0 " in f" {cli('show', 'a.prof', '--by', 'operation').stdout}"
    for view in "--breakdown", "--by=tag", "--tree":
        assert f"{recorded:,} of 302 requests were recorded" in cli("show", "a.prof", view).stdout
    checked_json(cli("show", "a.prof", "--by", "tag", "--json").stdout)


def test_a_sample_passes_for_exact_in_no_export_or_gate(sampled):
    for name in "a.pstats", "a.callgrind", "a.pb.gz", "a.folded", "a.svg":
        assert "a budget recorded only in bursts" in cli("export", "a.prof", "-o", name).stderr
    cli("export", "a.prof", "-o", "a.html")
    assert row("books", yrs.load("a.pstats").func_stats()).is_partial
    for by, rule in ("function", "ncall>+1"), ("operation", "ncall>+1"), ("tag", "nqueries>+1"):
        gate = cli("diff", "a.prof", "a.prof", "--by", by, "--fail-on", rule, status=2)
        assert "only a sample" in gate.stderr
    cli("diff", "a.prof", "a.prof", "--fail-on", "count>+0", "--fail-on", "p99>+1ms")


def test_profiles_with_and_without_a_budget_merge():
    exact, sample = profile_of(tagged, 10), profile_of(tagged, budget=0.02)
    both = yrs.Profile.from_bytes(yrs.merge([exact, sample]).to_bytes())
    stats = stats_of("job", both)
    assert (stats.count, stats.nrecorded) == (MANY + 10, stats_of("job", sample).nrecorded + 10)
    assert (
        leaves("job", both) == 300 * stats.nrecorded and row("leaf", both.func_stats()).is_partial
    )


def test_a_route_that_turns_slow_leaves_evidence():
    def stall():
        time.sleep(0.1)

    def serve():
        tagged()
        for _ in range(8):
            with yrs.tag("job"):
                stall()

    profile = profile_of(serve, budget=0.02, keep_slowest=2)
    assert calls("stall", profile.func_stats(tag="job")) > 0
    assert "stall" in next(it for it in profile.findings() if it.kind == "outlier").text


@pytest.mark.parametrize("threads", [0, 1])
def test_a_slow_spell_is_not_scaled_up_to_every_request(threads):
    def always():
        time.sleep(0.002)

    def rarely():
        time.sleep(0.1)

    def serve():
        with ThreadPoolExecutor(1) as pool:
            for number in range(1500):
                with yrs.tag("job"):
                    always()
                    if 1400 <= number < 1410:
                        pool.submit(rarely).result() if threads else rarely()

    profile = profile_of(serve, budget=0.02)
    found = {it.function.rpartition(".")[2]: it for it in profile.findings() if it.kind == "sleep"}
    assert calls("rarely", profile.func_stats(tag="job")) >= 3
    assert next(iter(found)) == "always"
    assert "rarely" not in found or found["rarely"].seconds < 1.5
    assert stats_of("job", profile).count == 1500


@pytest.mark.parametrize(
    "options",
    [
        *({"budget": it} for it in (0, 1, 2, "2%", True, float("nan"))),
        {"budget": 0.1, "probes_only": True},
        {"budget": 0.1, "profile_threads": False},
    ],
)
def test_a_bad_budget_is_refused(options):
    with pytest.raises(yrs.YappiError, match="budget"):
        yrs.start(**options)
    assert not yrs.is_running()
