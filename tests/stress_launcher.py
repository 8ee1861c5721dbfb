"""Runs random programs alone and under `yrs run`, and fails if anything differs.

python tests/stress_launcher.py [--seconds N] [--seed N]

A program is a list of steps, which this same file carries out when it is given `--play`. Each call
of `mark` prints a line, so the output also says how many of them the profile must have.
"""

import json
import os
import signal
import sys
import threading
import time
import warnings

SIGNALS = ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGINT", "SIGUSR1", "SIGALRM"]


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def mark(depth):
    say("mark", depth)


def churn(count):
    return [bytes(600 + n) for n in range(count)]


def keep_busy():
    while True:
        churn(20)


def stall(how, ready):
    """Never returns. The parent, or the driver, is told to send its signal."""
    if ready:
        os.write(ready, b"x")
    else:
        say("ready")
    while how == "spin":
        churn(20)
    while how == "sleep":
        time.sleep(0.01)
    sum(range(10**12))


def command(steps, depth):
    return [sys.executable, __file__, "--play", json.dumps(steps), str(depth)]


def fork(steps, depth):
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        play(steps, depth + 1, writer)
        sys.exit()
    os.close(writer)
    if steps[-1][0] == "stall":
        os.read(reader, 1)
        os.kill(pid, getattr(signal, steps[-1][2]))
    os.close(reader)
    say("child", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def interrupt_a_fork(delay):
    def interrupt(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        if os.fork() == 0:
            os._exit(0)
        time.sleep(5)
        say("lost")
    except TimeoutError:
        say("interrupted")
    signal.signal(signal.SIGALRM, before)
    try:
        os.wait()
    except ChildProcessError:
        pass


def play(steps, depth, ready=None):
    for step in steps:
        match step:
            case ["mark"]:
                mark(depth)
            case ["thread"]:
                in_thread(mark, depth)
            case ["busy"]:
                threading.Thread(target=keep_busy, daemon=True).start()
            case ["nap", seconds]:
                time.sleep(seconds)
            case ["fork", inner]:
                fork(inner, depth)
            case ["fork in thread", inner]:
                in_thread(fork, inner, depth)
            case ["interrupt a fork", delay]:
                interrupt_a_fork(delay)
            case ["spawn", inner]:
                pid = os.posix_spawn(sys.executable, command(inner, depth + 1), os.environ)
                say("child", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            case ["handle", name]:
                number = getattr(signal, name)
                signal.signal(number, lambda *_: say("handled"))
                signal.raise_signal(number)
                signal.signal(number, signal.SIG_DFL)
            case ["fail to exec"]:
                try:
                    os.execv(sys.executable, [sys.executable, "x" * 10**6])
                except OSError as error:
                    say(repr(error), error.filename)
            case ["wander"]:
                os.chdir("/")
                os.environ["TMPDIR"] = "/nowhere"
                os.closerange(20, 4096)
            case ["look"]:
                free = os.dup(1)
                os.close(free)
                blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
                say(free, blocked, [signal.getsignal(getattr(signal, it)) for it in SIGNALS])
            case ["return"]:
                return
            case ["exit", status]:
                sys.exit(status)
            case ["_exit", status]:
                os._exit(status)
            case ["raise"]:
                raise ValueError(depth)
            case ["kill", name, from_thread]:
                arguments = os.getpid(), getattr(signal, name)
                in_thread(os.kill, *arguments) if from_thread else os.kill(*arguments)
                say("ran on")
            case ["stall", how, _]:
                stall(how, ready)
            case ["exec", inner]:
                os.execv(sys.executable, command(inner, depth))
            case ["exec a shell"]:
                os.execv("/bin/sh", ["sh", "-c", "echo shell; exit 9"])


def invent(random, depth=0, may_stall=True):
    steps, has_threads = [], False
    for _ in range(random.randrange(8)):
        plain = [["mark"]] * 3 + [["thread"], ["look"], ["wander"], ["fail to exec"], ["busy"]]
        step = random.choice(plain)
        if random.random() < 0.2:
            step = random.choice(
                [["nap", random.random() / 50], ["handle", random.choice(SIGNALS)]]
            )
        elif random.random() < 0.35 and depth < 2:
            step = random.choice(
                [
                    ["fork", invent(random, depth + 1)],
                    ["fork in thread", [["mark"], random.choice([["return"], ["_exit", 3]])]],
                    ["spawn", invent(random, depth + 1, may_stall=False)],
                    # With other threads about, Python alone can lose this exception.
                    ["mark"] if has_threads else ["interrupt a fork", 1e-5 + random.random() / 1e3],
                ]
            )
        has_threads |= step[0] in ("busy", "thread", "fork in thread")
        steps.append(step)
    name = random.choice([*SIGNALS, "SIGABRT", "SIGSEGV"])
    endings = [["return"], ["exit", 4], ["_exit", 5], ["raise"], ["exec a shell"]]
    endings += [["kill", name, random.random() < 0.5]] * 2
    if may_stall:
        endings += [["stall", how, name] for how in ("spin", "sleep", "stuck")]
    if depth < 2 and random.random() < 0.15:
        endings = [["exec", invent(random, depth + 1, may_stall=False)]]
    return [*steps, random.choice(endings)]


def observe(prefix, steps, folder):
    """The program's exit status and output, and the profiler's notices."""
    import resource
    import subprocess

    def prepare():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for name in SIGNALS:
            signal.signal(getattr(signal, name), signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    environment, early = os.environ | {"TMPDIR": folder}, b""
    words = [*prefix, *command(steps, 0)]
    with subprocess.Popen(words, cwd=folder, env=environment, preexec_fn=prepare, **pipes) as run:
        timer = threading.Timer(60, run.kill)
        timer.start()
        if steps[-1][0] == "stall":
            while (line := run.stdout.readline()) not in (b"ready\n", b""):
                early += line
            run.send_signal(getattr(signal, steps[-1][2]))
        out, errors = run.communicate()
        timer.cancel()
    lines = errors.decode().splitlines()
    notices = [line for line in lines if line.startswith("yrs: ")]
    return (
        run.returncode,
        (early + out).decode(),
        [it for it in lines if it not in notices],
    ), notices


def check(seed):
    """Says what is wrong, if anything is."""
    import random as randoms
    import tempfile

    import yappi_rs as yrs

    random = randoms.Random(seed)
    steps, output = invent(random), random.choice(["out.prof", "out/"])
    options = random.choice([[], ["--children"], ["--children"]])
    options += random.choice([[], [], ["--every", "0.002"], ["--builtins"], ["--hook=setprofile"]])
    with tempfile.TemporaryDirectory() as folder:
        alone, _ = observe([], steps, folder)
        launcher = [sys.executable, "-m", "yappi_rs", "run", *options, "-o", output]
        profiled, notices = observe(launcher, steps, folder)
        if alone != profiled or not os.path.exists(os.path.join(folder, output)):
            return f"{options} {steps}\n{alone}\n{profiled}\n{notices}"
        profile = yrs.load(os.path.join(folder, output))
    found = sum(row.ncall for row in profile.func_stats() if row.name == "mark")
    wanted = alone[1].count("mark " if "--children" in options else "mark 0")
    expected = "processes saved", "add --children", "which is not Python", "crashed with"
    surprises = [it for it in notices + profile.gaps if not any(part in it for part in expected)]
    if found != wanted or surprises:
        return f"{options} {output} {steps}\n{found} marks of {wanted}\n{surprises}"
    return None


def main():
    import argparse

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seed, end, failures = options.seed, time.monotonic() + options.seconds, 0
    while seed == options.seed or time.monotonic() < end:
        if problem := check(seed):
            failures += 1
            print(f"seed {seed}: {problem}\n", flush=True)
        seed += 1
    print(f"{seed - options.seed} programs, of which {failures} went differently")
    sys.exit(bool(failures))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--play"]:
        warnings.simplefilter("ignore")
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        play(json.loads(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
