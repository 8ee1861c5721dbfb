"""Three slow kinds of request, each for a different reason.

yrs run -o waits.prof examples/waits.py
yrs show waits.prof --waits
"""

import queue
import select
import socket
import threading
import time

cache_lock = threading.Lock()
connections: queue.Queue[object] = queue.Queue()
connections.put(object())
done = threading.Event()


def render_report() -> None:
    while not done.is_set():
        sum(range(100_000))


def ping() -> None:
    near, far = socket.socketpair()
    with near, far:
        for _ in range(150):
            select.select([near], [], [], 0.001)  # A server that answers in a millisecond.


def refresh_cache() -> None:
    with cache_lock:
        time.sleep(1)


def read_cache() -> None:
    with cache_lock:
        pass


def query() -> None:
    connection = connections.get()
    time.sleep(0.3)
    connections.put(connection)


jobs = [render_report, ping, refresh_cache, read_cache, query, query, query]
threads = [threading.Thread(target=job, name=job.__name__) for job in jobs]
for thread in threads:
    thread.start()
time.sleep(1.2)
done.set()
