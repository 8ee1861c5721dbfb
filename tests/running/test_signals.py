"""C code finds the signals as it would without `yrs run`, and the profile is saved all the same."""

import os
import signal

import pytest
from helpers import calls, glibc_only
from launched import library, same_as_alone, saved, started

pytestmark = glibc_only

SURVEY = r"""
    #define _GNU_SOURCE
    #include <signal.h>
    #include <stdio.h>
    __attribute__((constructor)) void survey(void) {
        for (int number = 1; number < 32; number++) {
            struct sigaction found;
            sigaction(number, NULL, &found);
            printf("%d %d %x %d\n", number, found.sa_handler == SIG_DFL, found.sa_flags,
                   sigismember(&found.sa_mask, SIGINT));
        }
        printf("%d ", signal(SIGHUP, SIG_DFL) == SIG_DFL);
        printf("%d ", sysv_signal(SIGTERM, SIG_DFL) == SIG_DFL);
        stack_t stack;
        sigaltstack(NULL, &stack);
        printf("%d %zu\n", stack.ss_flags, stack.ss_size);
        fflush(stdout);
    }
"""

CHAINING = """
    #include <signal.h>
    #include <unistd.h>
    static struct sigaction earlier;
    static void tidy(int number, siginfo_t *info, void *context) {
        write(1, "tidied", 6);
        if (earlier.sa_flags & SA_SIGINFO) earlier.sa_sigaction(number, info, context);
        else if (earlier.sa_handler == SIG_DFL) { ON_DEFAULT; }
    }
    void install(void) {
        struct sigaction ours = {.sa_sigaction = tidy, .sa_flags = SA_SIGINFO};
        sigaction(SIGTERM, &ours, &earlier);
    }
"""


