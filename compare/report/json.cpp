#include "kassay/compare/report/json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/json_limits.h"

namespace kassay {
namespace {

using Json = nlohmann::ordered_json;

// Each type lists its fields once, for both directions. A field that is read with `maybe` can be absent.
template <class Archive>
void fields(Archive& a, Finding& v) {
  a("test", v.test)("tensor", v.tensor)("message", v.message);
}

template <class Archive>
void fields(Archive& a, WrongElement& v) {
  a("index", v.index)("got", v.got)("exact", v.exact)("lo", v.lo)("hi", v.hi);
}

template <class Archive>
void fields(Archive& a, NoiseFigures& v) {
  a("rows", v.rows)("rms", v.rms)("rms_limit", v.rms_limit)("bias", v.bias)("bias_limit", v.bias_limit);
  a("worst_row_rms", v.worst_row_rms)("worst_row_limit", v.worst_row_limit)("worst_row_first",
                                                                            v.worst_row_first);
  a("square_margin", v.square_margin)("bias_margin", v.bias_margin);
}

template <class Archive>
void fields(Archive& a, OutputFigures& v) {
  a("name", v.name)("judged", v.judged)("outside_domain", v.outside_domain)("wrong", v.wrong);
  a("misrounded", v.misrounded)("single_legal", v.single_legal)("zero_illegal", v.zero_illegal)("nonzero",
                                                                                                v.nonzero);
  a.maybe("first_wrong", v.first_wrong).maybe("noise", v.noise);
  a("misrounded_squares", v.misrounded_squares)("digest", v.digest);
  a.maybe("any_value", v.any_value).maybe("blind", v.blind).maybe("resolution", v.resolution);
}

template <class Archive>
void fields(Archive& a, Timing& v) {
  a("seconds", v.seconds)("copy_rates", v.copy_rates)("bytes", v.bytes)("flops", v.flops);
  if constexpr (Archive::kWrites) {
    a.derived("gb_per_s", v.bytes / v.median_seconds() / 1e9)
        .derived("tflop_per_s", v.flops / v.median_seconds() / 1e12);
    a.derived("share_of_copy", v.share_of_copy());
  }
}

template <class Archive>
void fields(Archive& a, ErrorPicture& v) {
  a("output", v.output)("histogram", v.histogram)("curve", v.curve);
  a("map", v.map)("rows", v.rows)("columns", v.columns);
}

template <class Archive>
void fields(Archive& a, SmallestCase& v) {
  a("id", v.id)("repro", v.repro);
}

template <class Archive>
void fields(Archive& a, Cause& v) {
  a("key", v.key)("stance", v.stance)("sentence", v.sentence)("instead_of", v.instead_of);
}

template <class Archive>
void fields(Archive& a, Variation& v) {
  a("id", v.id)("fails", v.fails);
}

template <class Archive>
void fields(Archive& a, Grounds& v) {
  a("causes", v.causes)("description", v.description)("variations", v.variations);
}

template <class Archive>
void fields(Archive& a, FailureGroup& v) {
  a("op", v.op)("cause", v.cause)("when", v.when)("cases", v.cases);
}

template <class Archive>
void fields(Archive& a, CaseResult& v) {
  a("id", v.id)("op", v.op)("status", v.status);
  std::string reason = v.reason();
  a("reason", reason)("convention", v.verdict.convention)("diagnosis", v.verdict.diagnosis)("repro", v.repro);
  if (v.status == Status::Skip) v.skip_reason = reason;
  a("tags", v.tags)("conventions", v.verdict.conventions)("judged_share", v.verdict.judged_share);
  a("findings", v.verdict.findings)("outputs", v.verdict.outputs).maybe("timing", v.timing);
  a.maybe("absent", v.verdict.absent).maybe("inconclusive", v.verdict.inconclusive);
  a.maybe("cost", v.verdict.cost);
  a.maybe("named", v.named).maybe("blame", v.blame).maybe("gaps_sampled", v.verdict.gaps_sampled);
  a.maybe("smallest", v.smallest).maybe("known_failure", v.known_failure);
  if (!Archive::kWrites || v.dtypes.begin() != v.dtypes.end()) a.maybe("dtypes", v.dtypes);
  if (!Archive::kWrites || !v.verdict.pictures.empty()) a.maybe("pictures", v.verdict.pictures);
  if (!Archive::kWrites || !v.verdict.grounds.empty()) a.maybe("grounds", v.verdict.grounds);
  if constexpr (Archive::kWrites) a.derived("weak", v.verdict.weak());
}

template <class Archive>
void fields(Archive& a, DeviceSummary& v) {
  a("name", v.name)("emulated", v.emulated)("architecture", v.architecture)("model", v.model);
}

template <class Archive>
void fields(Archive& a, Tolerance& v) {
  a("atol", v.atol)("rtol", v.rtol)("ulp", v.ulp);
}

template <class Archive>
void fields(Archive& a, JudgeOptions& v) {
  a("convention", v.policy.convention)("allow", v.policy.allow)("statistics", v.statistics)
      .maybe("tolerance", v.tolerance);
  bool sample = v.sampling == Sampling::Large;
  a.maybe("sample", sample);
  if (sample) v.sampling = Sampling::Large;
}

template <class Archive>
void fields(Archive& a, Summary& v) {
  a("passed", v.passed)("failed", v.failed)("skipped", v.skipped)("regressed", v.regressed);
}

template <class Archive>
void fields(Archive& a, NamedOps& v) {
  a("name", v.name)("ops", v.ops)("in_other_shards", v.in_other_shards);
}

template <class Archive>
void fields(Archive& a, Shard& v) {
  a("index", v.index)("count", v.count)("total", v.total)("plan", v.plan)("positions", v.positions);
}

template <class Archive>
void fields(Archive& a, Change& v) {
  a("rule", v.rule)("op", v.op)("subject", v.subject)("message", v.message);
  a.maybe("before", v.before).maybe("after", v.after).maybe("accept", v.accept).maybe("reason", v.reason);
}

template <class Archive>
void fields(Archive& a, SpeedChange& v) {
  a("id", v.id)("answer", v.answer)("ratio", v.ratio);
}

template <class Archive>
void fields(Archive& a, Comparison& v) {
  a("baseline", v.baseline)("compared", v.compared)("regressions", v.regressions);
  a("improvements", v.improvements)("added", v.added)("left_out", v.left_out)("speeds", v.speeds);
  a.maybe("accepted", v.accepted).maybe("unmatched", v.unmatched);
}

template <class Archive>
void fields(Archive& a, Report& v) {
  int schema = kReportSchema;
  a("schema", schema);
  if (schema != kReportSchema)
    throw InputError(fmt::format("the report has schema {}; this kassay reads {}", schema, kReportSchema));
  a("oracle_version", v.oracle_version)("seed", v.seed)("device", v.device)("kernels", v.kernels)("suite",
                                                                                                  v.suite);
  // Reports without this field are of oracle versions 1 to 3.
  if constexpr (!Archive::kWrites) v.inputs_version = std::min(v.oracle_version, 2);
  a.maybe("inputs_version", v.inputs_version);
  a("judging", v.judging)("parameters", v.parameters)("preset", v.preset)("complete", v.complete);
  if constexpr (Archive::kWrites) {
    a.derived("summary", v.summary()).derived("failure_groups", group_failures(v));
    for (const std::string& op : v.ops()) a.object["conventions"][op] = v.conventions(op);
  }
  a("selection", v.selection).maybe("shard", v.shard).maybe("gate", v.gate).maybe("fixed", v.fixed);
  if (!Archive::kWrites || !v.model.empty()) a.maybe("model", v.model).maybe("lacks", v.lacks);
  a.maybe("named_ops", v.named_ops)("cases", v.cases);
}

struct Writer {
  static constexpr bool kWrites = true;
  Json object = Json::object();

