"""Which line of a function is slow: python examples/lines.py"""

import time

import yappi_rs as yrs


def unique(items):
    seen = []
    for item in items:
        if item not in seen:
            seen.append(item)
    time.sleep(0.01)
    return seen


with yrs.run(lines=[unique]):
    unique([n % 1500 for n in range(3000)])
yrs.snapshot().line_stats().print_all()
