"""Probes alone, cheap enough to leave on: python examples/probes.py"""

import time

import yappi_rs as yrs


@yrs.probe
def load():
    time.sleep(0.01)
    return list(range(50_000))


@yrs.probe
def handle():
    numbers = load()
    with yrs.probe("sum of squares"):
        return sum(n * n for n in numbers)


with yrs.run(probes_only=True):
    for _ in range(5):
        handle()
yrs.snapshot().call_tree().print_all()
