"""Hangs, in the usual way. Try `yrs dump PID` on it."""

import asyncio
import os
import threading
import time

import yappi_rs as yrs

accounts_lock, ledger_lock = threading.Lock(), threading.Lock()


def transfer():
    with yrs.tag("transfer"), accounts_lock:
        time.sleep(0.1)
        with ledger_lock:
            pass


def audit():
    with ledger_lock:
        time.sleep(0.1)
        with accounts_lock:
            pass


async def poll_prices():
    await asyncio.sleep(3600)


async def serve():
    await asyncio.gather(*(poll_prices() for _ in range(3)))


if __name__ == "__main__":
    threading.Thread(target=transfer, name="teller", daemon=True).start()
    threading.Thread(target=audit, name="auditor", daemon=True).start()
    print(f"yrs dump {os.getpid()}", flush=True)
    asyncio.run(serve())
