#include "kassay/harness/mishap.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "kassay/device/backend.h"
#include "kassay/golden/file_error.h"
#include "kassay/harness/call/placement.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using Kind = Mishap::Kind;

enum class Party : std::uint8_t { Case, Kernel, Machine, Build, Kassay };

// In the words of the CUDA and HIP runtimes, which plugins and PyTorch pass on.
bool lacks_code_for_card(const Mishap& mishap) {
  constexpr std::array kSigns{"no kernel image is available", "invalid device function",
                              "PTX was compiled with an unsupported toolchain", "hipErrorNoBinaryForGpu"};
  const std::string headline = mishap.message.substr(0, mishap.message.find('\n'));
  return (mishap.kind == Kind::Failure || mishap.kind == Kind::DeviceError) &&
         std::ranges::any_of(kSigns, [&](const char* sign) { return headline.find(sign) != headline.npos; });
}

// The one table that says whose fault a mishap is.
Party culprit_of(const Mishap& mishap) {
  if (lacks_code_for_card(mishap)) return Party::Build;
  const bool in_kernel = runs_users_code(mishap.stage);
  const bool after_kernel = in_kernel || mishap.stage == Stage::Collecting;
  switch (mishap.kind) {
    case Kind::Declined:
    case Kind::Invalid:
      return Party::Case;
    case Kind::Failure:
      return Party::Kernel;
    case Kind::DeviceError:
      return after_kernel ? Party::Kernel : Party::Machine;
    case Kind::Exception:
      return Party::Kassay;
    case Kind::Crash:
      if (mishap.thread == Thread::Kassay) return Party::Kassay;
      return in_kernel || mishap.thread == Thread::Stranger ? Party::Kernel : Party::Kassay;
    case Kind::Ended:
      return in_kernel ? Party::Kernel : Party::Machine;
    case Kind::Timeout:
      return in_kernel ? Party::Kernel : mishap.stage == Stage::Opening ? Party::Machine : Party::Kassay;
  }
  return Party::Kassay;
}

const char* test_of(Kind kind) {
  if (kind == Kind::Failure) return "kernel";
  return kind == Kind::DeviceError ? "fault" : kind == Kind::Timeout ? "timeout" : "crash";
}

const char* when(const Mishap& mishap) {
  if (mishap.thread == Thread::Kassay && mishap.stage == Stage::Kernel)
    return "in kassay's own work beside the kernel";
  if (mishap.thread == Thread::Stranger && mishap.stage != Stage::Kernel)
    return "in a thread that the kernel left running";
  switch (mishap.stage) {
    case Stage::Opening:
      return "while opening the device";
    case Stage::Loading:
      return "while loading the kernels";
    case Stage::Planning:
      return "while preparing the inputs";
    case Stage::Kernel:
      return "while the kernel ran";
    case Stage::Collecting:
      return "while moving tensors";
    case Stage::Judging:
      return "while judging the outputs";
    case Stage::Reporting:
      return "while recording the result";
    case Stage::Waiting:
      break;
  }
  return "while waiting for another process";
}

std::string describe(const Mishap& mishap) { return fmt::format("{} {}", mishap.message, when(mishap)); }

}  // namespace

Mishap current_mishap() {
  try {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const FileError&) {
    throw;
  } catch (const Skipped& skipped) {
    return {Kind::Declined, skipped.what()};
  } catch (const InputError& error) {
    return {Kind::Invalid, error.what()};
  } catch (const device::OutOfMemory& error) {
    return {Kind::Invalid, error.what()};
  } catch (const std::bad_alloc&) {
    return {Kind::Invalid, "the case does not fit in host memory"};
  } catch (const KernelFailure& failure) {
    return {Kind::Failure, failure.what()};
  } catch (const device::DeviceError& error) {
    return {Kind::DeviceError, error.what()};
  } catch (const std::exception& error) {
    return {Kind::Exception, fmt::format("an exception ({})", error.what())};
  }
}

CaseResult outcome_of(const Mishap& mishap, CaseResult blank) {
  CaseResult result = std::move(blank);
  switch (culprit_of(mishap)) {
    case Party::Case:
      result.skip(mishap.message);
      break;
    case Party::Kernel: {
      const bool died = mishap.kind == Kind::Crash || mishap.kind == Kind::Ended;
      result.conclude({{{test_of(mishap.kind), "", died ? describe(mishap) : mishap.message}}});
      break;
    }
    case Party::Machine:
      result.blame = "machine";
      result.skip("the machine failed, not the kernel: " + describe(mishap));
      break;
    case Party::Build:
      result.blame = "machine";
      result.skip(fmt::format(
          "the kernel has no code for this card: rebuild it for the architecture that `verify list devices` "
          "shows, as with nvcc -arch or hipcc --offload-arch ({})",
          mishap.message.substr(0, mishap.message.find('\n'))));
      break;
    case Party::Kassay:
      result.blame = "kassay";
      // Host code shares the worker's heap.
      result.skip(fmt::format("a bug in kassay, not in the kernel{}: {}",
                              mishap.kind == Kind::Crash ? " (unless that damaged the process's memory)" : "",
                              describe(mishap)));
      break;
  }
  return result;
}

}  // namespace kassay
