"""Where the services find their backends."""

import os
import time

DATABASE, CACHE, PARTNER = (os.environ[it] for it in ("DATABASE", "CACHE", "PARTNER"))


def compute(seconds):
    """Holds the GIL for that much CPU time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))
