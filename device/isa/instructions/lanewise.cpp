// The encodings of a lanewise instruction: plain, with op_sel, SDWA and DPP.
#include "kassay/device/isa/instructions/lanewise.h"

#include "kassay/device/isa/instructions/dpp.h"

namespace kassay::isa {
namespace {

// Never destroyed, like the table.
auto& operations = *new std::map<std::string, Lanewise>;

struct Field {
  int shift = 0, width = 32;
};

// SDWA's BYTE_2, WORD_1 or DWORD.
Field take_field(Statement& statement, const std::string& modifier) {
  const std::string part = statement.take(modifier).value_or("DWORD");
  if (part == "DWORD") return {};
  const int width = part.starts_with("BYTE") ? 8 : 16;
  return {width * (part.back() - '0'), width};
}

U64 mask_of(const U32* flags) {
  std::array<U32, 2> halves{};
  for (int half = 0; half < 2; ++half) {
    U32 bits = 0;
    for (U32 lane = 0; lane < 32; ++lane) bits |= (flags[32 * half + lane] & 1) << lane;
    halves[half] = bits;
  }
  return halves[0] | U64{halves[1]} << 32;
}

std::vector<Operand> sources_of(Statement& statement, const Lanewise& operation, const Traits& traits) {
  std::vector<Operand>& named = statement.operands;
  const std::size_t results = operation.flagged ? 2 : 1;
  if (named.size() <= results) lack("this form of " + statement.name);
  if (traits.last_source.is_scalar()) named.push_back(traits.last_source);
  std::vector<Operand> sources(named.begin() + static_cast<int>(results), named.end());
  if (traits.accumulates) sources.push_back(named.front());
  if (!traits.last_source.is_off() && !traits.last_source.is_scalar()) sources.push_back(traits.last_source);
  return sources;
}

class Encoded {
 public:
  Encoded(Statement& statement, const Lanewise& operation, const Traits& traits)
      : call_(operation, sources_of(statement, operation, traits), statement.take("clamp").has_value()),
        result_(statement.operands[0]),
        carry_(statement.operands[1]),
        dpp_(Dpp::take(statement)),
        writes_exec_(traits.writes_exec) {
    if (dpp_ && is_wide(operation.sources[0])) lack("DPP on 64 bits");
    if (traits.keeps_other_half) field_ = {0, 16};
    keeps_rest_ = traits.keeps_other_half;
    take_halves(statement);
    take_fields(statement);
  }

  void operator()(Wave& wave) const {
    Column results;
    Lanes flags, moved;
    const U64 active = wave.exec();
    const U64 lanes = dpp_ ? dpp_->move(wave.v[call_.sources[0].operand.index], active, moved) : active;
    if (lanes != 0) call_.compute(wave, results, flags.data(), dpp_ ? moved.data() : nullptr);
    const auto write_mask = [&](const Operand& to, const U32* from) {
      wave.write(to, lanes != 0 ? mask_of(from) & lanes : 0);
    };
    if (call_.operation->flagged) write_mask(carry_, flags.data());
    if (call_.operation->result == Type::kFlag) {
      write_mask(result_, results.words.data());
      if (writes_exec_) wave.set_pair(kExec, wave.read(result_));
    } else if (lanes != 0) {
      write(wave, results, lanes);
    }
  }

 private:
  // op_sel lists the sources, and then the result.
  void take_halves(Statement& statement) {
    const std::vector<int> high = statement.take_list("op_sel");
    for (std::size_t i = 0; i < high.size(); ++i) {
      if (high[i] == 0) continue;
      const bool is_result = i + 1 == high.size();
      if (is_result ? !keeps_rest_ : !is_narrow(call_.sources[i].type)) lack(statement.name + " with op_sel");
      if (is_result) {
        field_.shift = 16;
      } else {
        call_.sources[i].shift = call_.sources[i].width = 16;
      }
    }
  }

  void take_fields(Statement& statement) {
    for (int i = 0; i < 2; ++i) {
      const Field field = take_field(statement, "src" + std::to_string(i) + "_sel");
      if (field.width == 32) continue;
      call_.sources[i].shift = field.shift;
      call_.sources[i].width = field.width;
    }
    const Field field = take_field(statement, "dst_sel");
    const std::string rest = statement.take("dst_unused").value_or("");
    if (field.width == 32) return;
    field_ = field;
    keeps_rest_ = rest == "UNUSED_PRESERVE";
    extends_sign_ = rest == "UNUSED_SEXT";
  }

  void write(Wave& wave, Column& results, U64 lanes) const {
    U32* words = results.words.data();
    Lanes& to = wave.v[result_.index];
    if (is_wide(call_.operation->result)) {
      Lanes low, high;
      for (int lane = 0; lane < kLanes; ++lane) {
        low[lane] = words[2 * lane];
        high[lane] = words[2 * lane + 1];
      }
      write_lanes(to, low.data(), lanes);
      return write_lanes(wave.v[result_.index + 1], high.data(), lanes);
    }
    const auto [shift, width] = field_;
    if (keeps_rest_) return write_field(to, words, lanes, shift, width);
    if (width < 32) {
      const U32 kept = extends_sign_ ? ~0U : ~0U >> (32 - width);
      for (int lane = 0; lane < kLanes; ++lane)
        words[lane] = ((static_cast<I32>(words[lane] << (32 - width)) >> (32 - width)) & kept) << shift;
    }
    write_lanes(to, words, lanes);
  }

  Call call_;
  Operand result_, carry_;
  std::optional<Dpp> dpp_;
  bool writes_exec_;
  Field field_;
  bool keeps_rest_ = false, extends_sign_ = false;
};

}  // namespace

void define(const std::string& name, const Lanewise& operation, const Traits& traits) {
  const Lanewise* kept = &operations.emplace(name, operation).first->second;
  define(name, [=](Statement& statement) -> Action { return Encoded(statement, *kept, traits); });
}

void define_clamped(const std::string& name, const Lanewise& operation) {
  operations.at(name).clamped = &operations.emplace(name + " clamp", operation).first->second;
}

const Lanewise& lanewise_named(const std::string& name) { return operations.at(name); }

}  // namespace kassay::isa
