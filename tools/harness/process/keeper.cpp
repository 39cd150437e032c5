#include "kassay/harness/process/keeper.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>

namespace kassay {
namespace {

std::set<pid_t> find_children() {
  std::set<pid_t> children;
  if (siginfo_t any{}; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    std::ostringstream text;  // "pid (name) state parent ...", where the name may hold anything
    text << std::ifstream(entry->path() / "stat").rdbuf();
    const std::string line = text.str();
    char state = 0;
    pid_t parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid()) children.insert(std::stoi(line));
  }
  return children;
}

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

void kill_children(const std::set<pid_t>& spared) {
  // The children of each that dies become this process's own.
  for (bool killed = true; killed;) {
    killed = false;
    for (const pid_t child : find_children()) {
      if (spared.contains(child) || kill(child, SIGKILL) != 0) continue;
      wait_for(child);
      killed = true;
    }
  }
}

// Or each case that crashes would leave one. ROCm obeys the same limit for its dumps of a GPU's memory.
void forgo_core_files() {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = 0;
  setrlimit(RLIMIT_CORE, &limit);
}

// All signals are blocked.
int keep(pid_t child, pid_t parent) {
  setpgid(0, 0);  // Whoever kills the program's whole group leaves the keeper to clear up.
  prctl(PR_SET_NAME, "kassay-keeper");
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGTERM}) sigaddset(&awaited, signal);
  while (getppid() == parent && sigwaitinfo(&awaited, nullptr) != SIGTERM) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) return status;
    }
  }
  kill(child, SIGKILL);  // One that is already dying keeps its own status.
  return wait_for(child);
}

}  // namespace

Reaper::Reaper() : spared_(find_children()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

Reaper::~Reaper() { kill_children(spared_); }

pid_t fork_kept(std::atomic<int>& wait_status) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = getpid(), keeper = fork();
  if (keeper != 0) {
    const int error = errno;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (keeper < 0) throw std::system_error(error, std::generic_category(), "cannot start a worker");
    return keeper;
  }
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    forgo_core_files();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return 0;
  }
  if (child > 0) wait_status = keep(child, parent);
  kill_children({});
  _exit(child > 0 ? 0 : 1);
}

}  // namespace kassay
