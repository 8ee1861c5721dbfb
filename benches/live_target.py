"""A process to reach. It does not import yappi_rs, and answers each line of stdin with a figure."""

import os
import sys
import threading
import time

import workloads

IDLE_THREADS, DEPTH, FORKS = 50, 30, 20

_gaps = []


def tick():
    while True:
        began = time.perf_counter()
        time.sleep(0.001)
        _gaps.append(time.perf_counter() - began - 0.001)


def crowd():
    """Starts the idle threads, and one that notes how late it wakes."""
    never = threading.Event()
    for _ in range(IDLE_THREADS):
        threading.Thread(target=workloads.beneath, args=[DEPTH, never.wait], daemon=True).start()
    threading.Thread(target=tick, daemon=True).start()
    return IDLE_THREADS


def longest_hold():
    """Since the last time."""
    time.sleep(0.01)
    longest = max(_gaps)
    _gaps.clear()
    return longest


def fork():
    began = time.perf_counter()
    for _ in range(FORKS):
        os.waitpid(os.fork() or os._exit(0), 0)
    return (time.perf_counter() - began) / FORKS


def work():
    return sum(map(workloads.cpu_seconds, workloads.REALISTIC))


if __name__ == "__main__":
    for line in sys.stdin:
        print(globals()[line.strip()](), flush=True)
