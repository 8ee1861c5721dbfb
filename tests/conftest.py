import signal
import sys

import pytest

import yappi_rs as yrs

HOOKS = ["setprofile"] if sys.version_info < (3, 12) else ["monitoring", "setprofile"]

# A shell's `&`, and nohup, leave these ignored, which the programs that tests signal would inherit.
for name in "SIGINT", "SIGQUIT", "SIGHUP":
    if hasattr(signal, name) and signal.getsignal(number := signal.Signals[name]) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)


@pytest.fixture(autouse=True)
def clean_profiler(recwarn):
    yield
    yrs.stop()
    yrs.clear_stats()
    yrs.set_context_backend("native_thread")
    yrs.set_tag_callback(None)
    yrs.set_clock_type("cpu")
    assert [str(it.message) for it in recwarn if it.category is yrs.ProfilerWarning] == []
    assert sys.getprofile() is None
    if sys.version_info >= (3, 12):
        assert "yappi_rs" not in [sys.monitoring.get_tool(tool) for tool in range(6)]


@pytest.fixture(params=HOOKS)
def hook(request):
    return request.param


@pytest.fixture
def recording(hook):
    """`with recording(**options):`, once under each hook."""
    return lambda **options: yrs.run(hook=hook, **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
