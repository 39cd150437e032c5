// The only file that includes CLI11, which is slow to compile.
#include "kassay/verify/arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>

#include "kassay/harness/explore/explorer.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  verify --op all                          every op, on a GPU if there is one, else emulated
  verify --op all --device gfx942          on an MI300; never falls back
  verify --op norm --dtype f16 --json report.json
  verify --case rmsnorm/bf16/m=7,n=8191,eps=1e-5/normal
  verify --plugin libmine.so --op rmsnorm --convention vllm
  verify --plugin libmine.so --explore 300
  verify --ops my_ops.py --op my_norm --plugin libmine.so
  verify --model config.json --tp 8
  verify list cases --op 'gelu*' --suite standard
  verify golden --op norm --out golden.h5
  verify check golden.h5 outputs.h5
  verify check capture.pt --op rmsnorm --set eps=1e-5 --name x=hidden_states
  verify bench --op activation
  verify --op all --baseline main.json --junit results.xml
  mpirun -n 4 verify --plugin nccl

Exit status: 0 all passed; 1 a case failed or regressed; 2 bad usage or a bad file;
3 no failure, but no pass either: nothing was verified or compared, an op that you
named verified nothing, too little could be judged of a case that you named or brought,
kassay or the machine failed, or more than --max-skipped cases were skipped.)";

using Words = std::vector<std::string>;

CLI::Option* add_text(CLI::App& app, const std::string& name, const char* value, const char* help,
                      const std::function<void(const std::string&)>& take) {
  return app.add_option_function<std::string>(name, take, help)->type_name(value);
}

CLI::Option* add_text(CLI::App& app, const std::string& name, const char* value, const char* help,
                      std::string& text) {
  return add_text(app, name, value, help, [&text, name](const std::string& given) {
    // As from a shell variable that is not set. An empty --plugin would verify the built-in kernels.
    if (given.empty()) throw InputError(name + " is empty");
    text = given;
  });
}

// May be given several times.
CLI::Option* add_list(CLI::App& app, const std::string& name, const char* value, const char* help,
                      const std::function<void(const Words&)>& take) {
  return app.add_option_function<Words>(name, take, help)->type_name(value)->allow_extra_args(false);
}

CLI::Option* add_list(CLI::App& app, const std::string& name, const char* value, const char* help,
                      Words& list) {
  return add_list(app, name, value, help, [&list](const Words& given) { list = given; });
}

CLI::Option* add_number(CLI::App& app, const Knob& knob, const std::function<void(double)>& take) {
  return add_text(app, knob.name, knob.kind == Knob::Kind::Real ? "X" : "N", knob.doc.c_str(),
                  [knob, take](const std::string& text) {
                    take(Values{{"", canonical_value(knob, text)}}.real(""));
                  });
}

void add_assignments(CLI::App& app, const std::string& name, const char* form, const char* help,
                     Values& values) {
  add_list(app, name, form, help, [&values, name, form](const Words& settings) {
    for (const std::string& setting : settings) {
      const std::size_t equals = setting.find('=');
      if (equals == std::string::npos)
        throw InputError(fmt::format("{} takes {}, not '{}'", name, form, setting));
      values.set(setting.substr(0, equals), setting.substr(equals + 1));
    }
  })->delimiter(',');
}

void add_own_ops(CLI::App& app, Arguments& arguments) {
  add_text(app, "--ops", "FILE", "Adds the ops that this Python file declares with @kassay.op",
           arguments.ops_file);
}

void add_selection(CLI::App& app, Arguments& arguments) {
  Selection& selection = arguments.selection;
  add_own_ops(app, arguments);
  add_list(app, "--op", "OPS", "all (the default), or names, families and globs, with commas",
           [&arguments](const Words& given) {
             arguments.selection.ops = given;
             arguments.names_ops = true;
           })
      ->delimiter(',');
  add_text(app, "--suite", "SUITE", "smoke, standard or full; by default standard on a GPU, else smoke",
           [&selection](const std::string& name) { selection.suite = parse_suite(name); });
  add_list(app, "--dtype", "T", "Only cases with this dtype", selection.dtypes)->delimiter(',');
  add_list(app, "--case", "ID", "This case, listed or not: op/dtypes/settings/pattern", selection.cases);
  CLI::Option* model =
      add_text(app, "--model", "CONFIG", "The cases of the model that this config.json describes",
               arguments.model_file)
          ->excludes("--case")
          ->excludes("--ops");
  add_number(app, integer_knob("--tp", "", "The model's tensor parallelism: 1 by default", 1, 1024),
             [&arguments](double ranks) { arguments.tensor_parallelism = static_cast<Index>(ranks); })
      ->needs(model);
  add_list(app, "--skip", "TAG",
           "Leaves out typical, edge, range, strided, unaligned, specials, huge or crossed", selection.skip)
      ->delimiter(',');
  add_number(app, integer_knob("--seed", "", "Picks the random inputs; 0 by default", 0, 0x1p53 - 1),
             [&selection](double seed) { selection.seed = static_cast<std::uint64_t>(seed); });
  add_assignments(app, "--set", "PARAM=VALUE", "Sets a parameter of the ops that have it",
                  selection.parameters);
}

