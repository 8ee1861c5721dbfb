"""Programs to measure, of 10 to 50 ms each."""

import asyncio
import dataclasses
import difflib
import email
import email.policy
import fractions
import html.parser
import inspect
import queue
import re
import threading
import time

PAGE = "".join(f'<li id="i{n}"><a href="/p?n={n}">Item &amp; {n}</a></li>' for n in range(1200))
MAIL = "From: Ann <a@example.org>\nTo: b@example.org, c@example.org\nSubject: Hello\n\nText\n"
SOURCE = inspect.getsource(dataclasses).splitlines()
EDITED = [line.replace("field", "item") for line in SOURCE]


def parse_html():
    html.parser.HTMLParser().feed(PAGE)


def parse_mail():
    for _ in range(60):
        list(email.message_from_string(MAIL, policy=email.policy.default).items())


def compare_text():
    list(difflib.ndiff(SOURCE[:700], EDITED[:700]))


def compile_patterns():
    re.purge()
    for n in range(120):
        re.compile(rf"(?P<a>[a-f]{{{n}}}|\d+)(?:x|y\w*)*?\s+(\b{n}[^,;]+)$")


def async_pipeline():
    async def stage(source, sink):
        for _ in range(1500):
            await sink.put(await source.get())

    async def main():
        queues = [asyncio.Queue(1) for _ in range(3)]
        queues[0].put_nowait(0)
        await asyncio.gather(*(stage(queues[n - 1], queues[n]) for n in range(3)))

    asyncio.run(main())


def threaded_sums():
    def work():
        total = fractions.Fraction()
        for n in range(2500):
            total += fractions.Fraction(n % 7, 12)
        results.put(total)

    results = queue.Queue()
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def nothing():
    pass


def tiny_calls(times=200_000):
    for _ in range(times):
        nothing()


def recursion(depth=17):
    if depth:
        recursion(depth - 1)
        recursion(depth - 1)


def generator_steps():
    sum(n for n in range(200_000))


def one_loop(times=600_000):
    total = 0
    for n in range(times):
        total ^= n


def long_gaps():
    """Every call is just long enough to make the profiler ask the kernel for the CPU time."""
    for _ in range(1000):
        one_loop(600)


def gevent_switches():
    import gevent

    def work():
        for _ in range(40):
            tiny_calls(20)
            gevent.sleep(0)

    gevent.joinall([gevent.spawn(work) for _ in range(100)])


def beneath(depth, work, *args):
    return beneath(depth - 1, work, *args) if depth else work(*args)


def free_lock(times):
    lock = threading.Lock()
    for _ in range(times):
        with lock:
            pass


def hand_offs(times):
    """Two threads that each block until the other has run."""
    there, back = queue.SimpleQueue(), queue.SimpleQueue()

    def echo():
        for _ in range(times // 2):
            back.put(there.get())

    (thread := threading.Thread(target=beneath, args=(30, echo))).start()
    for _ in range(times // 2):
        there.put(None), back.get()
    thread.join()


def naps(times):
    for _ in range(times):
        time.sleep(1e-5)


def cpu_seconds(work, clock=time.process_time):
    began = clock()
    work()
    return clock() - began


REALISTIC = [parse_html, parse_mail, compare_text, compile_patterns, async_pipeline, threaded_sums]
EXTREME = [tiny_calls, recursion, generator_steps, long_gaps, one_loop]
