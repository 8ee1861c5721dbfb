"""Starts the profiler as an interpreter starts, and then gets out of the way.

Any Python that descends from `yrs run --children` imports this, whatever its version and whether
or not it has yappi_rs. So it keeps to syntax that all of them read.
"""

import marshal
import os
import sys

_HERE = os.path.dirname(__file__)


def _boot():  # type: () -> None
    _forget_folder(_HERE)
    encoded, arrival = os.environ.get("YAPPI_RS_RUN"), os.environ.pop("YAPPI_RS_ARRIVAL", "")
    plan = encoded and marshal.loads(bytes(bytearray.fromhex(encoded)))
    if plan:
        plan.update(encoded=encoded, boot_folder=_HERE)
        # A program that embeds Python, as uWSGI does, may exec itself where we cannot see it.
        is_embedded = not getattr(sys, "orig_argv", True)
        variables = plan["variables"] if arrival == "launch" else {}
        _restore_environment(variables, plan["children"] or is_embedded)
        if not (arrival or plan["children"] or plan["launcher"] == os.getpid()):
            plan = None

    # This file hides the installation's own sitecustomize, which must still run.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        if plan:
            try:
                before = set(sys.modules)
                _import_package(bool(arrival) or not plan["children"], plan["children"])
                __import__("yappi_rs._run.agent", fromlist=["start"]).start(plan, arrival, before)
            except Exception as error:
                _report(error, arrival, plan["spool"])


def _forget_folder(folder):  # type: (str) -> None
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)


def _restore_environment(variables, is_handed_on):  # type: (dict[str, str], bool) -> None
    """At most what leads the next Python here is left."""
    path = [it for it in os.environ.pop("PYTHONPATH", _HERE).split(os.pathsep) if it != _HERE]
    if path:
        os.environ["PYTHONPATH"] = os.pathsep.join(path)
    os.environ.update(variables)
    if is_handed_on:
        theirs = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = _HERE + os.pathsep + theirs if theirs else _HERE
    else:
        del os.environ["YAPPI_RS_RUN"]


def _import_package(is_asked_for, children):  # type: (bool, bool) -> None
    """The environment that the user named borrows the launcher's copy, if it has none."""
    try:
        __import__("yappi_rs")
        return
    except ImportError:
        if not is_asked_for and os.environ.get("YAPPI_RS_BORROWER") != sys.prefix:
            raise
    lender = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
    sys.path.append(lender)
    try:
        __import__("yappi_rs")
    except Exception:
        message = "yappi_rs is not installed for it, and this copy was built for another Python"
        raise ImportError(message)  # noqa: B904
    finally:
        _forget_folder(lender)
    if children:
        os.environ["YAPPI_RS_BORROWER"] = sys.prefix


def _begun(spool):  # type: (str) -> list[str]
    return [name for name in os.listdir(spool) if name.endswith(".running")]


def _report(error, arrival, spool):  # type: (Exception, str, str) -> None
    reason = sys.executable + " could not start yappi_rs: " + str(error)
    try:
        if arrival:
            sys.stderr.write("yrs: " + reason + "\n")
            sys.stderr.flush()
        # A subinterpreter cannot load us, but its process has.
        is_known = any(it.startswith("." + str(os.getpid()) + "-") for it in _begun(spool))
        if arrival == "exec" or not (arrival or is_known):
            name = ".%d-%x.failed" % (os.getpid(), int(__import__("time").time() * 1e9))  # noqa: UP031
            with open(os.path.join(spool, name), "w") as note:
                note.write(reason)
    except Exception:
        pass
    if arrival == "launch":  # It is refused before any of the program has run.
        os._exit(2)


_boot()
