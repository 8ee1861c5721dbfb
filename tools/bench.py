"""Installs what the benchmarks need, and runs them: python tools/bench.py [SECTION ...]"""

import sys

from environment import environment, run

if __name__ == "__main__":
    run(environment(["bench"]), "benches/run.py", *sys.argv[1:])
