/* Preloaded under callgrind: marks what is counted, and slows the profiler's clocks.
 *
 * The hook does more for a long call than for a short one, and callgrind makes every call long.
 * With its clocks slowed by about as much, the hook takes the paths that it takes at full speed. */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define SLOWDOWN 100
#define SECOND 1000000000ULL

static int wall_clock_was_replaced;

/* Replaces the extension's `clock::…::monotonic`, against which it calibrates the cycle counter. */
uint64_t I_REPLACE_SONAME_FNNAME_ZZ(NONE, ZayrsZusystemZaclockZamonotonicZa)(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    wall_clock_was_replaced = 1;
    return (now.tv_sec * SECOND + now.tv_nsec) / SLOWDOWN;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = syscall(SYS_clock_gettime, clock, now);
    /* The ids of other threads' CPU clocks are negative. */
    if (status == 0 && (clock == CLOCK_THREAD_CPUTIME_ID || clock < 0)) {
        uint64_t slowed = (now->tv_sec * SECOND + now->tv_nsec) / SLOWDOWN;
        *now = (struct timespec){slowed / SECOND, slowed % SECOND};
    }
    return status;
}

int is_slowed(void) { return wall_clock_was_replaced; }

void instrument(void) { CALLGRIND_START_INSTRUMENTATION; }

/* Only the calling thread is counted. */
void begin_counting(void) { CALLGRIND_TOGGLE_COLLECT; }

void end_counting(const char *label) {
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(label);
}
