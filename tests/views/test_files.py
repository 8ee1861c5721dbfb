"""Saving, loading and merging, in our format and in those of cProfile and yappi."""

import cProfile
import marshal
import os
import pickle
import pstats
import random
import re
import stat
import sys

import msgpack
import pytest
from helpers import (
    DATA,
    calls,
    cli,
    counts,
    execute,
    fine_cpu_clock,
    in_thread,
    leaf,
    paths,
    posix_only,
    profile_of,
    python,
    refusal,
    repeat,
    row,
    show,
    tool,
    width,
    widths,
    write,
)

import yappi_rs as yrs


def down(n):
    if n:
        down(n - 1)


def work(n=3):
    down(4)
    in_thread(repeat, n, name="helper")


@pytest.fixture
def saved(folder):
    profile = profile_of(work)
    profile.save("a.prof")
    return profile


def test_profiles_round_trip(saved):
    assert yrs.load("a.prof") == yrs.Profile.from_bytes(saved.to_bytes()) == saved
    assert pickle.loads(pickle.dumps(saved)) == saved != profile_of(work)
    assert paths(yrs.load("a.prof").call_tree()) == paths(saved.call_tree())


def test_merging_does_not_depend_on_order(saved):
    b, c = profile_of(work, 5), profile_of(leaf)
    assert (saved + b) + c == c + (b + saved) == yrs.merge([c, "a.prof", b]) == sum([b, c, saved])
    assert calls("leaf", (saved + b + c).func_stats()) == 9


def test_a_file_from_windows_reads_the_same_anywhere():
    path = DATA / "version-1-windows.prof"
    first = yrs.load(path).findings()[0]
    assert (first.kind, first.function, first.module) == ("lock", "refresh", r"C:\my café\größe.py")
    table, mine = (cli("show", path, "--by", "function", *it).stdout for it in ([], ["--mine"]))
    assert r" json\encoder.py:185" in table
    assert re.findall(r" (\S+\.py):", mine) == ["größe.py"] * 3


def test_a_file_of_format_version_1_opens_whole():
    profile = yrs.load(DATA / "version-1.prof")
    expected = {"main": 1, "Part.solve": 4, "fetch": 1, "setup": 1}
    assert counts(profile.func_stats()).items() >= expected.items()
    assert {it.thread_name for it in profile.thread_stats()} == {"MainThread", "wörker\udcff"}
    assert set(profile.tags) == {"GET /", -1}
    assert {it.instance: it.ncall for it in profile.instance_stats()} == {"Part#1": 3, "Part#2": 1}
    assert [(it.nhits, it.source.strip()) for it in profile.line_stats()] == [
        (4, 'return len("ab")')
    ]
    assert paths(profile.call_tree())["main > setup > Part.solve[Part#2] > len"] == 1
    assert row("fetch", profile.func_stats()).await_ttot > 0


def test_so_does_one_with_its_optional_parts(folder):
    profile = yrs.load(DATA / "version-1-latency.prof")
    (tag,), (slow,), (wait,) = profile.tag_stats(), profile.slowest(), profile.contention()
    assert (tag.tag, tag.count, slow.tag, wait.waiter.function) == ("GET /", 1, "GET /", "hold")
    assert tag.p50 == pytest.approx(slow.elapsed, rel=0.04)
    assert width(widths(slow.profile), "request", "fetch", "[await]") >= 0.05
    stalls = show(DATA / "version-1-latency.prof", "--blocking", "10ms", "--tag", "GET /")["stalls"]
    assert [it["function"]["name"] for it in stalls] == ["block"]
    profile.export("a.trace.json")
    assert '"name":"[sleep]"' in (folder / "a.trace.json").read_text()


def test_pickles_of_the_first_release_load():
    profile, stats, it, threads = pickle.loads((DATA / "version-1.pickle").read_bytes())
    assert counts(profile.func_stats()) == counts(stats) == {"main": 1, "leaf": 2}
    assert (it.name, it.ncall, threads[0].thread_name) == ("leaf", 2, "MainThread")


