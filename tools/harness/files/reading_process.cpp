#include "kassay/harness/files/reading_process.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <new>
#include <optional>
#include <system_error>

#include "kassay/golden/file_error.h"
#include "kassay/golden/hdf5/activity.h"
#include "kassay/harness/process/worker.h"

namespace kassay {
namespace {

constexpr char kFiles = 'F', kDone = 'D', kUnreadable = 'E';
// Of processor time, in one call. Inflating the largest chunk that HDF5 can hold takes about as long.
constexpr std::time_t kLongestUseSeconds = 20;

using Use = std::atomic<std::uint64_t>;

[[noreturn]] void serve(const std::function<void(const ParentLink&)>& read, const Channel& channel,
                        Use& use) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
  hdf5::show_activity_in(use);
  try {
    read(ParentLink(channel));
    channel.send(kDone);
  } catch (const std::exception& error) {
    channel.send(kUnreadable, error.what());
  }
  _exit(0);
}

class Child {
 public:
  explicit Child(const std::function<void(const ParentLink&)>& read) {
    void* shared = mmap(nullptr, sizeof(Use), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) throw std::bad_alloc();
    use_ = new (shared) Use(0);
    auto ends = Channel::connected_pair();
    std::fflush(nullptr);
    id_ = fork();
    if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (id_ == 0) serve(read, ends.second, *use_);
    channel_.emplace(std::move(ends.first));
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    end();
    munmap(use_, sizeof(Use));
  }

  // Nothing if it has died or hangs.
  std::optional<Channel::Message> next() {
    while (true) {
      throw_if_interrupted();
      if (channel_->wait(50)) return channel_->receive();
      if (hangs()) return std::nullopt;
    }
  }

  std::string why_it_ended() {
    constexpr const char* kCorrupt = "the file is corrupt (the HDF5 library failed on it)";
    if (hangs()) return kCorrupt;
    const int status = end();
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
      return "the process that read it was killed, as for a lack of memory";
    if (*use_ != 0) return kCorrupt;
    return fmt::format(
        "the process that read it ended ({}); unless the file is corrupt, that is a bug in kassay",
        WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
  }

 private:
  bool hangs() {
    clockid_t clock = 0;
    timespec spent{};
    if (clock_getcpuclockid(id_, &clock) != 0 || clock_gettime(clock, &spent) != 0) return false;
    const std::uint64_t use = *use_;
    if (use == 0 || use != std::exchange(last_use_, use)) use_began_ = spent.tv_sec;
    return spent.tv_sec - use_began_ > kLongestUseSeconds;
  }

  int end() {
    int status = 0;
    if (id_ == 0) return status;
    kill(id_, SIGKILL);  // One that is already dying keeps its own status.
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status;
  }

  Use* use_;
  pid_t id_;
  std::optional<Channel> channel_;
  std::uint64_t last_use_ = 0;
  std::time_t use_began_ = 0;
};

}  // namespace

void ParentLink::turn_to(const std::string& files) const { channel_.send(kFiles, files); }

void read_in_child(const std::function<void(const ParentLink&)>& read,
                   const std::function<void(const Channel::Message&)>& take) {
  Child child(read);
  std::string files;
  while (const auto message = child.next()) {
    if (message->kind == kDone) return;
    if (message->kind == kUnreadable) throw FileError(message->body);
    if (message->kind == kFiles) {
      files = message->body;
    } else {
      take(*message);
    }
  }
  throw FileError(files + ": " + child.why_it_ended());
}

}  // namespace kassay