void add_policy(CLI::App& app, Policy& policy) {
  add_text(app, "--convention", "NAME", "Accepts only this convention, or a library's preset such as vllm",
           policy.convention);
  add_list(app, "--allow", "WHAT", "Accepts a loss of accuracy, such as truncate or fast-tanh", policy.allow)
      ->delimiter(',');
}

void add_judging(CLI::App& app, JudgeOptions& judging) {
  add_policy(app, judging.policy);
  app.add_flag_callback(
      "--no-statistics", [&judging] { judging.statistics = false; }, "Switches off the noise and bias tests");
  app.add_flag_callback(
      "--sample", [&judging] { judging.sampling = Sampling::Large; },
      "Quicker on huge cases: judges chosen rows, and only the ends of long stride gaps");
  const auto add_plain = [&](const Knob& knob, double Tolerance::*field) {
    add_number(app, knob, [&judging, field](double value) {
      Tolerance tolerance = judging.tolerance.value_or(Tolerance());
      tolerance.*field = value;
      judging.tolerance = tolerance;
    });
  };
  add_plain(
      real_knob("--atol", "", "A plain absolute tolerance, in place of the derived intervals", 0, kF32Max),
      &Tolerance::atol);
  add_plain(real_knob("--rtol", "", "A plain relative tolerance, added to --atol", 0, kF32Max),
            &Tolerance::rtol);
  add_plain(real_knob("--ulp", "", "A plain limit on steps from the correctly rounded result", 0, kF32Max),
            &Tolerance::ulp);
}

void add_json(CLI::App& app, Arguments& arguments) {
  add_text(app, "--json", "FILE", "Writes the result as JSON; - is standard output", arguments.json);
}

void add_gate(CLI::App& app, Arguments& arguments) {
  add_text(app, "--junit", "FILE", "Writes the result as JUnit XML", arguments.junit);
  add_text(app, "--markdown", "FILE", "Writes a summary for a pull request", arguments.markdown);
  CLI::Option* baseline =
      add_text(app, "--baseline", "REPORT", "Exits 1 if anything got worse since this --json report",
               [&arguments](const std::string& path) { arguments.baseline = path; });
  app.add_flag("--bitwise", arguments.bitwise, "Any changed output bit is a regression")->needs(baseline);
  add_number(
      app,
      real_knob("--max-slowdown", "", "Percent of time that counts as slower: 5 on a GPU, else 25", 0, 1e4),
      [&arguments](double percent) { arguments.max_slowdown = percent / 100; })
      ->needs(baseline);
  add_text(app, "--accept", "FILE",
           "Intended changes: on each line a rule, an op or a glob of ids, then the reason", arguments.accept)
      ->needs(baseline);
  add_text(app, "--known-failures", "FILE",
           "Cases that may fail: on each line an id or a glob, then the reason", arguments.known_failures);
}

void add_sharding(CLI::App& app, Arguments& arguments) {
  add_text(app, "--shard", "I/N", "Runs the I-th of N parts of about equal cost, counting from 1",
           [&arguments](const std::string& text) {
             const Words parts = split(text, '/');
             if (parts.size() != 2) throw InputError(fmt::format("--shard takes I/N, not '{}'", text));
             const auto number = [](const char* name, const std::string& digits, Index most) {
               return std::stoll(
                   canonical_value(integer_knob(name, "", "", 1, static_cast<double>(most)), digits));
             };
             arguments.shard_count = number("N of --shard I/N", parts[1], 65536);
             arguments.shard_index = number("I of --shard I/N", parts[0], arguments.shard_count);
             arguments.sharded = true;
           });
  app.add_flag("--no-mpi", arguments.no_mpi, "Under mpirun or srun, each process runs on its own");
}