def test_any_msgpack_library_reads_it_and_later_fields_are_ignored(saved):
    document = msgpack.unpackb(saved.to_bytes())
    assert (document["format"], document["version"]) == ("yappi_rs", 1)
    names = [document["strings"][function[0]] for function in document["functions"]]
    records = [path for strand in document["strands"] for path in strand["paths"]]
    assert sum(path[3] for path in records if names[path[1]] == "leaf") == 3
    document["later"] = document["strands"][0]["later"] = document["contexts"][0]["later"] = [{}]
    records[0] += [0] * (64 - len(records[0])) + ["later"]
    assert yrs.Profile.from_bytes(msgpack.packb(dict(reversed(document.items())))) == saved


def test_a_measure_that_a_session_did_not_record_is_absent_in_every_row_that_it_adds_to():
    whole = profile_of(repeat, 3, lines=[leaf])
    document = msgpack.unpackb(whole.to_bytes())
    (session,) = document["sessions"]
    session["id"] = "1".zfill(32)
    session["measures"] = [*set(session["measures"]) - {"cpu_ttot", "await_ttot"}, "of_the_future"]
    older = yrs.Profile.from_bytes(msgpack.packb(document))
    for profile in older, yrs.Profile.from_bytes((older + whole).to_bytes()):
        function, (line,) = row("leaf", profile.func_stats()), profile.line_stats()
        node = profile.call_tree().to_dict()["children"][0]
        assert {function.cpu_ttot, function.wait_ttot, function.await_ttot} == {None}
        assert {line.cpu_ttot, line.await_ttot, node["cpu_ttot"], node["await_ttot"]} == {None}
        assert min(function.cpu_tsub, function.wall_ttot, line.wall_ttot, node["wall_ttot"]) > 0
    threads = {it.session_id: it.cpu_ttot for it in (older + whole).thread_stats()}
    assert threads.pop(session["id"]) is None and threads.popitem()[1] > 0


def test_function_stats_save_exactly_their_rows(saved):
    stats = saved.func_stats(filter={"name": "repeat"})
    stats.save("some.prof")
    loaded = yrs.load("some.prof")
    assert counts(loaded.func_stats()) == {"repeat": 1}
    assert counts(row("repeat", loaded.func_stats()).children) == {"leaf": 3}
    assert row("repeat", loaded.func_stats()).wall_ttot == stats.pop().wall_ttot
    assert [it.thread_name for it in loaded.thread_stats()] == ["helper"]
    with pytest.raises(yrs.YappiError, match="saved from filtered"):
        loaded.call_tree()
    saved.func_stats().sort("name").save("all.prof")
    assert yrs.load("all.prof") == saved


def test_cprofile_files_load_with_their_missing_measures_absent(saved):
    reference = cProfile.Profile()
    reference.runcall(lambda: (down(4), len("")))
    reference.dump_stats("c.bin")
    stats = yrs.load("c.bin").func_stats()
    it, (_, _, own, total, _) = (
        row("down", stats),
        reference.stats[__file__, row("down", stats).lineno, "down"],
    )
    assert (it.ncall, it.nactualcall, counts(it.children)) == (5, 1, {"down": 4})
    assert (it.tsub, it.wall_ttot) == (pytest.approx(own, abs=1e-9), pytest.approx(total, abs=1e-9))
    assert it.cpu_ttot is it.wait_ttot is it.nresume is it.tmax is it.ctx_id is None
    assert row("len", stats).full_name == "builtins.len"
    mixed = yrs.merge([saved, "c.bin"]).func_stats()
    assert (row("down", mixed).ncall, row("down", mixed).cpu_ttot) == (10, None)
    assert row("leaf", mixed).cpu_ttot is not None
    assert " - " in cli("show", "c.bin").stdout
    assert "caller-callee pairs" in refusal("show", "c.bin", "--tree")


