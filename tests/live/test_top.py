"""`yrs top`, in a real terminal and in a pipe."""

import re
import shlex
import subprocess

import pytest
from helpers import YRS, calls, cli, execute, not_under_qemu, tool, wait_until
from targets import can_listen, running

import yappi_rs as yrs

pytestmark = [can_listen, pytest.mark.usefixtures("folder")]

SERVICE = """
    import yappi_rs as yrs
    def tick(): pass
    def refresh():
        while True:
            with lock:
                time.sleep(0.1)
            time.sleep(0.001)
    def handle():
        with yrs.tag("GET /cart"), lock:
            pass
    def requests():
        while True:
            handle(), time.sleep(0.001)
    def metronome():
        due = time.monotonic()
        while True:
            due += 0.005
            tick(), time.sleep(max(due - time.monotonic(), 0))
    lock = threading.Lock()
    start(refresh), start(requests), start(metronome, name="\\x1b[2Jbeat"), serve()
"""


class Terminal:
    """A shell in tmux, with a server of its own."""

    def __init__(self):
        self._tmux = [tool("tmux"), "-u", "-S", "tmux", "-f", "/dev/null"]
        self.tell("new-session", "-d", "-x", 110, "-y", 30, "sh")

    def tell(self, *words):
        return execute(*self._tmux, *words).stdout

    def press(self, *keys):
        self.tell("send-keys", *keys)

    def run(self, *arguments):
        self.press("-l", shlex.join([*YRS, *map(str, arguments)]) + "; echo status $?\n")

    def shows(self, *texts):
        def screen():
            found = self.tell("capture-pane", "-p")
            return all(text in found for text in texts) and found

        return wait_until(screen)

    def is_restored(self):
        self.press("clear; stty -a", "Enter")
        on_alternate_screen = self.tell("display", "-p", "#{alternate_on}#{cursor_flag}") != "01\n"
        return " icanon" in self.shows("icanon") and not on_alternate_screen


@pytest.fixture
def terminal(folder):
    terminal = Terminal()
    yield terminal
    terminal.tell("kill-server")


def rows(screen, heading):
    return [
        it.split() for it in re.search(rf"^{heading} .*\n((?:.+\n)*)", screen, re.M)[1].splitlines()
    ]


def test_keys_resizing_and_quitting(terminal):
    with running(SERVICE) as target:
        terminal.run("top", target.pid)
        terminal.shows("[own]", "GET /cart", "held a lock", "\\x1b[2Jbeat", "q quit")
        terminal.press("s", "s", "s", "p")
        screen = terminal.shows("[calls/s]", "PAUSED")
        assert rows(screen, "function")[0][0] == "tick"
        target.ask("time.sleep(1.5)")
        assert terminal.shows("PAUSED") == screen

        terminal.press("Down")
        wait_until(lambda: "handle " not in terminal.shows("tick").partition("function")[2])
        terminal.press("Escape")
        terminal.shows("GET /cart")
        terminal.press("w")
        terminal.shows(f"as yrs-{target.pid}-1.prof")
        assert calls("tick", yrs.load(f"yrs-{target.pid}-1.prof").func_stats()) > 9

        for width, height in (1, 1), (20, 4), (60, 15):
            terminal.tell("resize-window", "-x", width, "-y", height)
        terminal.press("p")
        wait_until(lambda: "PAUSED" not in (it := terminal.shows("q quit")) and "idle" not in it)
        terminal.press("q")
        terminal.shows("status 0")
        assert terminal.is_restored() and not target.ask("is_hooked()")


def test_the_last_seconds_stay_when_the_process_ends(terminal):
    with running(SERVICE) as target:
        terminal.run("top", target.pid)
        terminal.shows("tick", "q quit")
    terminal.shows("tick", f"process {target.pid} has ended", "status 0")
    assert terminal.is_restored()