  template <class T>
  Writer& operator()(const char* name, T& value) {
    object[name] = write(value);
    return *this;
  }
  template <class T>
  Writer& derived(const char* name, T value) {
    return (*this)(name, value);
  }
  template <class T>
  Writer& maybe(const char* name, T& value) {
    return (*this)(name, value);
  }
  template <class T>
  Writer& maybe(const char* name, std::optional<T>& value) {
    return value ? (*this)(name, *value) : *this;
  }

  // JSON has no NaN and no infinity.
  static Json write(double value) {
    return std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
  }
  static Json write(Status status) { return name_of(status); }
  static Json write(Values& values) { return Values::Map(values.begin(), values.end()); }
  template <class T>
  static Json write(std::vector<T>& values) {
    Json array = Json::array();
    for (T& value : values) array.push_back(write(value));
    return array;
  }
  template <class T>
  static Json write(T& value) {
    if constexpr (std::is_aggregate_v<T>) {
      Writer writer;
      fields(writer, value);
      return writer.object;
    } else {
      return value;
    }
  }
};

// An ordered object takes quadratic time to fill.
using Parsed = nlohmann::json;

struct Reader {
  static constexpr bool kWrites = false;
  const Parsed& object;

  template <class T>
  Reader& operator()(const char* name, T& value) {
    read(object.at(name), value);
    return *this;
  }
  template <class T>
  Reader& maybe(const char* name, T& value) {
    return object.contains(name) ? (*this)(name, value) : *this;
  }
  template <class T>
  Reader& maybe(const char* name, std::optional<T>& value) {
    return object.contains(name) ? (*this)(name, value.emplace()) : *this;
  }

