#include "kassay/harness/process/worker.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "kassay/compare/report/json.h"
#include "kassay/harness/overlap.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Json = nlohmann::json;

enum MessageKind : char {
  kJob = 'j',
  kCase = 'c',
  kAsk = 'a',
  kAnswer = 'r',
  kBadInput = 'i',
  kNoDevice = 'd',
  kRaised = 'k',
  kError = 'e'
};

volatile std::sig_atomic_t interrupted = 0;

std::string encode_info(const TargetInfo& info) {
  const DeviceSummary& device = info.device;
  const Json json{{"name", device.name},
                  {"architecture", device.architecture},
                  {"model", device.model},
                  {"emulated", device.emulated},
                  {"gpu", info.gpu},
                  {"kernels", info.kernels},
                  {"conventions", info.conventions},
                  {"flags", info.flags},
                  {"needed_forms", info.needed_forms}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);  // A plugin's name need not be UTF-8.
}

TargetInfo decode_info(const std::string& text) {
  const Json json = Json::parse(text);
  return {{json["name"], json["architecture"], json["model"], json["emulated"]},
          json["gpu"],
          json["kernels"],
          json["conventions"],
          json["flags"],
          json["needed_forms"]};
}

Job job_for(const Json& request, const std::vector<Job>& jobs, Overlap* overlap) {
  Job job = jobs.at(request["job"]);
  if (overlap == nullptr) return job;
  job = overlap->with_inputs(std::move(job));
  if (request.contains("next")) overlap->generate_ahead(jobs.at(request["next"]));
  return job;
}

[[noreturn]] void serve(const WorkerTask& task, const Channel& channel, Activity& activity) {
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // What a kernel prints stays out of the report.
  publish(activity);
  enter(Stage::Opening);
  Overlap overlap;
  RunOptions options = task.options;
  if (task.overlaps) options.overlap = &overlap;
  const auto answer = [&](const std::string& body) {
    std::fflush(nullptr);
    enter(Stage::Waiting);
    channel.send(kAnswer, body);
  };
  try {
    Target target = task.open();
    enter(Stage::Planning);
    const std::vector<Job> jobs = task.jobs(target.info());
    answer(encode_info(target.info()));
    while (const auto request = channel.receive()) {
      if (request->kind == kAsk) {
        answer(task.answer(request->body));
        continue;
      }
      enter(Stage::Planning);
      const Json body = Json::parse(request->body);
      Job job = request->kind == kJob
                    ? job_for(body, jobs, options.overlap)
                    : task.job_of(parse_case(body["case"].get<std::string>()), target.info());
      job.suspects = body.value("suspects", Suspects());
      answer(to_json(run_job(target, job, options)));
    }
  } catch (const InputError& error) {
    channel.send(kBadInput, error.what());
  } catch (const device::NoSuchDevice& error) {
    channel.send(kNoDevice, error.what());
  } catch (const Interrupted& error) {  // No signal gives that here, so the kernel raised it.
    channel.send(kRaised, error.what());
  } catch (const std::exception& error) {
    channel.send(kError, error.what());
  } catch (...) {
    channel.send(kError, "no std::exception");
  }
  _exit(0);
}

Mishap timed_out(Stage stage, double limit) {
  const char* subject = stage == Stage::Kernel ? "the kernel" : "it";
  return {Mishap::Kind::Timeout,
          runs_users_code(stage)
              ? fmt::format("{} had not finished after {} s; --timeout changes the limit", subject, limit)
              : fmt::format("no progress for {} s", limit),
          stage};
}

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) {
    interrupted = 1;
    std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C ends a `| tee` too, and there are still files to write.
  };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  // A terminal that closes, unless this runs under nohup.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

void throw_if_interrupted() {
  if (interrupted != 0) throw Interrupted();
}

