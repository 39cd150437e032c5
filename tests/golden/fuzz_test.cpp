// Seeded mutations of valid input. Each must be read or refused with an InputError; the sanitizers see the
// rest.

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "kassay/golden/reader.h"
#include "kassay/reference/cases/case.h"
#include "kassay/reference/cases/random.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

Index rounds(Index quick) { return std::getenv("KASSAY_LONG_TESTS") != nullptr ? 50 * quick : quick; }

const std::vector<std::string> kNumbers{"0",
                                        "1",
                                        "2",
                                        "-1",
                                        "7",
                                        "65536",
                                        "1e9",
                                        "0.5",
                                        "nan",
                                        "inf",
                                        "1e999",
                                        "4294967296",
                                        "281474976710656",
                                        "9223372036854775807",
                                        "18446744073709551615"};

// One to three edits: of bytes, of numbers, and with pieces of `tokens`.
std::string mutated(std::string text, const std::vector<std::string>& tokens, Random random) {
  Index draw = 0;
  const auto below = [&](std::size_t bound) {
    return static_cast<std::size_t>(random.below(draw++, static_cast<Index>(bound)));
  };
  for (std::size_t edits = 1 + below(3); edits > 0 && !text.empty(); --edits) {
    const std::size_t at = below(text.size());
    const std::size_t length = 1 + below(8);
    const std::size_t digit = text.find_first_of("0123456789", at);
    const std::size_t kind = below(8);
    if (kind == 0) {
      text[at] = static_cast<char>(below(256));
    } else if (kind == 1) {
      text.erase(at, length);
    } else if (kind == 2) {
      text.insert(below(text.size()), text.substr(at, length));
    } else if (kind == 3) {
      text.insert(at, tokens[below(tokens.size())]);
    } else if (kind == 4) {
      text.replace(at, length, tokens[below(tokens.size())]);
    } else if (digit != std::string::npos) {
      text.replace(digit, text.find_first_not_of("0123456789", digit) - digit,
                   kNumbers[below(kNumbers.size())]);
    }
  }
  return text;
}

template <class Body>
bool accepted(Body body) {
  try {
    body();
    return true;
  } catch (const InputError& error) {
    CHECK(std::strlen(error.what()) > 0);
    return false;
  }
}

void read_safetensors(const std::string& path) {
  const CaseReader reader(path, {.max_tensor_bytes = 1 << 20});
  const StoredCase stored = reader.read(reader.ids().front());
  ProblemRequest request{stored.inputs, stored.parameters};
  for (const auto& [name, output] : stored.outputs) request.outputs[name] = output.type();
  for (const TensorMap* side : {&stored.inputs, &stored.outputs}) {
    for (const auto& [name, tensor] : *side) CHECK(std::ssize(tensor.values()) == tensor.size());
  }
  make_problem(*stored.op, request);
}

TEST_CASE("a mutated safetensors file is read or refused") {
  const std::string valid = R"({"__metadata__":{"op":"rmsnorm","eps":"1e-5","dtype.y":"bf16"},)"
                            R"("x":{"dtype":"BF16","shape":[2,8],"data_offsets":[0,32]},)"
                            R"("inputs.weight":{"dtype":"F32","shape":[1,8],"data_offsets":[32,64]},)"
                            R"("y":{"dtype":"F64","shape":[2,8],"data_offsets":[64,192]}})";
  const std::vector<std::string> tokens{
      "[",  "]",  "{",   "}",  ",",       ":",   "\"",      "null",     "[]",       "{}",
      ",1", ",0", "I64", "U8", "F8_E4M3", "I16", "\\u0000", "outputs/", "\"x\":3,", "\"__metadata__\":[],"};
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("kassay-fuzz-{}.safetensors", getpid());
  Index read = 0;
  for (Index round = 0; round < rounds(4000); ++round) {
    const Random random = Random(1).fork(round);
    const std::string header = round == 0 ? valid : mutated(valid, tokens, random);
    const std::uint64_t length = header.size();
    std::string content =
        std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(192, '\0');
    if (round % 8 == 1) content = mutated(content, tokens, random.fork("whole"));
    if (round % 8 == 2) content.resize(random.below(-1, std::ssize(content)));
    std::ofstream(path, std::ios::binary) << content;
    INFO(header);
    read += Index{accepted([&] { read_safetensors(path); })};
  }
  std::filesystem::remove(path);
  CHECK(read > rounds(4000) / 200);
  CHECK(read < rounds(4000) / 2);
}

TEST_CASE("a mutated case id is parsed or refused, and one that is parsed gives itself back") {
  std::vector<std::string> ids;
  for (const Op& op : all_ops()) {
    for (const Case& c : list_cases(op, Suite::Smoke)) ids.push_back(c.id());
  }
  const std::vector<std::string> tokens{
      "/",         ",",         "=",          "+",          "-",     "x",   ".",   "x1048576", ",with=",
      ",without=", ",dtype.x=", ",stride.x=", ",offset.y=", ",pad=", "-i8", "f32", "//"};
  Index parsed = 0;
  for (Index round = 0; round < rounds(10000); ++round) {
    const Random random = Random(2).fork(round);
    const std::string id = mutated(ids[random.below(-1, std::ssize(ids))], tokens, random);
    INFO(id);
    Case c;
    if (!accepted([&] { c = parse_case(id); })) continue;
    ++parsed;
    CHECK(parse_case(c.id()).id() == c.id());
    CHECK(parse_case(c.id()).values() == c.values());
  }
  CHECK(parsed > rounds(10000) / 20);
}

}  // namespace
}  // namespace kassay
