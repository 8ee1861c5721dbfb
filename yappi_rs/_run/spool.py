"""The directory through which the processes of one run find each other.

Each process has a hidden note there, named for its pid and its state, and saves its profile beside
it. Every step is a rename, so a process may be killed at any moment.
"""

import os
import time

# For `boot/sitecustomize.py`, which must be able to leave a note without importing anything.
VARIABLE = "YAPPI_RS_SPOOL"

# How long the first process waits at its end for others that are still running.
_GRACE_SECONDS = 2.0


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def _note(self, name: str, state: str) -> str:
        return os.path.join(self.folder, f".{name}.{state}")

    def claim(self) -> bool:
        """Whether the caller is the first process of the run."""
        try:
            open(os.path.join(self.folder, ".claimed"), "x").close()
        except OSError:
            return False
        return True

    def announce(self, name: str, command: str) -> None:
        with open(self._note(name, "running"), "w", errors="backslashreplace") as note:
            note.write(command)

    def move(self, name: str, old: str, new: str) -> None:
        os.replace(self._note(name, old), self._note(name, new))

    def fail(self, name: str, reason: str) -> None:
        with open(self._note(name, "running"), "w", errors="backslashreplace") as note:
            note.write(reason)
        self.move(name, "running", "failed")

    def profile_path(self, name: str) -> str:
        return os.path.join(self.folder, f"{name}.prof")

    def profiles(self) -> list[str]:
        names = sorted(name for name in os.listdir(self.folder) if not name.startswith("."))
        return [os.path.join(self.folder, name) for name in names]

    def _notes(self) -> list[tuple[int, str, str]]:
        """Each process's pid, state and path."""
        names = (name for name in os.listdir(self.folder) if name[0] == "." and name[1].isdigit())
        return sorted(
            (
                int(name[1:].partition("-")[0]),
                name.rpartition(".")[2],
                os.path.join(self.folder, name),
            )
            for name in names
        )

    def wait_for_others(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            running = (pid for pid, state, _ in self._notes() if state == "running")
            if not any(pid != os.getpid() and _is_alive(pid) for pid in running):
                return
            _sleep(0.01)

    def report(self) -> list[str]:
        """How many processes saved, and a line for each that did not."""
        notes, lines = self._notes(), []
        for pid, state, path in notes:
            if state == "saved":
                continue
            try:
                with open(path, errors="replace") as note:
                    text = note.read(200)
            except OSError:  # It has moved on just now, too late for the output.
                text = ""
            if state == "running":
                fate = "is still running" if _is_alive(pid) else "was killed or crashed"
                text = f"it {fate} ({text})"
            lines.append(f"process {pid} did not save: {text}")
        return [f"{len(notes) - len(lines)} of {len(notes)} processes saved", *lines]

    def remove(self) -> None:
        for name in os.listdir(self.folder):
            os.remove(os.path.join(self.folder, name))
        os.rmdir(self.folder)


_sleep = time.sleep  # The real one, whatever gevent does later.


def _is_alive(pid: int) -> bool:
    if os.name != "posix":  # There `os.kill` would end it.
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return not status.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return True
