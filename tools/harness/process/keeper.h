// Sees to it that no process which a kernel starts outlives the run, daemons included.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <set>

namespace kassay {

// Like fork(), but with a keeper in between, whose id the parent gets. When the child ends, the parent ends
// or the keeper gets SIGTERM, the keeper kills the child and all that stem from it, stores the child's
// `wait_status`, which must be in shared memory, and exits.
pid_t fork_kept(std::atomic<int>& wait_status);

// Adopts this process's orphaned descendants, and in the end kills all that were started while it lived.
class Reaper {
 public:
  Reaper();
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  ~Reaper();

 private:
  std::set<pid_t> spared_;
};

}  // namespace kassay
