// Usage: launch TIMEOUT REPEATS PROGRAM [ARGUMENT...]. Appends the mean wall time and the peak
// resident size to the program's output.
//
// It is linked statically, so that LD_PRELOAD passes through it, and it is tiny, because the
// kernel counts a parent's resident size into the peak of its child.
#include "common.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIMED_OUT = 124, NOT_STARTED = 127 };

static volatile sig_atomic_t child;

static void stop(int number) {
    if (child > 0) kill(-child, SIGKILL);
    _exit(number == SIGALRM ? TIMED_OUT : 128 + number);
}

int main(int argc, char **argv) {
    if (argc < 4) fail("usage: launch TIMEOUT REPEATS PROGRAM [ARGUMENT...]");
    long repeats = positive(argv[2]), peak = 0;
    signal(SIGALRM, stop);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    alarm((unsigned)positive(argv[1]));

    double start = now();
    for (long i = 0; i < repeats; i++) {
        child = fork();
        if (child < 0) fail("cannot fork");
        if (child == 0) {
            setpgid(0, 0);
            execvp(argv[3], argv + 3);
            perror(argv[3]);
            _exit(NOT_STARTED);
        }
        setpgid(child, child);
        int status;
        struct rusage usage;
        if (wait4(child, &status, 0, &usage) < 0) fail("cannot wait");
        if (WIFSIGNALED(status)) return 128 + WTERMSIG(status);
        if (WEXITSTATUS(status)) return WEXITSTATUS(status);
        if (usage.ru_maxrss > peak) peak = usage.ru_maxrss;
    }
    printf("\n@ms %f\n@peak_kib %ld\n", (now() - start) * 1e3 / (double)repeats, peak);
    return 0;
}
