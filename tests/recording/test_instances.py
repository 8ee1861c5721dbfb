"""Methods split by the instance that they run on."""

import asyncio
import ctypes
import threading
import time
import weakref

import pytest
from helpers import cli, counts, in_thread, paths, row, write

import yappi_rs as yrs


class Component:
    def __init__(self, path, *parts):
        self.path, self.parts = path, parts

    def solve(self):
        for part in self.parts:
            part.solve()

    async def solve_later(self):
        await asyncio.sleep(0)
        return lambda: self  # Makes `self` a cell.

    @staticmethod
    def solve_for(anything):
        pass


class Pump(Component):
    def solve(self):
        super().solve()


class Unrelated:
    def solve(self):
        pass


def by_instance(profile=None, **selection):
    stats = (profile or yrs.snapshot()).instance_stats(**selection)
    return {(it.name, it.instance): it.ncall for it in stats}


def test_methods_are_split_along_each_path(recording):
    labelled = []
    plant = Component("plant", Pump("pump"), Component("valve"))
    label = lambda it: labelled.append(it.path) or it.path  # noqa: E731
    with recording(instances={"solve*": (Component,)}, instance_label=label):
        plant.solve(), plant.solve(), plant.solve_for(plant), Unrelated().solve()
    assert labelled == ["plant", "pump", "valve"]
    assert paths(yrs.snapshot().call_tree()) == {
        "Component.solve[plant]": 2,
        "Component.solve[plant] > Pump.solve[pump]": 2,
        "Component.solve[plant] > Pump.solve[pump] > Component.solve[pump]": 2,
        "Component.solve[plant] > Component.solve[valve]": 2,
        "Component.solve_for": 1,
        "Unrelated.solve": 1,
    }
    whole = row("Component.solve")
    assert (whole.ncall, whole.nactualcall, whole.instance) == (6, 2, None)
    assert counts(whole.children) == {"Pump.solve": 2, "Component.solve": 2}
    shares = {it.instance: it for it in yrs.snapshot().instance_stats(filter={"name": whole.name})}
    assert shares["plant"].wall_ttot == whole.wall_ttot > shares["valve"].wall_ttot > 0


def test_threads_tags_and_async_methods(recording):
    a, b = Component("a"), Component("b")

    async def main():
        await asyncio.gather(a.solve_later(), b.solve_later(), b.solve_later())

    with recording(instances={"solve*": Component}):
        with yrs.tag("async"):
            asyncio.run(main())
        in_thread(b.solve, name="worker")
    name = "Component.solve_later"
    assert by_instance(tag="async") == {(name, "Component#1"): 1, (name, "Component#2"): 2}
    (worker,) = (it for it in yrs.get_thread_stats() if it.thread_name == "worker")
    assert by_instance(ctx_id=worker.id) == {("Component.solve", "Component#2"): 1}


def test_threads_that_meet_an_instance_together_label_it_once(recording):
    part, labelled, barrier = Component("a"), [], threading.Barrier(4)

    def label(_):
        labelled.append(1)
        time.sleep(0.05)  # The others arrive meanwhile.
        return "a"

    threads = [threading.Thread(target=lambda: (barrier.wait(), part.solve())) for _ in range(4)]
    with recording(instances={"solve": Component}, instance_label=label):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (labelled, by_instance()) == ([1], {("Component.solve", "a"): 4})


@pytest.mark.parametrize("slots", [("__weakref__",), ()])
@pytest.mark.parametrize("finalizes", [False, True])
def test_instances_die_and_their_addresses_are_not_mistaken(recording, slots, finalizes):
    deaths, addresses = [], set()

    class Cell:
        __slots__ = slots

        def solve(self):
            addresses.add(id(self))

        if finalizes:

            def __del__(self):
                deaths.append(1)

    with recording(instances={"solve": Cell}):
        for _ in range(600):
            cell = Cell()
            cell.solve(), cell.solve()
            del cell
        assert len(deaths) == 600 * finalizes and len(addresses) < 600
    assert by_instance() == {("Cell.solve", f"Cell#{n + 1}"): 2 for n in range(600)}


def test_a_class_with_a_deallocator_of_its_own_is_left_alone(recording, monkeypatch):
    def solve(self):
        pass

    get_slot, finalizer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int), 80
    monkeypatch.setattr(time.struct_time, "solve", solve, raising=False)
    with recording(instances={"solve": time.struct_time}):
        time.gmtime(0).solve()
    assert get_slot(("PyType_GetSlot", ctypes.pythonapi))(time.struct_time, finalizer) is None
    assert (row("solve").ncall, by_instance()) == (1, {})


def test_instances_are_not_kept_alive(recording):
    with recording(instances={"solve": Component}):
        part = Component("a")
        part.solve()
        reference = weakref.ref(part)
        del part
        assert reference() is None


def test_a_failing_label_is_reported_once_and_the_default_is_used(recording):
    options = {"instances": {"solve": Component}, "instance_label": lambda it: it.missing}
    with pytest.warns(yrs.ProfilerWarning, match="missing") as caught, recording(**options):
        Component("a").solve(), Component("b").solve()
    assert (len(caught), {label for _, label in by_instance()}) == (
        1,
        {"Component#1", "Component#2"},
    )


@pytest.mark.parametrize("instances", [{"slove": Component}, {"__and__": bool}, {"solve": 3}, [1]])
def test_a_target_that_matches_nothing_is_refused(instances):
    with pytest.raises(yrs.YappiError, match=r"matches|must map"):
        yrs.start(instances=instances)


def test_the_command_line_saves_shows_merges_and_compares(folder):
    source = """
        import sys
        class Part:
            def __init__(self, path): self.path = path
            def solve(self): pass
        Part("left").solve()
        right = Part("right")
        for _ in range(int(sys.argv[1])): right.solve()
    """
    options = "--instances", "solve=app:Part", "--instance-label", "path"
    for name, times in ("a", 2), ("b", 9):
        assert cli("run", *options, "-o", name, write("app.py", source), times).stderr == ""
    assert by_instance(yrs.merge(["a", "b"])) == {
        ("Part.solve", "left"): 2,
        ("Part.solve", "right"): 11,
    }
    assert "Part.solve [right]" in cli("show", "a").stdout
    assert "Part.solve [right]" in cli("show", "a", "--tree").stdout
    top = yrs.diff("a", "b").instances[0]
    assert (top.instance, top.change["ncall"]) == ("right", 7)
    assert "unused-target" in cli("run", "--instances", "x=app:Part", "app.py", 1).stderr
