#include "kassay/device/emulator/grid.h"

#include <memory>
#include <mutex>
#include <vector>

#include "kassay/device/emulator/block.h"
#include "kassay/device/emulator/crew.h"
#include "kassay/device/emulator/shared_memory.h"

namespace kassay::emu {
namespace {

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

void run_blocks(const Launch& kernel, std::uint64_t seed, Crew& crew) {
  const std::shared_ptr<BlockRunner> runner = borrow_runner();
  runner->prepare(kernel);
  SharedMemory shared(kernel);
  const Size grid = kernel.grid;
  while (const auto taken = crew.take_block()) {
    const std::uint64_t block = *taken;
    shared.poison();
    runner->run({static_cast<unsigned>(block % grid.x), static_cast<unsigned>(block / grid.x % grid.y),
                 static_cast<unsigned>(block / grid.x / grid.y)},
                (seed << 40) + block);
    shared.check_bounds();
    if (block == 0) shared.check_size();
    crew.recruit();
  }
}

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

void run_grid(const Launch& kernel, std::uint64_t seed) {
  Crew crew(std::uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z);
  crew.run([&] { run_blocks(kernel, seed, crew); });
}

}  // namespace kassay::emu
