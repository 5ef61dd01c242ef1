// What the C workloads share. They are built with -fno-builtin, so no call is optimised away.
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static inline void *need(void *block) {
    if (!block) fail("out of memory");
    return block;
}

static inline long positive(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1) fail("expected a positive whole number");
    return value;
}

// The optional last argument, which multiplies the work.
static inline double scale(const char *text) {
    if (!text) return 1;
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value > 0 && value <= 1e6)) fail("expected a scale above 0, up to a million");
    return value;
}

static inline pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument)) fail("cannot start a thread");
    return thread;
}

static inline double now(void) {
    struct timespec moment;
    clock_gettime(CLOCK_MONOTONIC, &moment);
    return (double)moment.tv_sec + (double)moment.tv_nsec * 1e-9;
}

// A seeded number below `bound`, so that every allocator gets the same requests.
static inline size_t below(uint64_t *state, size_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(((*state >> 32) * bound) >> 32);
}

// A size from `least` up to `least << doublings`, with each doubling equally likely.
static inline size_t any_size(uint64_t *state, size_t least, size_t doublings) {
    size_t base = least << below(state, doublings);
    return base + below(state, base);
}
