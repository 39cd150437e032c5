#include "kassay/reference/cases/model_sizes.h"

#include <set>

#include "kassay/reference/cases/sweep.h"

namespace kassay {
namespace {

Axis::Group over_gpus(std::initializer_list<Index> whole_widths) {
  std::set<Index> all;
  for (const Index whole : whole_widths) {
    for (Index gpus = 1; gpus <= 8 && whole % gpus == 0; gpus *= 2) all.insert(whole / gpus);
  }
  return levels("n", {all.begin(), all.end()});
}

}  // namespace

Axis Widths::axis() const {
  Axis axis{Axis::Role::Model, std::vector<Axis::Group>(3), all};
  for (std::size_t i = 0; i < common.size(); ++i) axis.groups[3 * i / common.size()].push_back(common[i]);
  return axis;
}

Widths hidden_widths() {
  return {levels("n", {256,  384,  512,  576,  640,  768,  896,  960,   1024,  1152, 1280, 1536,
                       1600, 2048, 2304, 2560, 2688, 2816, 2880, 3072,  3584,  3840, 4096, 4544,
                       4608, 5120, 5376, 6144, 6656, 7168, 8192, 12288, 16384, 18432}),
          levels("n", {512, 1536, 2048, 2880, 3584, 4096, 5120, 7168, 8192})};
}

Widths swiglu_widths() {
  return {over_gpus({5632,  8192,  11008, 13824, 14336, 28672, 53248,  // Llama
                     4864,  8960,  18944, 27648, 29568, 3420,          // Qwen 2, and its vision tower
                     3072,  9728,  12288, 17408, 25600,                // Qwen 3
                     10944, 18432, 13696, 17920, 32768,                // DeepSeek, GLM, Phi and Mistral
                     512,   768,   1408,  1536,  2048,  2560}),        // experts
          levels("n", {256, 768, 1536, 2048, 3584, 7168, 14336})};
}

Widths geglu_widths() {
  // Gemma 1 to 4, the last with experts; T5.
  return {over_gpus({16384, 24576, 9216, 14336, 36864, 2048, 6912, 10240, 15360, 21504, 2112, 704, 2816}),
          levels("n", {1024, 2048, 3584, 6912, 10240, 14336})};
}

Widths ungated_widths() {
  // GPT-2 and BERT, vision towers, Whisper, Phi-2, Falcon and StarCoder.
  return {levels("n", {768, 1076, 1536, 2152, 3072, 4096, 4304, 5120, 6400, 10240, 16384, 18176, 24576}),
          levels("n", {768, 3072, 4304})};
}

Axis::Group token_steps(const std::string& setting) {
  return levels(setting, {1, 2, 16, 32, 33, 64, 65, 128, 129, 256, 257});
}

void sweep_rows(CaseList& list, const Widths& widths, const Axis::Group& formats) {
  // A quantiser goes through a long list only once: the op that it is fused with has both types.
  constexpr std::size_t kLongList = 40;
  const Axis::Group few_rows = levels("m", {3, 4, 7, 8, 17});
  if (list.op().slots.size() > 1 && widths.all.size() > kLongList) {
    sweep(list, {widths.all}, {halves(), formats, few_rows});
  } else {
    sweep(list, {halves(), widths.all}, {formats, few_rows});
  }
  sweep(list, {token_steps("m")}, {halves(), formats, widths.common});
  sweep(list, {{"bf16,m=513"}, widths.common}, {formats});
  sweep(list, {{"f16,m=1025"}, {widths.common[1]}}, {formats});
}

}  // namespace kassay
