#include "backend/self_check/sampler_probe.h"

#include <numeric>

#include "backend/self_check/probe_steps.h"
#include "backend/self_check/random_weights.h"
#include "spec/constraint.h"

namespace quire::probing {
namespace {

struct SamplerCase {
  std::string_view name;
  SamplerSettings settings;
  bool has_mask = false;
};

/// At a high temperature, almost any mistake in the weights moves the token that is drawn.
constexpr std::array kSamplerCases{
    SamplerCase{"greedy", {.temperature = 0}},
    SamplerCase{"top-k, top-p and min-p", {.temperature = 3, .top_k = 40, .top_p = 0.9F, .min_p = 0.02F}},
    SamplerCase{"a mask, bias and penalties",
                {.temperature = 3, .repetition_penalty = 1.3F, .presence_penalty = 2, .frequency_penalty = 0.25F},
                true},
};
constexpr int kSampledRows = static_cast<int>(kSamplerCases.size());
constexpr int kMaskedTokens = 1024;  ///< The mask allows some of these, and the first half of them are penalised.
constexpr float kLargestLogit = 8;

}  // namespace

std::vector<SamplerReading> probe_sampler(int vocabulary, Backend& backend) {
  const BufferId rows(0);
  const BufferId logits(1);
  const MatrixId table = RandomWeights().add_matrix({{PackedForm()}, kSampledRows, vocabulary}, backend);
  backend.prepare(
      {.buffers = {{vocabulary}, {vocabulary, Buffer::Rows::outputs}},
       .operations = {op::Embed{table, kLargestLogit, rows}, op::SelectOutputs{rows, logits}},
       .logits = logits},
      KvLayout::plan(std::array{LayerState{1, 16}}, 16, {}),
      {.pool_blocks = 1, .rows = kSampledRows, .outputs = kSampledRows, .context = 1, .sequences = kSampledRows}, {});

  const int masked = std::min(vocabulary, kMaskedTokens);
  std::vector<std::uint64_t> even_tokens(mask_words(vocabulary));
  for (TokenId token = 0; token < masked; token += 2) set_token(even_tokens, token);
  Batch batch;
  SampleBatch sampling{.masks = even_tokens};
  for (int row = 0; row < kSampledRows; ++row) {
    const SamplerCase& one = kSamplerCases[row];
    batch.entries.push_back({{TokenIndex(0), TokenIndex(1)}, row, SequenceSlot(row)});
    batch.tokens.push_back(row);
    batch.positions.emplace_back();
    batch.output_rows.push_back(row);
    sampling.entries.push_back({SequenceSlot(row), row, 1, one.settings, one.settings.has_penalties(), 3});
    sampling.rows.push_back({.mask = one.has_mask ? std::optional(0) : std::nullopt, .uniform = 0.61});
  }
  backend.forward({batch});
  std::vector<TokenId> seen(masked / 2);
  std::iota(seen.begin(), seen.end(), 0);
  for (const SampleEntry& entry : sampling.entries) {
    if (entry.has_state) backend.load_sampler(entry.slot, {std::array{TokenBias{0, 2}}, seen, seen});
  }

  const StepResult result = backend.finish(sampling);
  std::vector<SamplerReading> readings;
  for (int index = 0; index < kSampledRows; ++index) {
    const SampledRow& row = result.rows[index];
    std::vector<double> values{static_cast<double>(row.token), row.logit, row.highest, row.total};
    for (const auto [token, logit] : row.top) values.insert(values.end(), {static_cast<double>(token), logit});
    readings.push_back({kSamplerCases[index].name, row.is_finite ? values : std::vector<double>()});
  }
  return readings;
}

}  // namespace quire::probing
