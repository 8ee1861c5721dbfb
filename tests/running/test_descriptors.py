"""Saving and answering clients leave the program's descriptors and allocator as they are."""

import os
import subprocess
import sys

import pytest
from helpers import YRS, calls, cli, execute, glibc_only
from launched import library, same_as_alone, saved, script, started

pytestmark = glibc_only


def test_a_socket_that_the_program_has_closed_is_closed(folder):
    source = """
        import select, socket
        address = "127.0.0.1", 0
        keeper = socket.socket()  # It keeps other processes from being given the port.
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1); keeper.bind(address)
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(50)]
        ready()
        while not select.select([0], [], [], 0)[0]:
            with socket.create_server(keeper.getsockname()): pass
    """
    with started(source, "--every", "0.001") as process:
        for _ in range(3):
            cli("attach", process.pid, "--duration", "0.1", "-o", "attached.prof")
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize("ending", ["", "os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)"])
def test_a_tool_that_hooks_malloc_can_write_from_every_thread(folder, ending):
    tracer = """
        #include <fcntl.h>
        #include <stddef.h>
        #include <sys/stat.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), __libc_free(void *);
        static int trace; static struct stat opened, found;
        void begin(void) {
            int it = open("trace", O_WRONLY | O_CREAT, 0600);
            fstat(it, &opened); trace = it;
        }
        static void note(void) {
            if (trace && (fstat(trace, &found) || found.st_ino != opened.st_ino))
                syscall(SYS_exit_group, 9);
        }
        void *malloc(size_t size) { note(); return __libc_malloc(size); }
        void *calloc(size_t count, size_t size) { note(); return __libc_calloc(count, size); }
        void free(void *block) { if (block) note(); __libc_free(block); }
    """
    source = f"""
        import ctypes, subprocess
        ctypes.CDLL(None).begin()
        if os.fork() == 0: os._exit(0)
        client = {YRS!r} + ["attach", str(os.getpid()), "--duration", "0.1", "-o", "attached.prof"]
        if "yappi_rs" in sys.modules:
            subprocess.run(client, env={{}}, capture_output=True, check=True)
        {ending}
    """
    environment = os.environ | {"LD_PRELOAD": library("tracer", tracer)}
    same_as_alone(source, "--children", "--every", "0.005", env=environment)
    assert calls("leaf", saved()) == 1


def test_the_programs_threads_get_arenas_of_their_own_under_a_limit(folder):
    source = script("""
        import ctypes
        libc, barrier = ctypes.CDLL(None), threading.Barrier(4)
        def work(): libc.malloc(2000); barrier.wait()
        threads = [threading.Thread(target=work) for _ in range(4)]
        [it.start() for it in threads], [it.join() for it in threads]
        libc.malloc_stats()
    """)
    limited = "sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh"
    launchers = [sys.executable], [*YRS, "run", "-o", "out.prof"]
    arenas = [execute(*limited, *it, source).stderr.count("Arena") for it in launchers]
    assert arenas == [5, 5]


def test_a_pipe_that_the_program_inherited_ends_when_it_is_closed(folder):
    reading, writing = os.pipe()
    with started(f"os.close({writing}); ready(); input()", pass_fds=[writing]) as process:
        os.close(writing)
        assert subprocess.run(["cat"], stdin=reading, timeout=60).returncode == 0
        process.communicate("\n")
    os.close(reading)
