"""`yrs run` as people launch things: other Pythons, options, commands and wrappers."""

import os
import pstats
import sys
import venv

import pytest
from helpers import (
    calls,
    cli,
    execute,
    launcher,
    linux_only,
    not_under_qemu,
    posix_only,
    refusal,
    write,
)

import yappi_rs as yrs

pytestmark = posix_only

DESCRIBE = """
import os, sys
def leaf(): pass
leaf()
print(sys.flags, sys.orig_argv, sys.argv, sys.path, sys.prefix, sys._xoptions, sys.warnoptions)
print(sys.stdout.write_through, sorted(it for it in os.environ.items() if it[0] != "_"))
"""


def executable(path, source):
    os.chmod(write(path, source), 0o755)
    return os.path.abspath(path)


def leaves():
    return calls("leaf", yrs.load("out.prof").func_stats())


def check_same(*command, **settings):
    alone = execute(*command, **settings)
    ours = cli("run", "-o", "out.prof", *command, **settings)
    assert (ours.stdout, ours.stderr, leaves()) == (alone.stdout, "", 1)


@pytest.mark.parametrize(
    "options", ["-u -O -X utf8 -Wignore", "-E", "-Es", "-uI", "-X dev -I -W error", "-Em app"]
)
def test_a_named_python_gets_its_options(folder, options):
    environment = os.environ | {"PYTHONPATH": "elsewhere", "PYTHONOPTIMIZE": "1"}
    check_same(sys.executable, *options.split(), write("app.py", DESCRIBE), env=environment)


@linux_only
def test_the_c_locale(folder):
    check_same(sys.executable, write("app.py", DESCRIBE), env={})


def test_the_launchers_own_options_are_passed_on(folder):
    write("app.py", DESCRIBE)
    python = sys.executable, "-uE", "-X", "int_max_str_digits=0"
    ours = execute(*python, "-m", "yappi_rs", "run", "-o", "out.prof", "app.py")
    assert ours.stdout == execute(python[0], "-u", "-E", *python[2:], "app.py").stdout


def test_an_installers_option_for_yrs_is_not_the_programs(folder):
    source = f"#!{sys.executable} -E\nimport sys, yappi_rs._cli as c; sys.exit(c.main())"
    ours = execute(executable("bin/yrs", source), "run", "-o", "out.prof", write("a.py", DESCRIBE))
    assert (ours.stdout, leaves()) == (execute(sys.executable, "a.py").stdout, 1)


@pytest.mark.parametrize(
    "line", ["#!{}", "#!{} -Es", "#!{} -I", "#!/bin/sh\n'''exec' \"{}\" -E \"$0\" \"$@\"\n' '''"]
)
@not_under_qemu("another environment's Python cannot be started")
def test_a_command_of_another_environment_that_lacks_us(folder, line):
    venv.create("other", symlinks=True)
    source = line.format(folder / "other/bin/python") + DESCRIBE
    # A shell would otherwise set these.
    environment = os.environ | {"PWD": str(folder), "SHLVL": "1"}
    check_same(executable("other/bin/tool", source), "argument", env=environment)


@not_under_qemu("another environment's Python cannot be started")
def test_the_children_of_an_environment_that_lacks_us(folder):
    venv.create("other", symlinks=True)
    source = "import subprocess, sys; subprocess.run([sys.executable, 'app.py'])"
    write("app.py", DESCRIBE)
    done = cli("run", "--children", "-o", "out.prof", "other/bin/python", "-c", source)
    assert (done.stderr, leaves()) == ("yrs: 2 of 2 processes saved\n", 1)


@not_under_qemu("another environment's Python cannot be started")
def test_a_python_that_cannot_load_us_is_refused_before_the_program_runs(folder):
    venv.create("other", symlinks=True)
    (packages,) = folder.glob("other/lib/*/site-packages")
    write(packages / "a.pth", "import sys; sys.modules['yappi_rs._core'] = None")
    line = refusal("run", "other/bin/python", "-c", "print('ran')")
    assert "could not start yappi_rs" in line and "not installed" in line


def test_a_shell_script_is_refused(folder):
    assert "not a Python program" in refusal("run", executable("start", "#!/bin/sh\necho ran"))


@pytest.mark.parametrize("output", ["out.prof", "out/"])
@pytest.mark.parametrize("call", ["execv(python, words)", "execve(python, words, {'A': 'b'})"])
def test_a_wrapper_that_execs_python_is_followed(folder, call, output):
    write("app.py", DESCRIBE)
    write("site/sitecustomize.py", "print('theirs')")
    source = f"""
        import os, sys
        def leaf(): pass
        leaf()
        python, words = sys.executable, [sys.executable, "app.py"]
        os.environ["PYTHONPATH"] = "site"
        os.{call}
    """
    environment = os.environ | {"TMPDIR": str(folder)}
    alone = execute(sys.executable, write("start.py", source), env=environment)
    ours = cli("run", "-o", output, "start.py", env=environment)
    assert (ours.stdout, ours.stderr) == (alone.stdout, "")
    profile = yrs.load(output)
    assert (calls("leaf", profile.func_stats()), profile.gaps) == (2, [])
    assert not list(folder.glob("yrs-run-*"))


def test_opentelemetrys_wrapper(folder):
    launcher("opentelemetry-distro")
    exporters = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
    source = "import sys\ndef leaf(): print('opentelemetry.sdk' in sys.modules)\nleaf()"
    words = "opentelemetry-instrument", sys.executable, write("app.py", source)
    done = cli("run", "-o", "out.prof", *words, env=os.environ | exporters)
    assert (done.stdout, leaves()) == ("True\n", 1)


def test_the_outputs_ending_gives_its_format(folder):
    for name in "a.pstats", "a.pstat", "a.html":
        cli("run", "-o", name, write("app.py", DESCRIBE))
    for name in "a.pstats", "a.pstat":
        assert "leaf" in [function for _, _, function in pstats.Stats(name).stats]
    assert (folder / "a.html").read_text().lower().startswith("<!doctype html>")