  static void read(const Parsed& json, double& value) {
    value = json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
  }
  static void read(const Parsed& json, Status& status) {
    for (const Status candidate : {Status::Pass, Status::Fail, Status::Skip}) {
      status = candidate;
      if (json == name_of(candidate)) return;
    }
    throw InputError(fmt::format("the report has the unknown status {:.40}", json.get<std::string>()));
  }
  static void read(const Parsed& json, Values& values) {
    for (const auto& item : json.items()) values.set(item.key(), item.value().get<std::string>());
  }
  template <class T>
  static void read(const Parsed& json, std::vector<T>& values) {
    for (const Parsed& item : json.get_ref<const Parsed::array_t&>()) read(item, values.emplace_back());
  }
  template <class T>
  static void read(const Parsed& json, T& value) {
    if constexpr (std::is_aggregate_v<T>) {
      Reader reader{json};
      fields(reader, value);
    } else {
      json.get_to(value);
    }
  }
};

// Text from plugins and files need not be UTF-8.
template <class T>
std::string dump(T value, int indent) {
  return Writer::write(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

void require_within_limits(std::string_view text) {
  try {
    require_json_within_limits(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("not a whole kassay report: {}", error.what()));
  }
}

template <class T>
T parse(std::string_view text) {
  try {
    require_within_limits(text);
    T value;
    Reader::read(Parsed::parse(text), value);
    return value;
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("not a whole kassay report: {:.200}", error.what()));
  }
}

}  // namespace

std::string to_json(const Report& report) { return dump(report, 1) + "\n"; }
std::string to_json(const CaseResult& result) { return dump(result, -1); }
Report report_from_json(std::string_view text) { return parse<Report>(without_byte_order_mark(text)); }
CaseResult case_result_from_json(std::string_view text) { return parse<CaseResult>(text); }

std::string as_utf8(const std::string& text) { return Json::parse(dump(text, -1)).get<std::string>(); }

std::string_view without_byte_order_mark(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw InputError("the file is UTF-16; save it as UTF-8");
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace kassay