void add_reporting(CLI::App& app, Arguments& arguments) {
  add_json(app, arguments);
  add_text(app, "--html", "FILE", "Writes the result as one web page, with charts of the errors",
           [&arguments](const std::string& path) {
             arguments.html = path;
             arguments.judging.pictures = true;
           });
  add_gate(app, arguments);
  add_number(app, integer_knob("--max-skipped", "", "Exits 3 if more cases than this are skipped", 0),
             [&arguments](double count) { arguments.max_skipped = static_cast<Index>(count); });
  app.add_flag("-v,--verbose", arguments.verbose, "Prints every case and every failure");
}

void add_run(CLI::App& app, Arguments& arguments) {
  add_selection(app, arguments);
  add_text(app, "--device", "DEVICE",
           "auto, gfx942, gfx950, sm_90, cuda:N, hip:N, emu:gfx942, emu:sm_90, isa:gfx942 or cpu",
           arguments.device);
  CLI::Option* plugin = add_text(app, "--plugin", "LIB",
                                 "Verifies this library's kernels, not the built-in ones", arguments.plugin);
  add_text(app, "--kernel", "MODULE:FUNCTION", "Verifies a Python kernel; comes with the Python package",
           arguments.kernel)
      ->excludes(plugin);
  add_number(app,
             real_knob("--timeout", "",
                       "Seconds to load kernels (600), and for a call (60 on a GPU, else 600)", 0.001, 1e7),
             [&arguments](double seconds) { arguments.timeout = seconds; });
  app.add_flag("--in-process", arguments.in_process,
               "Runs kernels with no worker process, for a debugger or a sanitizer");
  add_judging(app, arguments.judging);
  add_reporting(app, arguments);
  add_sharding(app, arguments);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help, Command command,
                      Arguments& arguments) {
  return *app.add_subcommand(name, help)->footer("")->callback([&arguments, command] {
    arguments.command = command;
  });
}

void add_list_command(CLI::App& app, Arguments& arguments) {
  CLI::App& list = add_command(app, "list", "Lists ops, cases or devices", Command::List, arguments);
  add_text(list, "what", "ops|cases|devices", "ops by default", arguments.listed);
  add_selection(list, arguments);
  list.add_flag("--manual", arguments.manual, "Describes the ops in full, as Markdown");
  add_json(list, arguments);
}

void add_merge_command(CLI::App& app, Arguments& arguments) {
  CLI::App& merge = add_command(app, "merge", "Joins the reports of shards", Command::Merge, arguments);
  merge.add_option("reports", arguments.reports, "The --json report of every shard")
      ->type_name("REPORT")
      ->required();
  add_own_ops(merge, arguments);
  add_reporting(merge, arguments);
}

void add_reading(CLI::App& app, Arguments& arguments) {
  add_assignments(app, "--name", "OURS=THEIRS", "What a file calls a tensor or a parameter: x=hidden_states",
                  arguments.names);
  app.add_option_function<std::uint64_t>(
         "--max-size", [&arguments](std::uint64_t bytes) { arguments.max_size = static_cast<double>(bytes); },
         "The largest tensor that a file may hold; 16GiB by default")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE");
}

void add_file_commands(CLI::App& app, Arguments& arguments) {
  add_list(app, "--golden", "FILE", "Runs the cases of these files, in their layouts",
           [&arguments](const Words& paths) {
             if (contains(paths, "")) throw InputError("--golden is empty");
             arguments.cases_file = paths.front();
             arguments.more_files.assign(paths.begin() + 1, paths.end());
           })
      ->allow_extra_args()
      ->excludes("--suite")
      ->excludes("--model");
  add_text(app, "--save-failures", "FILE",
           "Writes the failing cases, with their outputs: .h5, .safetensors or .npz",
           arguments.failures_file);
  add_reading(app, arguments);

  CLI::App& golden = add_command(app, "golden", "Writes inputs and legal outputs, for use without kassay",
                                 Command::Golden, arguments);
  add_selection(golden, arguments);
  golden.get_option("--suite")->description("smoke (the default), standard or full; never the huge cases");
  add_policy(golden, arguments.judging.policy);
  add_text(golden, "--out", "FILE", "The file to write: .h5, .safetensors or .npz", arguments.out)
      ->required();

  CLI::App& check =
      add_command(app, "check", "Judges the outputs in HDF5, safetensors, .pt, .npz or .npy files",
                  Command::Check, arguments);
  add_text(check, "file", "FILE", "The cases: a golden file or a capture", arguments.cases_file)->required();
  check
      .add_option("more", arguments.more_files,
                  "More files of cases, or one that holds the outputs of the first")
      ->type_name("FILE");
  add_selection(check, arguments);
  for (const char* generating : {"--suite", "--seed", "--tp", "--model"})
    check.remove_option(check.get_option(generating));
  check.get_option("--op")->description("Only cases of these ops; names the op where a file does not");
  check.get_option("--case")->description("Only the cases at this path in the file, or at this glob");
  CLI::Option* partial = check.add_flag("--partial", arguments.partial, "Skips cases that have no outputs");
  check.add_flag("--audit", arguments.audit, "Compares a golden file's expectations with today's oracle")
      ->excludes(partial);
  add_reading(check, arguments);
  add_judging(check, arguments.judging);
  add_reporting(check, arguments);
}

