"""A real Dask cluster on loopback."""

import json
import sys

from helpers import execute, write

PRELUDE = """
import json, os, sys, warnings
from distributed import Client, LocalCluster
import yappi_rs as yrs, yappi_rs.dask
def task(n): return os.getpid()
def cluster(**options):
    return LocalCluster(
        host="127.0.0.1", dashboard_address=None, threads_per_worker=2, silence_logs=50, **options)
def on(client, worker, times):
    return client.gather(client.map(task, range(times), workers=[worker], pure=False))[0]
def tasks_by_pid(profile):
    rows = lambda session: profile.func_stats(session_id=session.id, filter={"name": "task"})
    return {session.pid: row.ncall for session in profile.sessions for row in rows(session)}
"""


def run(source):
    return json.loads(execute(sys.executable, write("app.py", PRELUDE + source)).stdout)


def test_a_worker_that_dies_as_the_block_ends_costs_no_other_its_profile(folder):
    found = run("""
def before_reporting(action, dask_worker):
    remove = dask_worker.handlers["plugin-remove"]
    dask_worker.handlers["plugin-remove"] = lambda name: action() or remove(name)
if __name__ == "__main__":
    import time
    with cluster(n_workers=2) as workers, Client(workers) as client:
        slow, dying = client.nthreads()
        with warnings.catch_warnings(record=True), yrs.dask.profile(client) as result:
            on(client, slow, 3)
            client.run(before_reporting, lambda: time.sleep(2), workers=[slow])
            client.run(before_reporting, lambda: os._exit(1), workers=[dying])
        print(json.dumps([list(tasks_by_pid(result.profile).values()), [*result.lost] == [dying]]))
""")
    assert found == [[3], True]


def test_late_joiners_and_retirees_count_and_the_dead_are_reported(folder):
    found = run("""
if __name__ == "__main__":
    with cluster(n_workers=3) as workers, Client(workers) as client:
        steady, retiring, dying = client.nthreads()
        on(client, steady, 100)
        with warnings.catch_warnings(record=True) as caught, yrs.dask.profile(client) as result:
            expected = {on(client, steady, 3): 3, on(client, retiring, 5): 5}
            workers.scale(4)
            client.wait_for_workers(4)
            (late,) = set(client.nthreads()) - {steady, retiring, dying}
            expected[on(client, late, 7)] = 7
            client.retire_workers([retiring], close_workers=True)
            os.kill(on(client, dying, 11), 9)
        import socket; host = os.environ.get("COMPUTERNAME", socket.gethostname())
        print(json.dumps({
            "counts": [tasks_by_pid(result.profile), expected],
            "lost": [list(result.lost), [dying]],
            "warned": [sum(dying in str(it.message) for it in caught), 1],
            "hosts": [list({it.host for it in result.profile.thread_stats()}), [host]],
            "stopped": [client.run(yrs.get_session_id, workers=[steady]), {steady: None}],
        }))
""")
    assert {key: got for key, (got, _) in found.items()} == {k: it for k, (_, it) in found.items()}


def test_workers_that_share_a_process_count_once(folder):
    found = run("""
with cluster(n_workers=2, processes=False, protocol="tcp") as workers, Client(workers) as client:
    with yrs.dask.profile(client) as result:
        for worker in client.nthreads(): on(client, worker, 4)
    print(json.dumps([list(tasks_by_pid(result.profile).values()), result.lost, yrs.is_running()]))
""")
    assert found == [[8], {}, False]


def test_a_worker_whose_process_is_already_recording_is_profiled_too(folder):
    found = run("""
with cluster(n_workers=1, processes=False, protocol="tcp") as workers, Client(workers) as client:
    (worker,) = client.nthreads()
    yrs.start()
    on(client, worker, 1)
    with yrs.dask.profile(client) as result:
        on(client, worker, 2), yrs.clear_stats(), on(client, worker, 4)
    on(client, worker, 8)
    print(json.dumps([[*tasks_by_pid(it).values()] for it in (result.profile, yrs.snapshot())]))
""")
    assert found == [[6], [12]]


def test_the_workers_timelines_line_up(folder):
    found = run("""
import time
def timed(n): return time.time(), time.sleep(0.1)
if __name__ == "__main__":
    with cluster(n_workers=2) as workers, Client(workers) as client:
        with yrs.dask.profile(client, timeline=0.05) as result:
            jobs = (client.submit(timed, it, workers=[it]) for it in client.nthreads())
            print([it.result()[0] for it in jobs])
        result.profile.export("out.trace.json")
""")
    trace = json.loads((folder / "out.trace.json").read_text())
    start = int(trace["metadata"]["start_time_ns"]) / 1e9
    drawn = [it for it in trace["traceEvents"] if it["name"] == "timed"]
    assert len({it["pid"] for it in drawn}) == 2
    for moment, it in zip(found, sorted(drawn, key=lambda it: it["ts"]), strict=True):
        assert -0.001 < moment - (start + it["ts"] / 1e6) < it["dur"] / 1e6 - 0.099
