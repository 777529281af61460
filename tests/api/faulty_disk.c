// Preloaded into a server, it spoils the folder that FAULTY_DISK names, for as long as a file exists beside it:
// FOLDER.hang stops every call that names the folder, FOLDER.slow delays each record that is written there, and
// FOLDER.crash kills the process at its third deletion there.

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int has_fault(const char* path, const char* fault) {
  const char* folder = getenv("FAULTY_DISK");
  char flag[4096];
  snprintf(flag, sizeof flag, "%s.%s", folder, fault);
  return strncmp(path, folder, strlen(folder)) == 0 && access(flag, F_OK) == 0;
}

static const char* reach(const char* path) {
  while (has_fault(path, "hang")) usleep(10000);
  return path;
}

int stat(const char* path, struct stat* status) {
  return fstatat(AT_FDCWD, reach(path), status, 0);
}

int lstat(const char* path, struct stat* status) {
  return fstatat(AT_FDCWD, reach(path), status, AT_SYMLINK_NOFOLLOW);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if ((flags & O_TRUNC) != 0 && has_fault(path, "slow")) usleep(200000);
  return openat(AT_FDCWD, reach(path), flags, mode);
}

int unlink(const char* path) {
  static int deletions = 0;
  if (has_fault(path, "crash") && ++deletions == 3) raise(SIGKILL);
  return unlinkat(AT_FDCWD, reach(path), 0);
}