@pytest.mark.parametrize("how", ["loaded later", "preloaded", "deeply bound"])
def test_c_code_finds_the_actions_that_it_would_alone(folder, how):
    path = library("survey", SURVEY, "-Wl,-z,now")
    mode = "os.RTLD_DEEPBIND" if how == "deeply bound" else "0"
    source = f"""
        import ctypes
        ctypes.CDLL({path!r}, {mode}).survey()
        print(ctypes.CDLL("libc.so.6").signal(signal.SIGQUIT, 0), flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    if how == "preloaded":  # The launcher would survey too.
        path = library("survey", SURVEY.replace("__attribute__((constructor))", ""), "-Wl,-z,now")
    environment = os.environ | ({"LD_PRELOAD": path} if how == "preloaded" else {})
    assert same_as_alone(source, env=environment) == []
    assert calls("leaf", saved()) == 1


@pytest.mark.parametrize(
    "on_default",
    ["signal(number, SIG_DFL); raise(number)", "sigaction(number, &earlier, 0); raise(number)", ""],
)
def test_a_handler_that_does_what_was_there_before(folder, on_default):
    path = library("chaining", CHAINING, f"-DON_DEFAULT={on_default}")
    source = f"""
        import ctypes
        ctypes.CDLL({path!r}).install()
        signal.raise_signal(signal.SIGTERM)
        print("went on")
    """
    assert same_as_alone(source) == []
    assert calls("leaf", saved()) == 1


@pytest.mark.parametrize(
    "installing",
    [
        "sigaction(SIGTERM, &(struct sigaction){.sa_handler = once, .sa_flags = SA_RESETHAND}, 0)",
        "sysv_signal(SIGTERM, once)",
    ],
)
def test_a_one_shot_handler_runs_once_and_the_next_signal_saves(folder, installing):
    one_shot = """
        #define _GNU_SOURCE
        #include <signal.h>
        #include <stdio.h>
        static void once(int number) { dprintf(1, "handled %d ", number); }
        void show(void) {
            struct sigaction found;
            sigaction(SIGTERM, 0, &found);
            dprintf(1, "%d %d %x ", found.sa_handler == once, !found.sa_handler, found.sa_flags);
        }
        void install(void) { INSTALLING; }
    """
    path = library("one_shot", one_shot, f"-DINSTALLING={installing}")
    source = f"""
        import ctypes
        (library := ctypes.CDLL({path!r})).install()
        for _ in range(2):
            library.show()
            signal.raise_signal(signal.SIGTERM)
    """
    assert same_as_alone(source) == []
    assert calls("leaf", saved()) == 1


def test_a_crash_handler_writes_its_report_and_chooses_the_status(folder):
    reporter = """
        #include <signal.h>
        #include <stdlib.h>
        #include <unistd.h>
        static void report(int number) { write(1, "report", 6); abort(); }
        void install(void) { if (signal(SIGSEGV, report) != SIG_DFL) _exit(9); }
    """
    path = library("reporter", reporter)
    (notice,) = same_as_alone(
        f"import ctypes; ctypes.CDLL({path!r}).install(); ctypes.string_at(0)"
    )
    assert "crashed with SIGABRT" in notice and calls("leaf", saved()) == 1


@pytest.mark.parametrize("waits", ["signal.sigwait([signal.SIGUSR1])", "time.sleep(0.001)"])
@pytest.mark.parametrize(
    "sending", ["signal.pthread_kill(main, signal.SIGUSR1)", "os.kill(os.getpid(), signal.SIGUSR1)"]
)
def test_a_signal_that_its_thread_blocks_or_waits_for_holds_nobody_up(folder, waits, sending):
    # At a second for each, this would outlast the time limit.
    source = f"""
        main = threading.get_ident()
        def send():
            if "pthread" in {sending!r}:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
            for _ in range(300): {sending}
            os._exit(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        threading.Thread(target=send).start()
        while True: {waits}
    """
    assert same_as_alone(source) == []
    assert calls("send", saved()) == 1


def test_where_handlers_cannot_be_hidden_there_are_none_and_that_is_said(folder):
    refuser = """
        #include <errno.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int mprotect(void *start, size_t length, int how) {
            if (how & PROT_WRITE && length == getpagesize()) { errno = EACCES; return -1; }
            return syscall(SYS_mprotect, start, length, how);
        }
    """
    environment = os.environ | {"LD_PRELOAD": library("refuser", refuser)}
    source = f"""
        caught = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
        print(caught >> {signal.SIGTERM - 1} & 1)
    """
    (notice,) = same_as_alone(source, env=environment)
    assert "a fatal signal will lose the profile" in notice and calls("leaf", saved()) == 1


def test_a_handler_that_exits_at_once_is_saved(folder):
    quitter = """
        #include <signal.h>
        #include <unistd.h>
        static void quit(int number) { _exit(7); }
        void install(void) { signal(SIGTERM, quit); }
    """
    path = library("quitter", quitter)
    source = f"import ctypes; ctypes.CDLL({path!r}).install(); signal.raise_signal(signal.SIGTERM)"
    assert same_as_alone(source) == []
    assert calls("leaf", saved()) == 1


@pytest.mark.parametrize("ending", ["quick_exit(7)", "daemon(1, 1)"])
def test_the_c_librarys_other_ways_out_are_saved(folder, ending):
    path = library(
        "quick",
        """
        #include <stdlib.h>
        #include <unistd.h>
        static void tidy(void) { write(1, "tidied", 6); }
        __attribute__((constructor)) void install(void) { at_quick_exit(tidy); }
        """,
    )
    source = f"""
        import ctypes
        ctypes.CDLL({path!r}), ctypes.CDLL(None).{ending}
        print(os.getsid(0) == os.getpid())
    """
    same_as_alone(source)
    assert calls("leaf", saved()) == 1


def test_a_handler_on_a_small_stack_can_exit(folder):
    quitter = """
        #include <signal.h>
        #include <sys/auxv.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static void quit(int number) { _exit(7); }
        void install(void) {
            char *pages = mmap(NULL, 1 << 16, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(pages, 4096, PROT_NONE);
            unsigned long for_kernel = getauxval(AT_MINSIGSTKSZ) ?: 4096;
            sigaltstack(&(stack_t){.ss_sp = pages + 4096, .ss_size = for_kernel + 2048}, NULL);
            struct sigaction action = {.sa_handler = quit, .sa_flags = SA_ONSTACK};
            sigaction(SIGTERM, &action, NULL);
        }
    """
    path = library("quitter", quitter, "-Wl,-z,now")
    # On one processor, at the lowest priority, the handler is overtaken by a thread that it wakes.
    source = f"""
        import ctypes
        ctypes.CDLL({path!r}).install()
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), [min(os.sched_getaffinity(0))])
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        signal.raise_signal(signal.SIGTERM)
    """
    assert same_as_alone(source) == []
    assert calls("leaf", saved()) == 1


@pytest.mark.parametrize("handler", ["lambda *_: None", "signal.SIG_IGN"])
def test_an_abort_is_saved_though_its_handler_returns(folder, handler):
    (notice,) = same_as_alone(f"signal.signal(signal.SIGABRT, {handler}); os.abort()")
    assert "SIGABRT" in notice and calls("leaf", saved()) == 1


def test_holding_threads_still_leaves_no_timers_behind(folder):
    # While the save is stalled, the threads are let go for a moment hundreds of times.
    staller = """
        #include <stdio.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        char *realpath(const char *path, char *resolved) {
            if (syscall(SYS_gettid) == getpid()) return NULL;
            usleep(500000); write(1, "stalled\\n", 8); sleep(1);
            return NULL;
        }
    """
    source = """
        def spin():
            while True: pass
        threading.Thread(target=spin).start(); ready(); spin()
    """
    with started(source, env=os.environ | {"LD_PRELOAD": library("stall", staller)}) as process:
        process.terminate()
        assert process.stdout.readline() == "stalled\n"
        with open(f"/proc/{process.pid}/status") as status:
            queued = int(status.read().split("SigQ:")[1].split("/")[0])
    assert process.returncode == -signal.SIGTERM and queued < 50