void check_exploring(const Arguments& arguments) {
  if (arguments.command != Command::Run) throw InputError("--explore goes with a run, not with a command");
  if (!arguments.selection.cases.empty() || !arguments.cases_file.empty())
    throw InputError("--explore draws its own cases: choose them with --op, not with --case or --golden");
  if (arguments.baseline)
    throw InputError("--explore draws cases that no --baseline has: compare a suite in a run of its own");
}

// As the second of --name x=a y=b.
void require_no_assignment(const std::string& word) {
  std::error_code unused;
  if (!contains(word, '=') || word.find('/') < word.find('=') || std::filesystem::exists(word, unused))
    return;
  throw InputError(fmt::format(
      "'{}' is no file or command; join several of --name or --set with commas, as in x=a,y=b", word));
}

// CLI11 would only say that the word was not expected.
[[noreturn]] void reject_extra(const CLI::App& app, const std::string& word) {
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  Words known;
  if (word.starts_with('-')) {
    for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
    throw_unknown("option", word.substr(0, word.find('=')), known);
  }
  require_no_assignment(word);
  if (&command != &app) throw InputError(fmt::format("unexpected argument '{}'", word));
  for (const CLI::App* other : app.get_subcommands({})) known.push_back(other->get_name());
  throw_unknown("command", word, known);
}

}  // namespace

std::optional<Arguments> parse_arguments(const Words& words) {
  Arguments arguments;
  CLI::App app(
      "Tells whether an LLM inference kernel is right, by exact references and derived error bounds.",
      "verify");
  app.footer(kExamples)->require_subcommand(0, 1)->set_version_flag("--version", "kassay " KASSAY_VERSION);
  app.get_formatter()->column_width(32);
  add_run(app, arguments);
  add_number(app, real_knob("--shrink", "", "Seconds for making failing cases smaller: 5 by default", 0, 1e7),
             [&arguments](double seconds) { arguments.shrink_seconds = seconds; });
  add_number(app,
             real_knob("--explore", "", "Seconds of random cases, on a fresh seed unless --seed is given",
                       0.001, 1e7),
             [&arguments](double seconds) { arguments.selection.explore = seconds; });
  add_list_command(app, arguments);
  add_file_commands(app, arguments);
  add_merge_command(app, arguments);
  add_run(add_command(app, "bench", "Times kernels beside a device copy, and checks their outputs",
                      Command::Bench, arguments),
          arguments);
  try {
    Words reversed(words.rbegin(), words.rend());
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ExtrasError&) {
    reject_extra(app, app.remaining(true).front());
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}; see verify --help", error.what()));
  }
  require_no_assignment(arguments.cases_file);
  std::ranges::for_each(arguments.more_files, require_no_assignment);
  if (arguments.device == "cuda" || arguments.device == "hip") arguments.device += ":0";
  arguments.selection.bench = arguments.command == Command::Bench;
  if (arguments.selection.explore > 0) {
    check_exploring(arguments);
    if (app.count("--seed") == 0) arguments.selection.seed = fresh_seed();
  }
  return arguments;
}

std::string judging_flags(const Arguments& arguments) {
  const JudgeOptions& judging = arguments.judging;
  std::string flags = arguments.ops_file.empty() ? "" : " --ops " + shell_word(arguments.ops_file);
  if (!judging.policy.convention.empty()) flags += " --convention " + shell_word(judging.policy.convention);
  if (!judging.policy.allow.empty()) flags += " --allow " + shell_word(join(judging.policy.allow, ","));
  if (!judging.statistics) flags += " --no-statistics";
  if (judging.sampling == Sampling::Large) flags += " --sample";
  if (const auto& plain = judging.tolerance)
    flags += fmt::format(" --atol {} --rtol {} --ulp {}", plain->atol, plain->rtol, plain->ulp);
  return flags;
}

}  // namespace kassay::cli
