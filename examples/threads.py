"""A small pipeline in which each thread is slow for a different reason.

yrs run examples/threads.py
"""

import json
import queue
import threading
import time
import tomllib

BATCHES = 25
DOCUMENT = "".join(f'[order{n}]\nsku = "A-{n}"\nprices = [{n}, 2.5]\n' for n in range(150))


def fetch():
    time.sleep(0.012)  # Stands in for the network.
    return DOCUMENT


def download(documents):
    for _ in range(BATCHES):
        documents.put(fetch())
    documents.put(None)


def discount(price):
    return min(price * 0.97**step + step / 9 for step in range(12))


def price_orders(orders):
    return {name: sum(map(discount, order["prices"])) for name, order in orders.items()}


def process(documents, results):
    while document := documents.get():
        results.put(price_orders(tomllib.loads(document)))
    results.put(None)


def commit(text):
    time.sleep(len(text) / 1e6)  # Stands in for a database.


def store(results):
    while totals := results.get():
        commit(json.dumps(totals, indent=1))


def main():
    documents, results = queue.Queue(), queue.Queue()
    threads = [
        threading.Thread(target=download, args=[documents], name="download"),
        threading.Thread(target=process, args=[documents, results], name="process"),
        threading.Thread(target=store, args=[results], name="store"),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main()
