import functools
import os
import signal
import subprocess
import sys
import threading

import pytest
from helpers import EMULATOR, ROOT, cli, tool, wait_until

import yappi_rs as yrs

HOOKS = ["setprofile"] if sys.version_info < (3, 12) else ["monitoring", "setprofile"]

# A shell's `&`, and nohup, leave these ignored, which the programs that tests signal would inherit.
for name in "SIGINT", "SIGQUIT", "SIGHUP":
    if hasattr(signal, name) and signal.getsignal(number := signal.Signals[name]) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)

# The tests read their programs' output as UTF-8, which on Windows is not the default for a pipe.
if os.name == "nt":
    os.environ["PYTHONIOENCODING"] = "utf-8:backslashreplace"

if EMULATOR == "Wine":
    import trio

    trio.run = functools.wraps(trio.run)(lambda *_: pytest.skip("trio cannot poll under Wine"))


def pytest_itemcollected(item):
    """Each test is marked with the name of its folder."""
    item.add_marker(item.path.parent.name)


def pytest_addoption(parser):
    parser.addoption(
        "--shard", default="0/1", metavar="I/N", help="run every Nth test from the Ith"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("--shard").split("/"))
    items[:] = items[first::step]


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


@pytest.fixture(autouse=True)
def no_idle_trio_threads(monkeypatch):
    """Trio keeps a worker for ten seconds, so that it would end in a later test's profile."""
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.5)
    yield
    wait_until(lambda: not any(it.name.startswith("Trio thread") for it in threading.enumerate()))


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


@pytest.fixture
def busy_processor():
    """The calling thread shares one processor with a program that never rests."""
    if sys.platform != "linux":
        pytest.skip("only Linux says how long a thread has waited for a processor")
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    source = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as rival:
        rival.stdout.readline()
        yield
        rival.kill()
    os.sched_setaffinity(0, before)


@pytest.fixture(scope="module")
def chromium():
    """While it lives, Playwright's event loop runs on the main thread, so no other can."""
    if os.environ.get("YRS_REQUIRE_BROWSER"):
        from playwright import sync_api
    else:
        sync_api = pytest.importorskip("playwright.sync_api")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_api.sync_playwright() as playwright:
        program = tool("chromium", "chromium-browser", "google-chrome")
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()
    # The thread that waits for Playwright's driver must not end in the next test's profile.
    wait_until(lambda: not any("waitpid" in it.name for it in threading.enumerate()))


@pytest.fixture
def window(chromium):
    size = {"width": 1300, "height": 1100}
    window = chromium.new_context(viewport=size, offline=True, service_workers="block")
    yield window
    window.close()


@pytest.fixture
def page(window):
    """Fails on any script error, and on any request that is not for a local file."""
    problems, page = [], window.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda it: it.url.startswith("http") and problems.append(it.url))
    yield page
    assert problems == []


@pytest.fixture
def firefox(chromium, monkeypatch):
    """It asks for Chromium only to be skipped, or required, with the other tests of a browser."""
    from selenium import webdriver

    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = tool("firefox")
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # So it fetches nothing by itself.
    with webdriver.Firefox(options, webdriver.FirefoxService(tool("geckodriver"))) as driver:
        yield driver


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The file of a profile of `shop.py`, with everything on."""
    path = tmp_path_factory.mktemp("shop") / "shop.prof"
    options = "--children --timeline 1ms --keep-slowest 2 --instances *=shop:Pump"
    options += " --lines shop:compute --lines shop:request --keep-arguments"
    cli("run", "-o", path, *options.split(), ROOT / "tests" / "shop.py")
    return path
