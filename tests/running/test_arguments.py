"""A command line may hold passwords, so by default only the program's name is kept."""

import gzip
import os
import sys

import msgpack
import pytest
from helpers import cli, execute, leaf, posix_only, profile_of, write
from targets import attach, can_listen, running

import yappi_rs as yrs

SECRET = "made-up-3f9a1c"
EXPORTS = "html", "svg", "trace.json", "json", "pb.gz", "speedscope.json", "callgrind", "folded"
JOB = "import time, yappi_rs as yrs\nwith yrs.tag('t'): time.sleep(0.01)"


def outputs_with_secret(folder, *options):
    printed = [cli("export", "a.prof", "-o", f"a.{it}", *options).stderr for it in EXPORTS]
    printed += [cli("merge", "a.prof", "-o", "a.merged", *options).stderr]
    printed += [cli("show", "a.prof", it, *options).stdout for it in ("--by=process", "--json")]
    cli("diff", "a.prof", "a.prof", "--flamegraph", "a.diff.svg")
    contents = {it.name: it.read_bytes() for it in folder.glob("a.*")}
    contents |= {"a.pb.gz": gzip.decompress(contents["a.pb.gz"]), "text": "".join(printed).encode()}
    return {name for name, content in contents.items() if SECRET.encode() in content}


def record(*program):
    write("job.py", JOB)
    return cli("run", "--timeline", "1ms", "--keep-slowest", "1", "-o", "a.prof", *program)


@pytest.mark.parametrize(
    ("program", "name"),
    [(["job.py"], ("job.py",)), (["-m", "job"], ("-m", "job")), (["-c", JOB], ("-c",))],
)
def test_by_default_no_output_has_an_argument(folder, program, name):
    record(*program, "--password", SECRET)
    assert yrs.load("a.prof").sessions[0].argv == name
    assert outputs_with_secret(folder, "--keep-arguments") == set()


def test_a_run_that_asks_for_them_has_them(folder):
    record("--keep-arguments", "job.py", SECRET)
    assert yrs.load("a.prof").sessions[0].argv == ("job.py", SECRET)
    assert {"a.prof", "a.html", "a.merged", "text"} <= outputs_with_secret(folder)


def test_start_keeps_them_only_if_asked(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["job.py", SECRET])
    assert profile_of(leaf).sessions[0].argv == ("job.py",)
    assert profile_of(leaf, keep_arguments=True).sessions[0].argv == ("job.py", SECRET)


def test_a_program_that_shifts_its_arguments_keeps_its_name(folder):
    source = """
        import sys, yappi_rs
        del sys.argv[0]
        yappi_rs.start()
        print(*yappi_rs.snapshot().sessions[0].argv)
    """
    assert execute(sys.executable, write("a.py", source), SECRET).stdout == "a.py\n"


@posix_only
def test_a_name_with_a_space_stays_whole(folder):
    write("my job.py", "import os; os.kill(os.getpid(), 9)")
    source = "import subprocess, sys; subprocess.run([sys.executable, 'my job.py'])"
    cli("run", "--children", "-o", "a.prof", "-c", source)
    assert "my job.py)" in cli("show", "a.prof").stdout


def test_an_older_file_opens_whole_and_is_exported_without_them(folder):
    def as_first_release(data):
        document = msgpack.unpackb(data)
        document["sessions"][0]["argv"].append(SECRET)
        del document["sessions"][0]["keeps_arguments"]
        for slow in (it for strand in document["strands"] for it in strand.get("slowest", ())):
            slow[3] = as_first_release(slow[3])
        return msgpack.packb(document)

    record("job.py")
    older = msgpack.unpackb(as_first_release((folder / "a.prof").read_bytes()))
    lost = f"process 1 did not save: it was killed (python worker.py {SECRET})"
    older["gaps"] = [{"text": lost, "awaits": None}]
    (folder / "a.prof").write_bytes(msgpack.packb(older))
    assert yrs.load("a.prof").sessions[0].argv == ("job.py", SECRET)
    assert outputs_with_secret(folder) == {"a.prof"}
    assert {"a.html", "a.merged", "text"} <= outputs_with_secret(folder, "--keep-arguments")
    yrs.export("a.prof", "b.html")
    assert SECRET not in (folder / "b.html").read_text()


@posix_only
def test_notices_about_other_processes_have_none(folder):
    source = f"""
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)  # {SECRET}"])
        subprocess.run([sys.executable, "-I", "-c", "", "{SECRET}"])
        os.execv("/bin/true", ["true", "{SECRET}"])
    """
    environment = os.environ | {"TMPDIR": str(folder)}
    done = cli("run", "--children", "-o", "a.prof", write("a.py", source), env=environment)
    assert len(gaps := yrs.load("a.prof").gaps) == 3 and SECRET not in done.stderr + str(gaps)


@can_listen
def test_neither_has_what_a_client_gets(folder):
    with running("serve()", "paused", "-c", "import runpy; runpy.run_path('app.py')", SECRET) as it:
        assert SECRET not in cli("dump", it.pid).stdout + str(attach(it.pid).sessions)
        assert SECRET in cli("dump", it.pid, "--keep-arguments").stdout
