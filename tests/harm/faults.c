/* Faults that a test may not cause for real: a write that blocks or is slow, and a step of the wall clock.
 * Each lasts while the file that its variable names exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const char *blocker, *slower, *stepper;

__attribute__((constructor)) static void read_names(void) {
    blocker = getenv("BLOCK_WRITES_WHILE");
    slower = getenv("SLOW_WRITES_WHILE");
    stepper = getenv("STEP_CLOCK_WHILE");
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    while (blocker && access(blocker, F_OK) == 0) usleep(10000);
    if (slower && access(slower, F_OK) == 0) usleep(250000);
    return ((__typeof__(&pwrite64))dlsym(RTLD_NEXT, "pwrite64"))(fd, bytes, count, offset);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static __typeof__(&clock_gettime) real;
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (clock == CLOCK_REALTIME && stepper && access(stepper, F_OK) == 0) time->tv_sec -= 3600;
    return result;
}
