"""What programs written for yappi commonly do, beyond its documented calls."""

import asyncio
import io
import threading

from helpers import calls, in_thread, leaf, repeat, row

import yappi_rs as yrs


def test_the_usual_name_callback_gives_threads_their_own_names(recording):
    yrs.set_context_name_callback(lambda: threading.current_thread().name)
    with recording():
        in_thread(leaf, name="worker")
    assert {it.name for it in yrs.get_thread_stats()} == {"MainThread", "worker"}
    assert not [it for it in threading.enumerate() if it.name.startswith("Dummy")]


def test_no_callback_is_asked_before_its_thread_has_registered(recording):
    seen = set()

    def ask():
        seen.add(threading.current_thread().name)
        return threading.get_ident()

    yrs.set_context_id_callback(ask)
    yrs.set_tag_callback(ask)
    with recording():
        in_thread(leaf, name="worker")
    assert seen == {"MainThread", "worker"}
    assert calls("leaf") == 1


class Shape:
    def area(self):
        pass

    @staticmethod
    def unit():
        pass

    @classmethod
    def make(cls):
        pass


def test_a_name_filter_takes_our_name_and_yappis(recording):
    with recording():
        Shape().area(), Shape.unit(), Shape.make()

    def found(name):
        return [it.name for it in yrs.get_func_stats(filter={"name": name})]

    assert found("unit") == found("Shape.unit") == ["Shape.unit"]
    assert found("make") == found("Shape.make") == ["Shape.make"]
    assert (found("Shape.area"), found("area")) == (["Shape.area"], [])


def test_one_thread_alone_means_one_context_alone_with_an_id_callback(recording):
    context = threading.local()
    yrs.set_context_id_callback(lambda: getattr(context, "id", 1))
    with recording(profile_threads=False):
        repeat(2)
        context.id = 2
        repeat(5)
        context.id = 1
        leaf()
    assert calls("leaf") == 3


def decorated(function):
    """With the calls of `leaf` in each report."""
    reports = []

    def report(_, stats):
        leaf()  # No report counts this one.
        reports.append(calls("leaf", stats))

    return yrs.profile(return_callback=report)(function), reports


def test_the_decorator_starts_from_clean_stats():
    with yrs.run():
        repeat(7)
    function, reports = decorated(repeat)
    function(2), function(3)
    assert reports == [2, 3]
    assert not yrs.is_running()


def test_the_decorator_reports_each_of_two_calls_that_overlap():
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def work(before, tell, wait, after):
        repeat(before), tell.set(), wait.wait(), repeat(after)

    function, reports = decorated(work)
    first = threading.Thread(target=function, args=(2, first_is_in, second_is_in, 0))
    second = threading.Thread(target=function, args=(0, second_is_in, first_is_out, 3))
    first.start(), first_is_in.wait(), second.start(), first.join()
    first_is_out.set(), second.join()
    assert reports == [2, 3]
    assert not yrs.is_running()


def test_the_decorator_records_a_coroutines_body():
    async def work():
        leaf()
        await asyncio.sleep(0)
        leaf()
        return "done"

    function, reports = decorated(work)
    assert asyncio.run(function()) == "done"
    assert reports == [2]


def test_the_private_names_that_recipes_use(recording):
    with recording():
        yrs._yappi._pause(), repeat(2), yrs._yappi._resume()
    functions, threads = [], []
    yrs._yappi.enum_func_stats(functions.append, {"name": "leaf"})
    yrs._yappi.enum_context_stats(threads.append)
    assert [it[:4] for it in functions] == [tuple(row("leaf").values()[:4])]
    assert [it[0] for it in threads] == [yrs._ctx_name_callback()] == ["_MainThread"]
    assert (len(row("leaf")), yrs._yappi.error) == (15, yrs.YappiError)


def test_printing_a_few_rows_one_at_a_time():
    def job():
        pass

    with yrs.run():
        job(), job()
    stats, out = yrs.get_func_stats(filter={"name": "job"}), io.StringIO()
    columns = dict(enumerate(zip(yrs.COLUMNS_FUNCSTATS, [36, 5, 8, 8, 8], strict=True)))
    stats._print_header(out, columns)
    for it in stats[:5]:
        it._print(out, columns)
    heading, line = out.getvalue().splitlines()
    assert heading.split() == list(yrs.COLUMNS_FUNCSTATS) and line.split()[-5:-3] == ["job", "2"]