DOWN = "def down(n): n and down(n - 1)\ndef main(): down(4)\n"


def test_yappis_pstats_files_have_their_counts_put_right(folder):
    saving = "yappi.start(); main(); yappi.stop(); yappi.get_func_stats().save('y.bin', 'pstat')"
    python(f"import yappi\n{DOWN}{saving}")
    it = row("down", yrs.load("y.bin").func_stats())
    assert (it.ncall, it.nactualcall, counts(it.children)) == (5, 1, {"down": 4})


@fine_cpu_clock
def test_files_of_the_profile_module_have_edges_without_times(folder):
    write("app.py", DOWN + "main()")
    execute(sys.executable, "-m", "profile", "-o", "p.bin", "app.py")
    yrs.load("p.bin").save("saved.prof")
    for name in "p.bin", "saved.prof":
        stats = yrs.load(name).func_stats()
        (edge,) = row("main", stats).children
        assert (row("down", stats).ncall, edge.ncall, edge.ttot) == (5, 1, None)
        assert row("down", stats).ttot > 0


MAIN, WORK = ("app.py", 1, "main"), ("app.py", 5, "work")
WITHOUT_COUNTS = {
    "pyinstrument": {
        MAIN: (-2, -2, 0.5, 2.0, {}),
        WORK: (-1, -1, 1.5, 1.5, {MAIN: (-1, -1, 1.5, 1.5)}),
    },
    "sampler": {
        MAIN: (500, 2000, 0.5, 2.0, {}),
        WORK: (1500, 1500, 1.5, 1.5, {MAIN: 1500}),
        ("__sampled__",): True,
    },
}


@pytest.mark.parametrize("writer", WITHOUT_COUNTS)
def test_files_of_samplers_have_times_and_no_counts(folder, writer):
    (folder / "s.bin").write_bytes(marshal.dumps(WITHOUT_COUNTS[writer]))
    stats = yrs.load("s.bin").func_stats()
    assert [(it.name, it.ncall, it.tsub, it.ttot, it.tavg) for it in stats] == [
        ("main", None, 0.5, 2.0, None),
        ("work", None, 1.5, 1.5, None),
    ]
    assert counts(row("main", stats).children) == {"work": None}
    assert "work" in cli("show", "s.bin").stdout


def test_files_of_python_2_load(folder):
    """Its names are byte strings, and a repeated one refers back to the first."""

    def number(value):
        return b"i" + value.to_bytes(4, "little")

    def entry(file, line, name, callers):
        key = b"(\3\0\0\0" + file + number(line) + b"s\4\0\0\0" + name
        times = marshal.dumps(0.25, 2) * 2
        return key + b"(\5\0\0\0" + number(3) * 2 + times + callers

    entries = entry(b"t\6\0\0\0app.py", 1, b"main", b"{0") + entry(b"R\0\0\0\0", 5, b"work", b"{0")
    (folder / "2.bin").write_bytes(b"{" + entries + b"0")
    found = {it.full_name: it.ncall for it in yrs.load("2.bin").func_stats()}
    assert found == {"app.py:1 main": 3, "app.py:5 work": 3}


@pytest.mark.parametrize("clock", ["cpu", "wall"])
def test_yappis_files_load(folder, clock):
    source = """
        import sys, yappi
        def down(n): n and down(n - 1)
        yappi.set_clock_type(sys.argv[1]); yappi.start(True); down(4); len(""); yappi.stop()
        yappi.get_func_stats().save("y.bin")
        print(yappi.get_func_stats(filter={"name": "down"}).pop().ttot)
    """
    seconds = float(python(source, clock).stdout)
    it = row("down", yrs.YFuncStats("y.bin"))
    assert (it.ncall, it.nactualcall, counts(it.children)) == (5, 1, {"down": 4})
    assert it.ttot == getattr(it, f"{clock}_ttot") == pytest.approx(seconds, abs=1e-9)
    assert getattr(it, "wall_ttot" if clock == "cpu" else "cpu_ttot") is None