def test_attach_has_a_progress_line_and_ends_at_ctrl_c(terminal):
    with running(SERVICE) as target:
        terminal.run("attach", target.pid, "-o", "a.prof")
        wait_until(lambda: re.search(r"recording 1 process: .* s, [1-9]", terminal.shows("calls")))
        terminal.press("C-c")
        assert "Ctrl-C ends it" not in terminal.shows("as a.prof", "status 0")
    assert calls("tick", yrs.load("a.prof").func_stats()) > 9


@pytest.mark.timing
def test_a_pipe_gets_plain_frames_with_true_rates_and_causes():
    with running(SERVICE) as target:
        text = cli("top", target.pid, "--duration", 3).stdout
    assert "\x1b" not in text and text.count(f"of process {target.pid}") >= 3
    last = text.rpartition("last ")[2]
    (tick,) = (it for it in rows(last, "function") if it[0] == "tick")
    assert float(tick[1]) == pytest.approx(200, rel=0.05)
    threads = {it[0]: it for it in rows(last, "thread")}
    assert float(threads["requests"][3][:-1]) > 70 and float(threads["refresh"][4][:-1]) > 70
    assert re.search(r"p50 +p99.*\nGET /cart +[\d.]+ +[\d.]+ \w?s +[\d.]+ ms", last)


@not_under_qemu("a deadlock cannot be read from outside")
def test_what_is_stuck_is_named_and_a_request_without_a_route_has_its_time():
    source = """
        import asyncio
        from yappi_rs import asgi, wsgi
        def view(environ, respond):
            with lock, lock:  # view
                pass
        async def handler(scope, receive, send):
            await asyncio.Future()  # handler
        async def main():
            scope = {"type": "http", "method": "GET", "path": "/feed"}
            app = asgi.ProfileMiddleware(handler)
            await asyncio.gather(*(app(scope, None, None) for _ in range(3)))
        lock, environ = threading.Lock(), {"REQUEST_METHOD": "PUT", "PATH_INFO": "/cart"}
        start(wsgi.ProfileMiddleware(view), environ, None, name="worker")
        start(asyncio.run, main()), time.sleep(1.2), serve()
    """
    with running(source, "run") as target:
        frame = cli("top", target.pid, "--duration", 1).stdout.rpartition("last ")[2]
        notices = cli("attach", target.pid, "--duration", 0.1).stderr
    assert f"! Deadlock of worker; see `yrs dump {target.pid}`" in frame
    assert float({it[0]: it for it in rows(frame, "thread")}["worker"][3][:-1]) > 90
    assert f"PUT /cart has been in view (app.py:{target.line('view')}) for " in notices
    assert re.search(r"GET /feed has been in handler .* \(2 more there\)", notices)


def test_findings_name_a_hog_and_not_the_threads_that_only_pace_themselves():
    source = """
        def crunch(): sum(range(200_000))
        def hog():
            while True:
                crunch()
        def poll():
            while True:
                time.sleep(3)
        [start(poll) for _ in range(3)], start(hog), start(hog), ready(), time.sleep(999)
    """
    with running(source) as target:
        frame = cli("top", target.pid, "--duration", 1.5).stdout.rpartition("last ")[2]
    findings = frame.partition("\n\n")[0]
    assert "crunch" in findings and "slept" not in findings
    assert [it[0] for it in rows(frame, "thread")[:2]] == ["hog", "hog"]


def test_it_follows_workers_as_they_come_and_go_and_ends_with_its_reader():
    source = """
        def worker():
            while True:
                time.sleep(0.01)
        def fork():
            return os.fork() or worker()
        serve()
    """
    with running(source) as target:
        first = target.ask("fork()")
        command = [*YRS, "top", str(target.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as top:
            assert any(f" {first} " in line for line in top.stdout)
            second = target.ask(f"os.kill({first}, 9), fork()")[1]
            assert any(f" {second} " in line and "worker" in line for line in top.stdout)
            top.stdout.close()
        assert top.returncode == 0 and not target.ask("is_hooked()")
