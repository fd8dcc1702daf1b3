// Loaded ahead of libfaketime, so that it can be used on a program that allocates with jemalloc.
//
// libfaketime allocates memory while it sets itself up, and jemalloc then sets itself up with two calls that
// libfaketime replaces. Each would wait for the other. So those calls go to libfaketime only once it is ready.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static __typeof__(clock_gettime) *fake_clock_gettime;
static __typeof__(pthread_cond_init) *fake_pthread_cond_init;

// It runs after the constructors of the libraries that are loaded later.
__attribute__((constructor)) static void find_libfaketime(void) {
    fake_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    fake_pthread_cond_init = dlsym(RTLD_NEXT, "pthread_cond_init");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    return fake_clock_gettime ? fake_clock_gettime(clock, time) : (int)syscall(SYS_clock_gettime, clock, time);
}

int pthread_cond_init(pthread_cond_t *condition, const pthread_condattr_t *attributes) {
    if (fake_pthread_cond_init) return fake_pthread_cond_init(condition, attributes);
    // jemalloc never waits on this one, so its attributes do not matter.
    *condition = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return 0;
}
