/* Preloaded, it makes every flock() fail with the errno in FLOCK_ERROR, as on some NFS and Lustre mounts. */
#include <errno.h>
#include <stdlib.h>

int flock(int descriptor, int operation) {
  (void)descriptor;
  (void)operation;
  errno = (int)strtol(getenv("FLOCK_ERROR"), NULL, 10);
  return -1;
}