def test_a_pickle_is_never_executed(folder):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    for protocol in range(6):
        with pytest.raises(yrs.FormatError):
            yrs.Profile.from_bytes(pickle.dumps((Trap(), "cpu"), protocol))
    assert not os.path.exists("sprung")


def test_pstats_output_is_read_by_pstats_and_gprof2dot(saved):
    saved.func_stats().save("a.pstats", "pstat")
    reference = cProfile.Profile()
    reference.runcall(down, 4)
    ours, theirs = pstats.Stats("a.pstats").stats, pstats.Stats(reference).stats
    key = __file__, down.__code__.co_firstlineno, "down"
    assert ours[key][:2] == theirs[key][:2] == (1, 5)
    assert ours[key][4][key][:2] == theirs[key][4][key][:2] == (4, 1)
    assert marshal.loads(marshal.dumps(yrs.convert2pstats(saved.func_stats()).stats)) == ours
    assert counts(yrs.load("a.pstats").func_stats()) == counts(saved.func_stats())
    graph = execute(sys.executable, "-m", "gprof2dot", "-n0", "-e0", "-f", "pstats", "a.pstats")
    assert ":leaf" in graph.stdout and "3\u00d7" in graph.stdout


def test_callgrind_output_is_read_by_callgrind_annotate(saved):
    stats = saved.func_stats()
    stats.save("a.callgrind", "callgrind")
    done = execute(tool("callgrind_annotate"), "--auto=no", "--threshold=100", "a.callgrind")
    assert done.stderr == ""

    def figure(text):
        (line,) = (line for line in done.stdout.splitlines() if text in line)
        return int(line.split()[0].replace(",", ""))

    assert figure("PROGRAM TOTALS") == round(sum(it.cpu_tsub for it in stats) * 1e9)
    assert figure(":down ") == round(row("down", stats).cpu_tsub * 1e9)


def test_merge_prints_or_saves_and_says_what_it_kept_apart(saved, folder):
    profile_of(work, 5).save("b.prof")
    printed = cli("merge", "a.prof", "b.prof")
    assert [it.split()[1] for it in printed.stdout.splitlines() if it.startswith("leaf")] == ["8"]
    assert printed.stdout.count("helper (pid") == 2 and "kept apart" in printed.stderr
    (folder / "notes.txt").write_text("hello")
    for _ in range(2):  # The second time, the directory holds the first result.
        assert "skipped" in cli("merge", ".", "-o", "all.prof").stderr
        assert calls("leaf", yrs.load("all.prof").func_stats()) == 8


def test_merge_warns_only_where_inputs_overlap(folder):
    with yrs.run():
        for name, reset in ("early", False), ("late", True), ("next", True):
            leaf()
            yrs.snapshot(reset).save(name)
    assert "early and late cover some of the same work" in cli("merge", "early", "late").stderr
    assert "next and next cover" in cli("merge", "next", "next").stderr
    assert cli("merge", "late", "next").stderr == ""


def test_many_files_merge_on_threads_to_the_same_result(saved, folder):
    (folder / "parts").mkdir()
    parts = [profile_of(repeat, n) for n in range(40)]
    for n, part in enumerate(parts):
        part.save(f"parts/{n}")
    assert yrs.load("parts") == yrs.merge(parts)


def edited(profile, change):
    document = msgpack.unpackb(profile.to_bytes())
    change(document)
    return msgpack.packb(document)


def first_path(document):
    return document["strands"][0]["paths"][0]


