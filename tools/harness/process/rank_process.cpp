#include "kassay/harness/process/rank_process.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "kassay/device/discovery.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

constexpr char kRank = 'r', kGather = 'g', kServe = 's', kLeave = 'l';
constexpr const char* kWithoutMpi = "--no-mpi runs each process on its own, as for --shard";

std::unique_ptr<Ranks> join_mpi(int world) {
  const std::filesystem::path module = device::module_directory() / "libkassay_mpi.so";
  if (!std::filesystem::exists(module)) {
    throw InputError(fmt::format(
        "started as one of {} processes, but built without MPI (-DKASSAY_MPI=ON); {}", world, kWithoutMpi));
  }
  // Global, because Open MPI's own modules look for its symbols there.
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "kassay_join_mpi") : nullptr;
  if (entry == nullptr) throw InputError(fmt::format("MPI does not load: {}; {}", dlerror(), kWithoutMpi));
  std::unique_ptr<Ranks> ranks(reinterpret_cast<decltype(&kassay_join_mpi)>(entry)());
  if (ranks->world() == world) return ranks;
  throw InputError(
      fmt::format("started as one of {} processes, but MPI sees {}: use the mpirun of the MPI that kassay "
                  "was built with, "
                  "or srun --mpi=pmix; {}",
                  world, ranks->world(), kWithoutMpi));
}

}  // namespace

int launched_processes() {
  // Not SLURM_NTASKS, which a batch script has without srun.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(name);
    if (text == nullptr) continue;
    int count = 1;
    std::from_chars(text, text + std::strlen(text), count);
    return std::max(count, 1);
  }
  return 1;
}

RankProcess::RankProcess(Serve serve) : serve_(std::move(serve)) {
  child_.emplace(WorkerTask{.open = [] { return Target{device::open_device("cpu")}; },
                            .jobs = [](const TargetInfo&) { return std::vector<Job>(); },
                            .timeout = kInfinity,
                            .answer = [this](const std::string& request) { return answer(request); }});
  rank_ = std::stoi(ask(kRank, ""));
}

std::string RankProcess::answer(const std::string& request) {
  const std::string body = request.substr(1);
  std::string reply;
  if (request.front() == kRank) {
    joined_ = join_mpi(world_);
    reply = std::to_string(joined_->rank());
  } else if (request.front() == kGather) {
    for (const std::string& piece : joined_->all_gather(body))
      reply += fmt::format("{} {}", piece.size(), piece);
  } else if (request.front() == kServe) {
    reply = serve_(*joined_, body);
  } else {
    joined_.reset();
  }
  return reply;
}

std::string RankProcess::ask(char kind, std::string_view body, double seconds) {
  auto reply = child_->ask(kind + std::string(body), seconds);
  if (auto* text = std::get_if<std::string>(&reply)) return std::move(*text);
  auto& mishap = std::get<Mishap>(reply);
  mishap.message = fmt::format("on rank {} {}", rank_, mishap.message);
  throw RankLost(mishap);
}

std::vector<std::string> RankProcess::all_gather(std::string_view bytes) {
  const std::string reply = ask(kGather, bytes);
  std::vector<std::string> pieces;
  for (std::size_t at = 0; at < reply.size(); at += pieces.back().size()) {
    const std::size_t space = reply.find(' ', at);
    pieces.push_back(reply.substr(space + 1, std::stoull(reply.substr(at, space - at))));
    at = space + 1;
  }
  return pieces;
}

std::string RankProcess::serve(const std::string& request, double seconds) {
  return ask(kServe, request, seconds);
}

void RankProcess::leave() { ask(kLeave, ""); }

}  // namespace kassay