Worker::Worker(WorkerTask task) : task_(std::move(task)) {
  try {
    if (task_.in_process) {
      reaper_.emplace();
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
  activity_ = make_shared_activity();
  std::fflush(nullptr);
  const pid_t keeper = fork_kept(activity_->wait_status);
  // Each side closes the other's end, so that it hears when that side has gone.
  const auto close_end = [](Channel /*end*/) {};
  close_end(std::move(keeper == 0 ? ends.first : ends.second));
  if (keeper == 0) serve(task_, ends.second, *activity_);
  keeper_ = keeper;
  channel_.emplace(std::move(ends.first));

  const auto hello = await();
  if (const auto* mishap = std::get_if<Mishap>(&hello)) {
    throw InputError(fmt::format(
        "{}, {}", mishap->stage == Stage::Loading ? "while loading the kernels" : "before the first case",
        mishap->message));
  }
  info_ = decode_info(std::get<std::string>(hello));
}

void Worker::stop() {
  if (keeper_ == 0) return;
  int status = 0, unknown = -1;
  kill(keeper_, SIGTERM);
  while (waitpid(keeper_, &status, 0) < 0 && errno == EINTR) {
  }
  activity_->wait_status.compare_exchange_strong(unknown, status);  // if the keeper itself was killed
  keeper_ = 0;
  channel_.reset();
}

// The channel does not tell while a process that the keeper cannot kill holds it open.
bool Worker::has_ended() const {
  siginfo_t keeper{};
  return waitid(P_PID, keeper_, &keeper, WEXITED | WNOHANG | WNOWAIT) == 0 && keeper.si_pid != 0;
}

Mishap Worker::explain_death() {
  stop();
  throw_if_interrupted();  // A signal to the whole group ends the worker too.
  const int status = activity_->wait_status;
  if (!WIFSIGNALED(status)) {
    return {Mishap::Kind::Ended, fmt::format("the worker exited with status {}", WEXITSTATUS(status)),
            activity_->stage};
  }
  const int signal = WTERMSIG(status);
  const bool crashed = contains(kCrashSignals, signal);
  return {crashed ? Mishap::Kind::Crash : Mishap::Kind::Ended,
          fmt::format("the worker died of signal {} ({})", signal, strsignal(signal)), activity_->stage,
          crashed ? activity_->crashed.load() : Thread::Main};
}

double Worker::limit_for(Stage stage, double seconds) const {
  if (stage == Stage::Waiting) return kInfinity;
  if (stage == Stage::Kernel) return std::min(seconds, task_.timeout.value_or(default_timeout(info_)));
  if (stage == Stage::Loading) return std::min(seconds, task_.timeout.value_or(kLongTimeout));
  const double given = task_.timeout.value_or(seconds);
  return std::isfinite(given) ? std::max(task_.patience, given) : task_.patience;
}

std::variant<std::string, Mishap> Worker::await(double seconds) {
  using Clock = std::chrono::steady_clock;
  std::uint64_t progress = 0;
  double waited = 0;
  for (Clock::time_point last = Clock::now(); !channel_->wait(50);) {
    throw_if_interrupted();
    if (has_ended() && !channel_->wait(0)) return explain_death();
    const Stage stage = activity_->stage;
    // Kassay's loops beside a kernel say nothing of the kernel.
    const std::uint64_t now_at =
        activity_->entries + (runs_users_code(stage) ? 0 : activity_->steps.load() << 32);
    const std::chrono::duration<double> slept = Clock::now() - std::exchange(last, Clock::now());
    // A long sleep means that the whole run was suspended.
    waited = std::exchange(progress, now_at) == now_at ? waited + std::min(slept.count(), 1.0) : 0;
    if (const double limit = limit_for(stage, seconds); waited >= limit) {
      stop();
      return timed_out(stage, limit);
    }
  }
  auto message = channel_->receive();
  if (!message) return explain_death();
  if (message->kind == kAnswer) return std::move(message->body);
  stop();
  if (message->kind == kBadInput) throw InputError(message->body);
  if (message->kind == kNoDevice) throw device::NoSuchDevice(message->body);
  if (message->kind == kRaised)
    return Mishap{Mishap::Kind::Failure, "the kernel failed: " + message->body, activity_->stage};
  return Mishap{Mishap::Kind::Exception, fmt::format("an exception ({})", message->body), activity_->stage};
}

CaseResult Worker::run(std::size_t job, std::optional<std::size_t> next) {
  throw_if_interrupted();
  if (local_) return run_job(*local_, jobs_.at(job), task_.options);
  Json body{{"job", job}};
  if (next) body["next"] = *next;
  return request(kJob, body.dump(), jobs_.at(job), kInfinity);
}

CaseResult Worker::retry(std::size_t job, const Suspects& suspects) {
  throw_if_interrupted();
  Job again = jobs_.at(job);
  again.suspects = suspects;
  if (local_) return run_job(*local_, again, task_.options);
  return request(kJob, Json{{"job", job}, {"suspects", suspects}}.dump(), again, kInfinity);
}

CaseResult Worker::run(const Case& c, double seconds, const Suspects& suspects) {
  throw_if_interrupted();
  Job job = task_.job_of(c, info_);
  job.suspects = suspects;
  if (local_) return run_job(*local_, job, task_.options);
  return request(kCase, Json{{"case", c.id()}, {"suspects", suspects}}.dump(), job, seconds);
}

std::variant<std::string, Mishap> Worker::ask(const std::string& request, double seconds) {
  channel_.value().send(kAsk, request);
  return await(seconds);
}

CaseResult Worker::request(char kind, const std::string& body, const Job& job, double seconds) {
  if (keeper_ == 0) start();
  channel_->send(kind, body);
  const auto answer = await(seconds);
  const auto* mishap = std::get_if<Mishap>(&answer);
  CaseResult result = mishap != nullptr ? outcome_of(*mishap, job.blank_result())
                                        : case_result_from_json(std::get<std::string>(answer));
  // A GPU's error may stick to the process, and a kernel's own failure may hide one.
  if (lost_device(result) || (info_.gpu && result.status == Status::Fail && result.verdict.outputs.empty()))
    stop();
  return result;
}

}  // namespace kassay