BAD_FILES = {
    "empty": lambda p: b"",
    "truncated": lambda p: p.to_bytes()[:-9],
    "not a profile": lambda p: b"name,calls\nf,1\n",
    "not a profile ": lambda p: b'{"a": 1}',
    "not a profile  ": lambda p: msgpack.packb({"format": "other", "version": 1}),
    "version 2, newer": lambda p: msgpack.packb({"format": "yappi_rs", "version": 2}),
    "function 999": lambda p: edited(p, lambda d: first_path(d).__setitem__(1, 999)),
    "after its parent": lambda p: edited(p, lambda d: first_path(d).__setitem__(0, 1)),
    "claims 4294967295": lambda p: b"\x82\xa6format\xa8yappi_rs\xa7strings\xdd\xff\xff\xff\xff",
    "depth": lambda p: b"\x82\xa6format\xa8yappi_rs\xa1x" + b"\x91" * 100_000,
    "nested too deeply": lambda p: b"{" + b")\x01" * 100_000,
    "truncated ": lambda p: b"{(\xff\xff\xff\x7f",
    "truncated  ": lambda p: b"\x80\x02X\xff\xff\xff\x7f",
    "not one of yappi's": lambda p: b"\x80\x02]" + b"\x85" * 100_000 + b".",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_and_no_output_is_touched(saved, folder, cause):
    (folder / "bad").write_bytes(BAD_FILES[cause](saved))
    (folder / "out").write_text("old")
    line = refusal("merge", "a.prof", "bad", "-o", "out")
    assert line.startswith("yrs: bad: ") and cause.strip() in line
    assert (folder / "out").read_text() == "old"
    with pytest.raises(yrs.FormatError):
        yrs.load("bad")


def test_missing_files_raise_the_usual_errors(saved):
    assert re.match("yrs: nowhere: (No such file|.*not f[io])", refusal("merge", "nowhere"))
    for attempt in (lambda: yrs.load("no/where"), lambda: saved.save("no/where")):
        with pytest.raises(FileNotFoundError, match="where"):
            attempt()


def test_counts_that_overflow_on_merge_are_refused(saved):
    huge = yrs.Profile.from_bytes(edited(saved, lambda d: first_path(d).__setitem__(3, 2**63)))
    with pytest.raises(yrs.FormatError, match="overflows"):
        huge + huge


def test_random_damage_never_gets_past_format_error(saved, folder):
    saved.export("a.pstats")
    generator, outcomes = random.Random(1), set()
    for original in (
        saved.to_bytes(),
        (DATA / "version-1.prof").read_bytes(),
        (folder / "a.pstats").read_bytes(),
    ):
        for _ in range(1500):
            data = bytearray(original)
            data[generator.randrange(len(data))] = generator.randrange(256)
            try:
                outcomes.add(bool(yrs.Profile.from_bytes(data)._repr_html_()))
            except yrs.FormatError:
                outcomes.add(False)
    assert outcomes == {True, False}


@posix_only
@pytest.mark.parametrize("on_full_disk", ["SIG_IGN", "SIG_DFL"], ids=["error", "killed"])
def test_a_write_that_is_cut_short_leaves_the_old_file(saved, folder, on_full_disk):
    (folder / "out").write_text("old")
    source = f"""
        import resource, signal, yappi_rs as yrs
        profile = yrs.load("a.prof")
        signal.signal(signal.SIGXFSZ, signal.{on_full_disk})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        profile.save("out")
    """
    done = python(source, status=None)
    assert done.returncode < 0 if on_full_disk == "SIG_DFL" else "OSError" in done.stderr
    assert (folder / "out").read_text() == "old"


@posix_only
def test_saving_keeps_links_and_permissions(saved, folder):
    os.chmod("a.prof", 0o640)
    os.symlink("a.prof", "link")
    profile_of(leaf).save("link")
    assert os.path.islink("link") and stat.S_IMODE(os.stat("a.prof").st_mode) == 0o640
    assert counts(yrs.load("a.prof").func_stats()) == {"leaf": 1}
