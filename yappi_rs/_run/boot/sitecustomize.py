"""Starts the profiler as an interpreter starts, and then gets out of the way.

Any Python that descends from `yrs run --children` imports this, whatever its version and whether
or not it has yappi_rs. So it keeps to syntax that all of them read, and never fails.
"""

import os
import sys


def _boot():  # type: () -> None
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]

    # This file hides the installation's own sitecustomize, which must still run.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        _start()


def _start():  # type: () -> None
    try:
        before = set(sys.modules)
        from yappi_rs._run import agent

        agent.boot(before)
    except Exception as error:
        spool = os.environ.get("YAPPI_RS_SPOOL")
        reason = sys.executable + " could not start yappi_rs: " + str(error)
        try:
            if spool and os.path.exists(os.path.join(spool, ".claimed")):
                with open(os.path.join(spool, "." + str(os.getpid()) + "-0.failed"), "w") as note:
                    note.write(reason)
            else:
                sys.stderr.write("yrs: no profile, because " + reason + "\n")
        except Exception:
            pass


_boot()
