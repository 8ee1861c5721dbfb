"""Profiles every worker of a Dask cluster. Needs the `dask` extra, and yappi_rs on every node."""

import threading
import uuid
from typing import Any, Self

try:
    import distributed
except ModuleNotFoundError as error:
    raise ImportError("yappi_rs.dask needs Dask: pip install distributed") from error

from . import _core, _recording
from ._profile import Profile, merge
from ._support import warn

__all__ = ["profile"]

_LOST = "it died or left without sending its profile"

_lock = threading.Lock()
# For each block, its workers in this process, and the subscription that they share.
_blocks: dict[str, tuple[set[str], _core.Subscription]] = {}


class _Collector(distributed.SchedulerPlugin):
    """Keeps each worker's report: its profile, or why there is none."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reports: dict[str, bytes | str] = {}

    async def start(self, scheduler: Any) -> None:
        scheduler.handlers[self.name] = self.report

    def report(self, worker: str, outcome: bytes | str) -> None:
        self.reports[worker] = outcome


async def _take_reports(name: str, dask_scheduler: Any) -> dict[str, bytes | str]:
    # `unregister_worker_plugin` would stop waiting for the other workers as soon as one died.
    dask_scheduler.worker_plugins.pop(name, None)
    await dask_scheduler.broadcast(msg={"op": "plugin-remove", "name": name}, on_error="ignore")
    collector: _Collector = dask_scheduler.plugins[name]
    dask_scheduler.remove_plugin(name)
    del dask_scheduler.handlers[name]
    return collector.reports


class _Recorder(distributed.WorkerPlugin):
    """Runs on every worker, those that join later too. A worker that retires reports as it goes."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options

    async def _report(self, worker: Any, outcome: bytes | str) -> None:
        await getattr(worker.scheduler, self.name)(worker=worker.address, outcome=outcome)

    def _join(self, address: str) -> None:
        with _lock:
            if self.name not in _blocks:
                _blocks[self.name] = set(), _core.Subscription(_recording.request(**self.options))
            _blocks[self.name][0].add(address)

    def _leave(self, address: str) -> bytes | None:
        with _lock:
            if self.name not in _blocks or address not in _blocks[self.name][0]:
                return None
            workers, subscription = _blocks[self.name]
            workers.remove(address)
            if not workers:
                subscription.stop()
            data = subscription.read(True).to_bytes()
            if not workers:
                subscription.close()
                del _blocks[self.name]
            return data

    async def setup(self, worker: Any) -> None:
        self._join(worker.address)
        await self._report(worker, _LOST)

    async def teardown(self, worker: Any) -> None:
        if data := self._leave(worker.address):
            await self._report(worker, data)


class profile:
    """Profile the cluster during a `with` block. `options` are those of `yappi_rs.start()`.

    with yappi_rs.dask.profile(client) as result:
        ...
    result.profile.save("cluster.prof")
    """

    def __init__(self, client: distributed.Client, **options: Any) -> None:
        if client.asynchronous:
            raise _core.YappiError("yappi_rs.dask.profile needs a synchronous client")
        self._client, self._options = client, options
        self._name = f"yappi_rs_{uuid.uuid4().hex}"
        self._profile: Profile | None = None
        #: For each worker whose work is missing, its address and the reason.
        self.lost: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._client.register_plugin(_Collector(self._name), name=self._name)
        try:
            self._client.register_plugin(_Recorder(self._name, self._options), name=self._name)
        except BaseException:
            self._collect()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        reports = self._collect()
        self.lost = {worker: why for worker, why in reports.items() if isinstance(why, str)}
        self._profile = merge(Profile.from_bytes(r) for r in reports.values() if type(r) is bytes)
        for worker, why in self.lost.items():
            warn(f"[worker-lost] the profile lacks {worker}: {why}")

    def _collect(self) -> dict[str, bytes | str]:
        reports: dict[str, bytes | str] = self._client.run_on_scheduler(_take_reports, self._name)
        return reports

    @property
    def profile(self) -> Profile:
        """All workers' work, with a session for each process."""
        if self._profile is None:
            raise _core.YappiError("the profile is ready only after the block has ended")
        return self._profile
