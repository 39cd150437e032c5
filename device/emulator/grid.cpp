#include "kassay/device/emulator/grid.h"

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kassay/device/emulator/block.h"
#include "kassay/device/emulator/shared_memory.h"

namespace kassay::emu {
namespace {

// A launch gets more threads once it has run for long enough to pay for starting them.
constexpr std::uint64_t kSoloNanoseconds = 500'000;

// Runners are pooled for their stacks.
std::shared_ptr<BlockRunner> borrow_runner() {
  struct Pool {
    std::mutex mutex;
    std::vector<std::unique_ptr<BlockRunner>> idle;
  };
  // Never destroyed: a stream may still be running when the program exits.
  static Pool& pool = *new Pool;
  const std::lock_guard lock(pool.mutex);
  if (pool.idle.empty()) pool.idle.push_back(std::make_unique<BlockRunner>());
  BlockRunner* runner = pool.idle.back().release();
  pool.idle.pop_back();
  return {runner, [](BlockRunner* returned) {
            const std::lock_guard relock(pool.mutex);
            pool.idle.emplace_back(returned);
          }};
}

std::atomic<int> busy_threads = 0;

class Grid {
 public:
  Grid(const Launch& kernel, std::uint64_t seed)
      : kernel_(kernel), seed_(seed), blocks_(std::uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z) {}

  void run() {
    ++busy_threads;
    work(true);
    helpers_.clear();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work(bool leads) {
    try {
      run_blocks(leads);
    } catch (const std::exception&) {
      next_ = blocks_;
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
    --busy_threads;
  }

  void run_blocks(bool leads) {
    const std::shared_ptr<BlockRunner> runner = borrow_runner();
    runner->prepare(kernel_);
    SharedMemory shared(kernel_);
    const std::uint64_t start = nanoseconds();
    const Size grid = kernel_.grid;
    for (std::uint64_t block = next_++; block < blocks_; block = next_++) {
      shared.poison();
      runner->run({static_cast<unsigned>(block % grid.x), static_cast<unsigned>(block / grid.x % grid.y),
                   static_cast<unsigned>(block / grid.x / grid.y)},
                  (seed_ << 40) + block);
      shared.check_bounds();
      if (block == 0) shared.check_size();
      if (leads && nanoseconds() - start > kSoloNanoseconds) {
        leads = false;
        start_helpers();
      }
    }
  }

  void start_helpers() {
    static const int cores = static_cast<int>(std::thread::hardware_concurrency());
    while (busy_threads < cores && next_ + helpers_.size() + 1 < blocks_) {
      helpers_.emplace_back([this] { work(false); });
      ++busy_threads;
    }
  }

  const Launch& kernel_;
  std::uint64_t seed_;
  std::uint64_t blocks_;
  std::atomic<std::uint64_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr error_;
  std::vector<std::jthread> helpers_;
};

}  // namespace

const char* launch_error(const Launch& kernel) {
  const Size grid = kernel.grid;
  const Size block = kernel.block;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return "invalid launch: the grid is empty";
  if (block.x == 0 || block.y == 0 || block.z == 0) return "invalid launch: the block is empty";
  if (static_cast<double>(block.x) * block.y * block.z > kMaxBlockThreads) {
    return "invalid launch: a block has more than 1024 threads";
  }
  if (block.z > kernel.target.max_block_z) return "invalid launch: blockDim.z is past the target's limit";
  if (grid.x > INT32_MAX) return "invalid launch: gridDim.x is 2^31 or more";
  if (grid.y > UINT16_MAX || grid.z > UINT16_MAX)
    return "invalid launch: gridDim.y or gridDim.z is past 65535";
  if (std::uint64_t{grid.x} * block.x > kernel.target.max_threads_x) {
    return "invalid launch: gridDim.x * blockDim.x is 2^32 or more";
  }
  if (kernel.shared_bytes > kernel.target.shared_bytes) {
    return "invalid launch: more shared memory than the target has";
  }
  return nullptr;
}

void run_grid(const Launch& kernel, std::uint64_t seed) { Grid(kernel, seed).run(); }

}  // namespace kassay::emu
