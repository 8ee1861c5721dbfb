"""`pytest --yrs`, and the gate on its profiles."""

import os
import sys

import pytest
from helpers import calls, cli, execute, posix_only, python, refusal, write

import yappi_rs as yrs

SHOP = """
import time
def query(): pass
def page(rows):
    for _ in range(rows): query()
def wait_for_mail(): time.sleep(0.4)
"""
TESTS = """
import pytest, shop, threading
def test_list(): shop.page({})
def test_mail(): shop.wait_for_mail()
@pytest.mark.parametrize("text", ["<b>*"])
def test_threaded(text):
    thread = threading.Thread(target=shop.page, args=[1000])
    thread.start(), thread.join()
"""


@pytest.fixture
def suite(folder):
    write("shop.py", SHOP), write("test_shop.py", TESTS.format(10))


def run_pytest(*arguments, plugins=("_yappi_rs_pytest",), **settings):
    """Of the many plugins that are installed here, it has only those that are named."""
    named = [word for it in plugins for word in ("-p", it)]
    command = sys.executable, "-B", "-m", "pytest", "--disable-plugin-autoload", *named
    return execute(*command, *arguments, **settings)


def queries_by_test(path):
    profile = yrs.load(path)
    return {it.split("::")[1]: calls("query", profile.func_stats(tag=it)) for it in profile.tags}


QUERIES = {"test_list": 10, "test_mail": 0, "test_threaded[<b>*]": 1000}


def test_each_test_is_a_tag_and_the_slowest_has_its_cause(suite):
    printed = run_pytest("--yrs=a.prof").stdout.partition("slowest tests")[2].splitlines()
    assert printed[1].endswith("s  test_shop.py::test_mail")
    assert printed[2].strip().startswith("wait_for_mail (shop.py:6)")
    assert queries_by_test("a.prof") == QUERIES
    (command,) = (it for it in printed if it.startswith("$ yrs "))
    assert "wait_for_mail" in cli(*command.split()[2:]).stdout


def test_the_first_test_has_its_time_and_its_cause(suite):
    assert "wait_for_mail (shop.py:6)" in run_pytest("--yrs=a.prof", "-k", "mail").stdout
    (test,) = yrs.load("a.prof").tag_stats()
    assert test.count == 1 and test.elapsed == test.tmax >= 0.4


def test_a_run_of_no_tests_leaves_the_file(suite, folder):
    write("a.prof", "earlier")
    assert "nothing was saved" in run_pytest("--yrs=a.prof", "--collect-only").stdout
    assert (folder / "a.prof").read_text() == "earlier"


def test_under_xdist(suite):
    done = run_pytest("--yrs=a.prof", "-n2", plugins=["_yappi_rs_pytest", "xdist.plugin"])
    assert "wait_for_mail (shop.py:6)" in done.stdout
    assert queries_by_test("a.prof") == QUERIES


def test_a_dead_worker_is_named(suite):
    write("test_crash.py", "import os\ndef test_crash(): os._exit(1)")
    run_pytest("--yrs=a.prof", "-n2", plugins=["_yappi_rs_pytest", "xdist.plugin"], status=1)
    assert any("died" in it for it in yrs.load("a.prof").gaps)


def test_it_is_found_and_imports_nothing_when_unused(folder):
    source = """
    import sys
    def test_it(): assert "_yappi_rs_pytest" in sys.modules and "yappi_rs" not in sys.modules
    """
    assert (
        "slowest" not in execute(sys.executable, "-m", "pytest", write("test_a.py", source)).stdout
    )


def test_the_word_after_it_is_not_overwritten(suite, folder):
    assert "3 passed" in run_pytest("--yrs", "test_shop.py").stdout
    assert "like a.prof" in run_pytest("--yrs=test_shop.py", status=4).stderr
    assert "directory is missing" in run_pytest("--yrs=no/a.prof", status=4).stderr
    assert (folder / "test_shop.py").read_text() == TESTS.format(10)


def test_tests_that_fail_move_or_profile_are_left_alone(suite):
    source = """
    import os, shop, yappi_rs as yrs
    def test_fails(): shop.page(2); assert False
    def test_profiles(tmp_path):
        os.chdir(tmp_path), yrs.clear_stats(), yrs.start(), shop.page(3), yrs.stop()
        assert [it.ncall for it in yrs.get_func_stats() if it.name == "query"] == [3]
        assert not any(yrs.snapshot().tags)
        yrs.clear_stats(), yrs.set_tag_callback(lambda: 7), yrs.start(), shop.page(4), yrs.stop()
        yrs.set_tag_callback(None)
        assert [it.ncall for it in yrs.get_func_stats(tag=7) if it.name == "query"] == [4]
    """
    done = run_pytest("--yrs=a.prof", write("test_odd.py", source), status=1)
    assert "1 failed, 1 passed" in done.stdout
    assert queries_by_test("a.prof") == {"test_fails": 2, "test_profiles": 7}


