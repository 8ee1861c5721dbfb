"""What looks alike is kept apart in selections and exports, and nothing has another's heading."""

import cProfile
import re

import pytest
import yappi
from helpers import cli, execute, leaf, profile_of, repeat, show, tool, write

import yappi_rs as yrs


@pytest.mark.parametrize(
    ("given", "chosen"), [("5", "5"), ('"5"', '"5"'), ("7", '"7"'), ("07", '"07"'), ("8", "8")]
)
def test_a_tag_is_chosen_as_tables_print_it(folder, given, chosen):
    def tagging():
        for tag in 5, "5", "7", "07", 8:
            with yrs.tag(tag):
                leaf()

    profile_of(tagging).save("a.prof")
    (row,) = show("a.prof", "--by", "tag", "--tag", given)["tags"]
    assert repr(row["tag"]).replace("'", '"') == chosen


def test_pprof_keeps_like_named_functions_apart_and_has_a_duration(folder):
    for module in "prices", "stock":
        write(f"{module}.py", "import time\nload = lambda: time.sleep(0.1)\nsave = lambda: load()")
    cli("run", "-o", "a.pb.gz", "-c", "import prices, stock; prices.save(), stock.save()")
    top = execute(tool("go"), "tool", "pprof", "-top", "-sample_index=wall", "a.pb.gz").stdout
    names = set(re.findall(r"\w+\.<lambda>:\d", top))
    assert names == {
        f"{module}.<lambda>:{line}" for module in ("prices", "stock") for line in (2, 3)
    }
    number, unit = re.search(r"Duration: ([\d.]+)(m?s)", top).groups()
    assert float(number) / (1000 if unit == "ms" else 1) >= 0.2


def test_only_a_pstats_file_whose_clock_is_known_is_headed_as_wall_time(folder):
    with yappi.run():
        repeat(3)
    yappi.get_func_stats().save("yappi.pstats", "pstat"), yappi.clear_stats()
    cProfile.Profile().runctx("repeat(3)", globals(), {}).dump_stats("c.pstats")
    for view in "function", "package":
        table, _, note = cli("show", "yappi.pstats", "--by", view).stdout.partition("note:")
        assert "own time" in table and "wall" not in table and "may be CPU time" in note
        assert "own wall" in cli("show", "c.pstats", "--by", view).stdout
    assert yrs.load("c.pstats").gaps == []
