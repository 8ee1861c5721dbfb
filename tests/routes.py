"""A service of sixty routes, whose two like-named functions share a lock: python routes.py NAME"""

import sys
import threading
import time

import yappi_rs as yrs

lock = threading.Lock()


def make(seconds):
    def handle():
        time.sleep(seconds)

    return handle


def make_holder():
    def handle():
        with lock:
            time.sleep(0.3)  # The culprit.

    return handle


def wait_for_lock():
    time.sleep(0.05)
    with lock:
        pass


def serve(requests):
    for route, handler in requests:
        with yrs.tag(route):
            handler()


def main(name):
    quick = [(f"GET /{name}/{n}", make(0.001 + n / 5000)) for n in range(30)] * 3
    work = {"quick": quick, "holder": [("POST /hold", make_holder())]}
    if name == "a":
        work["waiter"] = [("GET /wait", wait_for_lock)]
    threads = [threading.Thread(target=serve, args=[work[it]], name=f"{name} {it}") for it in work]
    for thread in threads:
        thread.start()
    while any(it.is_alive() for it in threads):  # As a server's main thread, it joins nothing.
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
