/* Preloaded, it adds to the wall clock the seconds in the file $SOAK_CLOCK. Monotonic clocks stay true, as they do when
   a machine's clock is set. Under libfaketime 0.9.10, Python's time.sleep fails or never returns. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile long *offset = MAP_FAILED;

__attribute__((constructor)) static void begin(void) {
    int file = open(getenv("SOAK_CLOCK") ?: "", O_RDONLY);
    if (file >= 0) {
        offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
        close(file);
    }
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    real = real ?: dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    if (offset != MAP_FAILED && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += *offset;
    return result;
}

int gettimeofday(struct timeval *out, void *zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(out, &now);
    return 0;
}

time_t time(time_t *out) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}
