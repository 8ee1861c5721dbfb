"""Prints every figure in docs/performance.md: python benches/run.py [SECTION ...]"""

import contextlib
import cProfile
import difflib
import functools
import pstats
import statistics
import sys
import threading
import time
import timeit

import instructions
import live
import programs
import scaling
import service
import workloads
from profilers import cprofile, empty_hook, light, ours, slowdowns, yappi
from workloads import cpu_seconds

import yappi_rs as yrs
from yappi_rs.wsgi import ProfileMiddleware


def show(label, *figures):
    cells = (f"{it:12.2f}" if isinstance(it, float) else f"{it:>12}" for it in figures)
    print(f"{label:34}", *cells, flush=True)


def mean_slowdowns(works, profilers, verbose=False):
    rows = []
    for work in works:
        rows.append(slowdowns(work, profilers))
        if verbose:
            show(work.__name__, *rows[-1].values())
    return {name: statistics.geometric_mean(row[name] for row in rows) for name in profilers}


def comparable():
    """Before 3.12, cProfile and the empty hook do not see other threads."""
    return workloads.REALISTIC[: None if sys.version_info >= (3, 12) else -1]


def overhead():
    """Slowdown against the plain program."""
    profilers = {"empty hook": empty_hook, "yappi_rs": ours(), "cProfile": cprofile()}
    profilers |= {"light": light} if sys.version_info >= (3, 12) else {}
    profilers |= {"yappi wall": yappi("wall"), "yappi cpu": yappi("cpu")}
    show("", *profilers)
    mean = mean_slowdowns(comparable(), profilers, verbose=True)
    show("geometric mean", *mean.values())
    show("added time over cProfile's", *((it - 1) / (mean["cProfile"] - 1) for it in mean.values()))
    mean_slowdowns(workloads.EXTREME, profilers, verbose=True)


def options():
    """Mean slowdown with each option."""

    @contextlib.contextmanager
    def tagged():
        with ours()(), yrs.tag("request"):
            yield

    def stopped():
        with ours()():
            workloads.tiny_calls(10)
        return contextlib.nullcontext()

    backends = {"default": ours(), "greenlet backend": ours(backend="greenlet")}
    profilers = backends | {"inside a tag": tagged, "after stop()": stopped}
    profilers |= {"setprofile": ours(hook="setprofile"), "builtins": ours(builtins=True)}
    profilers |= {"cProfile with builtins": cprofile(builtins=True)}
    for name, slowdown in mean_slowdowns(comparable(), profilers).items():
        show(name, slowdown)
    for name, slowdown in slowdowns(workloads.gevent_switches, backends).items():
        show(f"gevent, {name}", slowdown)


def parallel():
    """Nanoseconds added to each call, with one busy thread and with two."""
    calls = 2_000_000

    def per_call(threads, profiler):
        def work(times):
            space = {}  # A function of its own, so that the threads share no Python object.
            exec("def f(): pass\ndef run(n):\n    for _ in range(n): f()", space)
            times.append(cpu_seconds(lambda: space["run"](calls), time.thread_time))

        times = []
        workers = [threading.Thread(target=work, args=[times]) for _ in range(threads)]
        with profiler():
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
        return statistics.mean(times) / calls * 1e9

    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    show("with the GIL" if has_gil else "without a GIL", "empty hook", "yappi_rs")
    for threads in 1, 2:
        profilers = contextlib.nullcontext, empty_hook, ours()
        plain, *others = (min(per_call(threads, it) for _ in range(5)) for it in profilers)
        show(f"{threads} busy", *(it - plain for it in others))


def distortion():
    """CPU time shown over that of the plain program: the median of nine rounds."""
    import yappi as original

    def reading(module, profiler, less_overhead=False):
        def shown(work):
            with profiler():
                work()
                (row,) = (it for it in module.get_func_stats() if it.name == work.__name__)
            return row.ttot - (row.overhead_ttot if less_overhead else 0)

        return shown

    def with_cprofile(work):
        with cProfile.Profile(builtins=False) as profile:
            work()
        entries = pstats.Stats(profile).stats
        return max(entry[3] for key, entry in entries.items() if key[2] == work.__name__)

    ways = {"yappi_rs": reading(yrs, ours(), True), "--raw": reading(yrs, ours())}
    ways["builtins"] = reading(yrs, ours(builtins=True), True)
    ways |= {"cProfile": with_cprofile, "yappi wall": reading(original, yappi("wall"))}
    show("", *ways)
    for work in [*workloads.REALISTIC[:-1], *workloads.EXTREME]:
        rounds = [[it(work) / cpu_seconds(work) for it in ways.values()] for _ in range(9)]
        show(work.__name__, *map(statistics.median, zip(*rounds, strict=True)))