def test_the_gate_passes_a_new_test_and_fails_a_worse_one(suite):
    def gate(head, rule, *options):
        done = cli("diff", "base.prof", head, "--mine", "--fail-on", rule, *options, status=None)
        assert done.returncode == bool(done.stderr)
        return done.stderr

    run_pytest("--yrs=base.prof")
    write("test_shop.py", TESTS.format(10) + "def test_new(): shop.page(5000)")
    run_pytest("--yrs=more.prof")
    assert "test_new" in gate("more.prof", "ncall>+10%")
    assert "test_new" not in gate("more.prof", "ncall>+10%", "--ignore-new")
    assert gate("more.prof", "ncall>+10%", "--per-tag") == ""

    write("test_shop.py", TESTS.format(60))
    run_pytest("--yrs=worse.prof")
    assert gate("worse.prof", "ncall>+10%") == ""  # The other test's thousand calls hide it.
    (line,) = gate("worse.prof", "ncall>+10% and +20", "--per-tag").splitlines()
    assert "test_shop.py::test_list" in line and "from 10 to 60" in line
    assert gate("worse.prof", "ncall>+10% and +100", "--per-tag") == ""
    comparison = yrs.diff("base.prof", "worse.prof", mine=True)
    assert len(comparison.failures("ncall>+10%", per_tag=True, ignore_new=True)) == 1
    write("test_shop.py", TESTS.format(10).replace("shop.wait_for_mail()", "shop.page(500)"))
    run_pytest("--yrs=moved.prof")
    assert "test_mail, query" in gate("moved.prof", "ncall>+100", "--per-tag", "--ignore-new")
    assert "need --fail-on" in refusal("diff", "base.prof", "base.prof", "--per-tag")
    assert "like" in refusal("diff", "base.prof", "base.prof", "--fail-on", "ncall>+1 and")


def test_what_plugins_and_libraries_do_for_a_test_is_counted(folder):
    plugin = """
    import asyncio, pytest, shutil
    def query(): pass
    async def fetch(): query()
    @pytest.fixture
    def database(request, tmp_path):
        request.addfinalizer(shutil.get_terminal_size), query()
        yield
        query()
    def pytest_runtest_setup(): query()
    def pytest_pyfunc_call(pyfuncitem): return asyncio.run(pyfuncitem.obj()) or True
    """
    write("site-packages/shop_plugin.py", plugin)
    tests = """
    import asyncio, pytest, shop_plugin
    @pytest.mark.usefixtures("database")
    async def test_it(): await asyncio.gather(*[shop_plugin.fetch() for _ in range(50)])
    """
    plugins, path = ["_yappi_rs_pytest", "shop_plugin"], {"PYTHONPATH": "site-packages"}
    run_pytest("--yrs=a.prof", write("test_a.py", tests), plugins=plugins, env=os.environ | path)
    assert queries_by_test("a.prof") == {"test_it": 53}
    assert calls("get_terminal_size", yrs.load("a.prof").func_stats()) == 1


@posix_only
def test_forked_tests_are_recorded(suite):
    # As under pytest-forked, whose present release cannot run beside pytest's.
    plugin = """
    import os, pickle, pytest
    from _pytest.runner import runtestprotocol
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(item):
        if os.fork() == 0:
            with open("reports", "wb") as file: pickle.dump(runtestprotocol(item, log=False), file)
            os._exit(0)
        os.wait()
        with open("reports", "rb") as file:
            for report in pickle.load(file): item.ihook.pytest_runtest_logreport(report=report)
        return True
    """
    write("conftest.py", plugin), run_pytest("--yrs=a.prof")
    assert queries_by_test("a.prof") == QUERIES
    assert [it.count for it in yrs.load("a.prof").tag_stats()] == [1] * 3


@posix_only
def test_other_processes_of_a_test_are_said_to_be_missing(suite):
    run_pytest("--yrs=a.prof")
    assert yrs.load("a.prof").gaps == []
    write("test_shop.py", "import os\ndef test_it(): os.wait() if os.fork() else os._exit(0)")
    assert "started other processes" in run_pytest("--yrs=a.prof").stdout


@pytest.mark.parametrize("source, status", [("def test_it(): os._exit(9)", 9), ("import no", 2)])
def test_a_run_that_saves_nothing_leaves_no_earlier_profile_in_its_place(suite, source, status):
    run_pytest("--yrs=a.prof")
    write("test_shop.py", f"import os\n{source}")
    run_pytest("--yrs=a.prof", status=status)
    assert "was killed" in refusal("show", "a.prof")


def test_pytest_has_nothing_to_warn_of_under_yrs_run(suite):
    # pytest warns of any imported package of a plugin's distribution, as a wheel lists them.
    write("conftest.py", "import pytest\npytest.register_assert_rewrite('yappi_rs')")
    write("pytest.ini", "[pytest]\nfilterwarnings = error")
    cli("run", "-o", "a.prof", "-m", "pytest", "--disable-plugin-autoload")


def test_a_pytest_without_its_newer_names_can_load_the_plugin():
    python("import pytest; del pytest.Parser, pytest.Config; import _yappi_rs_pytest.recorder")
