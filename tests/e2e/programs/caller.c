// Makes one call on a mount and, like most C programs, does not repeat it after EINTR.
//
//   caller ticking CALL PATH [OTHER]   under a timer whose handler has SA_RESTART
//   caller crowd COUNT CALL PATTERN    in COUNT processes, whose number goes for %d; prints their pids

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static char block[16384];

static void check(int good, const char* what) {
  if (good) return;
  perror(what);
  exit(1);
}

static int open_or_end(const char* path, int flags) {
  const int fd = open(path, flags, 0644);
  check(fd >= 0, "open");
  return fd;
}

static void make_call(const char* call, const char* path, const char* other) {
  if (strcmp(call, "print") == 0) {
    FILE* const file = fopen(path, "w");
    check(file != NULL, "fopen");
    for (int line = 0; line < 600000; ++line) fprintf(file, "%09d\n", line);
    check(fclose(file) == 0, "fclose");
  } else if (strcmp(call, "write") == 0 || strcmp(call, "overwrite") == 0) {
    const int fd = open_or_end(path, call[0] == 'w' ? O_WRONLY | O_CREAT | O_TRUNC : O_WRONLY);
    memset(block, 'x', sizeof block);
    check(write(fd, block, sizeof block) == sizeof block, "write");
    check(close(fd) == 0, "close");
  } else if (strcmp(call, "read") == 0) {
    check(read(open_or_end(path, O_RDONLY), block, sizeof block) > 0 && block[0] == 'x', "read");
  } else if (strcmp(call, "truncate") == 0) {
    check(truncate(path, 2) == 0, "truncate");
  } else if (strcmp(call, "link") == 0) {
    check(link(path, other) == 0, "link");
  } else if (strcmp(call, "rename") == 0) {
    check(rename(path, other) == 0, "rename");
  } else {
    check(strcmp(call, "unlink") == 0, call);
    const int fd = open_or_end(path, O_WRONLY);
    check(unlink(path) == 0, "unlink");
    check(write(fd, "y", 1) == 1, "write after unlink");
  }
}

static void tick(int number) { (void)number; }

static int crowd(int count, const char* call, const char* pattern) {
  for (int number = 0; number < count; ++number) {
    const pid_t child = fork();
    check(child >= 0, "fork");
    if (child == 0) {
      char path[4096];
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      snprintf(path, sizeof path, pattern, number);
      make_call(call, path, NULL);
      _exit(0);
    }
    dprintf(STDOUT_FILENO, "%d\n", child);
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= WIFEXITED(status) && WEXITSTATUS(status) != 0;
  return failed;
}

int main(int count, char** words) {
  if (count == 5 && strcmp(words[1], "crowd") == 0) return crowd(atoi(words[2]), words[3], words[4]);
  if (count < 4) return 2;
  const struct sigaction action = {.sa_handler = tick, .sa_flags = SA_RESTART};
  const struct itimerval often = {{0, 10000}, {0, 10000}};
  check(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0, "timer");
  make_call(words[2], words[3], words[4]);
  return 0;
}
