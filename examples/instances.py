"""Which of many like objects is slow: python examples/instances.py"""

import yappi_rs as yrs


class Component:
    def __init__(self, path, size=0, parts=()):
        self.path, self.size, self.parts = path, size, parts

    def solve(self):
        for part in self.parts:
            part.solve()
        return sum(range(self.size))


wing = Component("wing", parts=[Component("wing.skin", 1000), Component("wing.spar", 2_000_000)])
plane = Component("plane", parts=[wing, Component("tail", 50_000)])

with yrs.run(instances={"solve*": Component}, instance_label=lambda component: component.path):
    plane.solve()
profile = yrs.snapshot()
profile.instance_stats().sort("tsub").strip_dirs().print_all()
profile.call_tree().print_all()
