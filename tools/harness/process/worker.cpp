#include "kassay/harness/process/worker.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>

#include "kassay/compare/report/json.h"
#include "kassay/harness/overlap.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

enum Kind : char {
  kHello = 'h',
  kJob = 'j',
  kCase = 'c',
  kAsk = 'a',
  kRunning = '+',
  kIdle = '-',
  kResult = 'r',
  kBadInput = 'i',
  kNoDevice = 'd',
  kError = 'e'
};

volatile std::sig_atomic_t interrupted = 0;

std::string encode_info(const TargetInfo& info) {
  const DeviceSummary& device = info.device;
  std::vector<std::string> fields{device.name,         device.architecture,
                                  device.model,        device.emulated ? "1" : "",
                                  info.gpu ? "1" : "", info.kernels};
  for (const auto& [op, convention] : info.conventions) fields.insert(fields.end(), {op, convention});
  return join(fields, std::string(1, '\0'));
}

TargetInfo decode_info(const std::string& text) {
  const std::vector<std::string> fields = split(text, '\0');
  TargetInfo info{{fields[0], fields[1], fields[2], !fields[3].empty()}, !fields[4].empty(), fields[5]};
  for (std::size_t i = 6; i + 1 < fields.size(); i += 2) info.conventions[fields[i]] = fields[i + 1];
  return info;
}

// `request` has the job's number, and may have that of the next.
Job job_for(const std::string& request, const std::vector<Job>& jobs, Overlap* overlap) {
  const std::vector<std::string> numbers = split(request, ' ');
  Job job = jobs.at(std::stoull(numbers.front()));
  if (overlap == nullptr) return job;
  job = overlap->with_inputs(std::move(job));
  if (numbers.size() > 1) overlap->generate_ahead(jobs.at(std::stoull(numbers.back())));
  return job;
}

[[noreturn]] void serve(const WorkerTask& task, const Channel& channel) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // What a kernel prints stays out of the report.
  try {
    Target target = task.open();
    channel.send(kHello, encode_info(target.info()));
    const std::vector<Job> jobs = task.jobs(target.info());
    const Watchdog watchdog = [&](bool running) { channel.send(running ? kRunning : kIdle); };
    while (const auto request = channel.receive()) {
      if (request->kind == kAsk) {
        const std::string answer = task.answer(request->body, watchdog);
        std::fflush(nullptr);
        channel.send(kResult, answer);
        continue;
      }
      const Job job = request->kind == kJob ? job_for(request->body, jobs, task.overlap.get())
                                            : task.job_of(parse_case(request->body), target.info());
      const std::string result = to_json(task.run(target, job, watchdog));
      std::fflush(nullptr);
      channel.send(kResult, result);
    }
  } catch (const InputError& error) {
    channel.send(kBadInput, error.what());
  } catch (const device::NoSuchDevice& error) {
    channel.send(kNoDevice, error.what());
  } catch (const std::exception& error) {
    channel.send(kError, error.what());
  } catch (...) {
    channel.send(kError, "it is no std::exception");
  }
  _exit(0);
}

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void throw_if_interrupted() {
  if (interrupted != 0) throw Interrupted();
}

Worker::Worker(WorkerTask task) : task_(std::move(task)) {
  try {
    if (task_.in_process) {
      info_ = local_.emplace(task_.open()).info();
    } else {
      start();
    }
    jobs_ = task_.jobs(info_);
  } catch (...) {
    stop();
    throw;
  }
}

void Worker::start() {
  auto ends = Channel::connected_pair();
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker");
  // Each side closes the other's end, so that it hears when that side has gone.
  const auto close_end = [](Channel /*end*/) {};
  close_end(std::move(child == 0 ? ends.first : ends.second));
  if (child == 0) serve(task_, ends.second);
  child_ = child;
  channel_.emplace(std::move(ends.first));

  Finding failure;
  const auto hello = await(failure);
  if (!hello) throw InputError("while opening the device and loading the kernels, " + failure.message);
  info_ = decode_info(hello->body);
}

std::string Worker::stop() {
  if (child_ == 0) return "";
  int status = 0;
  kill(child_, SIGKILL);  // One that is already dying keeps its own status.
  while (waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = 0;
  channel_.reset();
  if (WIFSIGNALED(status))
    return fmt::format("the worker died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return fmt::format("the worker exited with status {}", WEXITSTATUS(status));
}

// The channel does not tell while a process that the kernel forked holds it open.
bool Worker::has_ended() const {
  siginfo_t child{};
  return waitid(P_PID, child_, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0;
}

std::optional<Channel::Message> Worker::await(Finding& failure, double seconds) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> limit(
      std::min(seconds, task_.timeout.value_or(default_timeout(info_))));
  bool running = false;
  Clock::time_point since;
  while (true) {
    throw_if_interrupted();
    const bool ended = has_ended();
    const bool has_news = channel_->wait(ended ? 0 : 50);
    if (!has_news && !ended) {
      if (!running || Clock::now() - since < limit) continue;
      stop();
      failure = {
          "timeout", "",
          fmt::format("the kernel had not finished after {} s; --timeout changes the limit", limit.count())};
      return std::nullopt;
    }
    auto message = has_news ? channel_->receive() : std::nullopt;
    if (!message) {
      failure = {"crash", "", stop() + (running ? " while the kernel ran" : "")};
      return std::nullopt;
    }
    if (message->kind == kHello || message->kind == kResult) return message;
    if (message->kind == kRunning || message->kind == kIdle) {
      running = message->kind == kRunning;
      since = Clock::now();
      continue;
    }
    stop();
    if (message->kind == kBadInput) throw InputError(message->body);
    if (message->kind == kNoDevice) throw device::NoSuchDevice(message->body);
    failure = {"crash", "", "the worker stopped on an exception: " + message->body};
    return std::nullopt;
  }
}

CaseResult Worker::run(std::size_t job, std::optional<std::size_t> next) {
  throw_if_interrupted();
  if (local_) return task_.run(*local_, jobs_.at(job), {});
  return request(kJob, next ? fmt::format("{} {}", job, *next) : std::to_string(job), jobs_.at(job),
                 kInfinity);
}

CaseResult Worker::run(const Case& c, double seconds) {
  throw_if_interrupted();
  const Job job = task_.job_of(c, info_);
  return local_ ? task_.run(*local_, job, {}) : request(kCase, c.id(), job, seconds);
}

std::optional<std::string> Worker::ask(const std::string& request, double seconds, Finding& failure) {
  channel_.value().send(kAsk, request);
  auto answer = await(failure, seconds);
  return answer ? std::optional(std::move(answer->body)) : std::nullopt;
}

CaseResult Worker::request(char kind, const std::string& body, const Job& job, double seconds) {
  if (child_ == 0) start();
  channel_->send(kind, body);
  Finding failure;
  const auto answer = await(failure, seconds);
  CaseResult result = answer ? case_result_from_json(answer->body) : job.blank_result();
  if (!answer) result.conclude({{failure}});
  // A GPU's error may stick to the process, and a kernel's own failure may hide one.
  if (lost_device(result) || (info_.gpu && result.status == Status::Fail && result.verdict.outputs.empty()))
    stop();
  return result;
}

}  // namespace kassay