def probes():
    """Nanoseconds added by a probe."""
    space = {"yrs": yrs, "plain": workloads.nothing, "probed": yrs.probe(workloads.nothing)}

    def cost(statement):
        return min(timeit.repeat(statement, globals=space, number=200_000, repeat=9)) / 2e5 * 1e9

    show("", "function", "region")
    for name, profiler in (
        ("probes only", ours(probes_only=True)),
        ("stopped", contextlib.nullcontext),
    ):
        with profiler():
            show(
                name,
                cost("probed()") - cost("plain()"),
                cost("with yrs.probe('r'): pass") - cost("pass"),
            )


def lines():
    """Slowdown with lines recorded."""
    from line_profiler import LineProfiler

    def worst_case():
        for x in range(10_000_000):
            y = x  # noqa: F841

    hot = [difflib.Differ._fancy_replace, difflib.SequenceMatcher.get_matching_blocks]
    show("", "lines only", "with calls", "calls only", "line_profiler")
    for work, chosen in (worst_case, [worst_case]), (workloads.compare_text, hot):
        profilers = {"only": ours(lines=chosen, probes_only=True), "with": ours(lines=chosen)}
        found = slowdowns(work, profilers | {"calls": ours()}, 3 if work is worst_case else 9)
        # Last, because line_profiler replaces the functions' code.
        found |= slowdowns(work, {"peer": functools.partial(LineProfiler, *chosen)}, 1)
        show(work.__name__, *found.values())


def requests():
    """Microseconds for a whole request."""
    names = [f"call_{number}" for number in range(1000)]
    space = {}
    exec("\n".join(f"def {name}(): pass" for name in names), space)
    exec("def busy(): " + "; ".join(f"{name}()" for name in names), space)

    def server(view, wrap=lambda app: app, block=contextlib.nullcontext):
        app = wrap(lambda *_: [view() or b""])

        def request():
            with block():
                list(app({"REQUEST_METHOD": "GET"}, None))

        return request

    def compare(ways):
        views = space["busy"], workloads.nothing
        servers = [server(view, **how) for how in ways.values() for view in views]
        rounds = [[timeit.timeit(it, number=100) * 1e4 for it in servers] for _ in range(40)]
        best = [min(times) for times in zip(*rounds, strict=True)]
        for at, label in enumerate(ways):
            show(label, *best[2 * at : 2 * at + 2])

    tagged, plain = {"block": lambda: yrs.tag("request")}, {"wrap": ProfileMiddleware}
    reading = {"wrap": functools.partial(ProfileMiddleware, on_profile=lambda it, _: it.tags)}
    show("", "1,000 calls", "empty")
    with ours()():
        compare({"under tag()": tagged, "middleware": plain, "with a profile of each": reading})
        leave = threading.Event()
        for _ in range(500):
            threading.Thread(target=leave.wait).start()
        compare({"middleware, 500 idle threads": plain})
        leave.set()


def waits():
    """Microseconds of CPU time for each operation, from under 30 frames."""
    profilers = {"plain": contextlib.nullcontext, "waits=False": ours(waits=False), "on": ours()}
    show("", *profilers)
    for work, times in (
        (workloads.free_lock, 100_000),
        (workloads.hand_offs, 2000),
        (workloads.naps, 1000),
    ):
        best = dict.fromkeys(profilers, float("inf"))
        for name, profiler in [*profilers.items()] * 9:
            with profiler():
                best[name] = min(
                    best[name], cpu_seconds(functools.partial(workloads.beneath, 30, work, times))
                )
        show(work.__name__, *(it / times * 1e6 for it in best.values()))


SECTIONS = [
    instructions.instructions,
    instructions.cache_misses,
    overhead,
    options,
    parallel,
    distortion,
    probes,
    lines,
    requests,
    waits,
]
SECTIONS += [
    functools.wraps(it)(functools.partial(it, show))
    for it in (
        programs.programs,
        service.service,
        service.budget,
        service.longevity,
        service.soak,
        live.reaching,
        live.paused,
        scaling.growth,
        scaling.reading,
        scaling.merging,
    )
]

if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"unknown section {unknown.pop()}; choose from {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"\n{name}, Python {sys.version.split()[0]}: {by_name[name].__doc__}")
        by_name[name]()
