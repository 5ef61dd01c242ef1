/* How long a command that looks into a process holds it up. See README.md. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BLOCKS = 10000000, RUNS = 21, MOST_WORDS = 16 };

static char *blocks[BLOCKS];

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void renew(size_t at) {
    free(blocks[at]);
    if (!(blocks[at] = malloc(16 + rand() % 112))) abort();
    blocks[at][0] = 1;
}

/* Takes the allocator's locks, and the kernel's lock on the mappings. Returns how long that took. */
static double step(void) {
    double start = milliseconds();
    for (int i = 0; i < 200; i++) renew(rand() % BLOCKS);
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 1;
    munmap(page, 4096);
    return milliseconds() - start;
}

static double larger(double a, double b) { return a > b ? a : b; }

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void show(const char *what, double *runs) {
    qsort(runs, RUNS, sizeof *runs, by_size);
    printf("%-32s median %7.2f ms, most %7.2f ms\n", what, runs[RUNS / 2], runs[RUNS - 1]);
}

int main(int count, char **words) {
    if (count < 2 || count > MOST_WORDS) return fputs("usage: stall COMMAND...\n", stderr), 2;
    char pid[32], *command[MOST_WORDS + 1] = {0};
    snprintf(pid, sizeof pid, "--pid=%d", getpid());
    memcpy(command, words + 1, (count - 1) * sizeof *words);
    command[count - 1] = pid;
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, 1, "/dev/null", O_WRONLY, 0);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    for (size_t at = 0; at < BLOCKS; at++) renew(at);

    double took[RUNS], during[RUNS] = {0}, without[RUNS] = {0};
    for (int run = 0; run < RUNS; run++) {
        pid_t child;
        int status;
        double start = milliseconds();
        if (posix_spawnp(&child, command[0], &quiet, 0, command, environ)) return 1;
        while (!waitpid(child, &status, WNOHANG)) during[run] = larger(during[run], step());
        if (status) return 1;
        took[run] = milliseconds() - start;
        while (milliseconds() < start + 2 * took[run]) without[run] = larger(without[run], step());
    }
    show("the command takes", took);
    show("the longest step meanwhile", during);
    show("and in as long without it", without);
}
