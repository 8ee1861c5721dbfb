"""A Celery task that waits for a slow service. The broker is a folder, so no server is needed."""

import os
import time

from celery import Celery

FOLDER = os.path.abspath("celery-files")
os.makedirs(FOLDER, exist_ok=True)
app = Celery(broker="filesystem://", backend=f"file://{FOLDER}")
app.conf.broker_transport_options = {
    name: FOLDER for name in ("data_folder_in", "data_folder_out", "control_folder")
}
app.conf.worker_enable_remote_control = False


def fetch_prices() -> list[int]:
    time.sleep(0.5)  # Stands for a slow service.
    return [3, 4]


@app.task
def invoice() -> int:
    return sum(fetch_prices())
