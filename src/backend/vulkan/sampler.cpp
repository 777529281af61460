#include "backend/vulkan/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "spec/constraint.h"

namespace quire::vulkan {
namespace {

// A token's marks, as sample.comp has them.
constexpr std::int32_t kIsStop = 1;
constexpr std::int32_t kInPrompt = 2;
constexpr std::int32_t kOnceInReply = 4;

/// The bits after the point that logits.glsl gives a mass.
constexpr int kMassBits = 40;

/// Of all passes over one logit.
constexpr Work kTokenWork = 256;

struct SampleArguments {
  Rows logits;
  VkDeviceAddress entries;
  VkDeviceAddress rows;
  VkDeviceAddress masks;
  VkDeviceAddress suppressed;
  VkDeviceAddress last_tokens;
  VkDeviceAddress tokens;
};

struct LogprobArguments {
  Rows logits;
  VkDeviceAddress requests;
  VkDeviceAddress tokens;
  VkDeviceAddress scores;
};

/// In units of 2^-32. A whole gives the largest.
std::uint32_t to_fraction(double share) {
  return static_cast<std::uint32_t>(std::min(share * 0x1p32, 0x1p32 - 1));
}

/// Those of logits.glsl. A real vocabulary gets the largest workgroup that the device has.
Pipelines::Constants logits_constants(const PhysicalDevice& device, std::uint32_t vocabulary) {
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  const std::uint32_t most =
      std::min({1024U, limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]});
  const std::uint32_t invocations = std::bit_floor(std::clamp(vocabulary / 16, 64U, most));
  return {invocations, static_cast<std::uint32_t>(std::countr_zero(invocations)), vocabulary,
          static_cast<std::uint32_t>(std::bit_width(vocabulary))};
}

/// From one mask to the next.
std::size_t mask_bytes(int vocabulary) {
  return Submission::room_for<std::uint64_t>(mask_words(vocabulary));
}

}  // namespace

Sampler::Sizes::Sizes(int vocabulary, const Capacity& capacity)
    : state_words(std::size_t{2} * round_up(vocabulary, 4)),
      batch_bytes(Submission::room_for<Entry>(capacity.outputs) + Submission::room_for<Row>(capacity.outputs) +
                  Submission::room_for<ScoreRequest>(capacity.outputs) + capacity.outputs * mask_bytes(vocabulary)),
      submission_bytes(Submission::room_for<TableEdit>(state_words) + batch_bytes),
      token_bytes(capacity.outputs * sizeof(TokenId)),
      score_bytes(capacity.outputs * sizeof(Score)) {}

std::size_t Sampler::device_bytes(int vocabulary, const Capacity& capacity) {
  const Sizes sizes(vocabulary, capacity);
  return capacity.sequences * (sizes.state_words * sizeof(std::int32_t) + sizeof(TokenId)) +
         2 * (mask_bytes(vocabulary) + sizes.submission_bytes) + sizes.token_bytes + sizes.score_bytes;
}

Sampler::Sampler(Device& device, Staging& staging, Pipelines& pipelines, Rows logits, const Capacity& capacity,
                 const SuppressedTokens& suppressed)
    : device_(device),
      pipelines_(pipelines),
      logits_(logits),
      sizes_(logits.width, capacity),
      scatter_(pipelines),
      sample_kernel_(pipelines.get("sample", logits_constants(device.physical(), logits.width))),
      logprobs_kernel_(pipelines.get("logprobs", logits_constants(device.physical(), logits.width))),
      states_(device, capacity.sequences, sizes_.state_words * sizeof(std::int32_t)),
      last_tokens_(device, capacity.sequences * sizeof(TokenId)),
      suppressed_(device, 2 * mask_bytes(logits.width)),
      tokens_(device, sizes_.token_bytes),
      scores_(device, sizes_.score_bytes),
      host_tokens_(device, sizes_.token_bytes, Allocation::Side::host),
      host_scores_(device, sizes_.score_bytes, Allocation::Side::host),
      submissions_{Submission(device, sizes_.submission_bytes), Submission(device, sizes_.submission_bytes)},
      state_(sizes_.state_words),
      results_(capacity.outputs) {
  edits_.reserve(sizes_.state_words);
  entries_.reserve(capacity.outputs);
  rows_.reserve(capacity.outputs);
  requests_.reserve(capacity.outputs);

  const std::size_t words = mask_bytes(logits.width) / sizeof(std::uint64_t);
  std::vector<std::uint64_t> masks(2 * words);
  for (const TokenId token : suppressed.first) set_token(masks, token);
  for (const TokenId token : suppressed.later) set_token(std::span(masks).subspan(words), token);
  staging.upload({&suppressed_.whole(), 1}, masks.data());
  staging.upload({&last_tokens_.whole(), 1}, std::vector<TokenId>(capacity.sequences).data());
}

Submission& Sampler::open() {
  Submission& submission = submissions_[submitted_ % submissions_.size()];
  if (!is_open_) submission.begin();
  is_open_ = true;
  return submission;
}

void Sampler::submit() {
  if (std::exchange(is_open_, false)) submissions_[submitted_++ % submissions_.size()].commands().submit();
}

void Sampler::list_edits(const SamplerState& state) {
  const int first_marks = static_cast<int>(sizes_.state_words / 2);
  for (const auto& [token, bias] : state.bias) {
    state_[token] = std::bit_cast<std::int32_t>(std::bit_cast<float>(state_[token]) + bias);
  }
  for (const TokenId token : state.stops) state_[first_marks + token] |= kIsStop;
  for (const TokenId token : state.prompt) state_[first_marks + token] |= kInPrompt;
  for (const TokenId token : state.reply) state_[first_marks + token] += kOnceInReply;

  edits_.clear();
  const auto take = [&](int word) {
    if (state_[word] != 0) edits_.push_back({word, std::exchange(state_[word], 0)});
  };
  for (const TokenBias& bias : state.bias) take(bias.token);
  for (const std::span<const TokenId> tokens : {state.stops, state.prompt, state.reply}) {
    for (const TokenId token : tokens) take(first_marks + token);
  }
}

void Sampler::load(SequenceSlot slot, const SamplerState& state) {
  list_edits(state);
  if (Submission::room_for<TableEdit>(edits_.size()) + sizes_.batch_bytes > open().free_bytes()) submit();
  Submission& submission = open();
  const Region words = states_.block(BlockId(slot.value()));
  device_.api().vkCmdFillBuffer(submission.buffer(), words.buffer, words.offset, words.bytes, 0);
  scatter_.record(submission, words, edits_);
}

Sampler::Entry Sampler::describe(const SampleEntry& entry) const {
  const SamplerSettings& settings = entry.settings;
  const bool has_top_k = settings.top_k > 0 && settings.top_k < logits_.width;
  return {.state = entry.has_state ? states_.block(BlockId(entry.slot.value())).address : 0,
          .slot = entry.slot,
          .first_output = entry.first_output,
          .rows = entry.rows,
          .inverse_temperature = settings.is_greedy() ? 1 : 1 / settings.temperature,
          .top_k = settings.is_greedy() ? 1 : (has_top_k ? settings.top_k : 0),
          .top_p = to_fraction(settings.top_p),
          .min_p = settings.min_p,
          .repetition_penalty = settings.repetition_penalty,
          .presence_penalty = settings.presence_penalty,
          .frequency_penalty = settings.frequency_penalty};
}

VkDeviceAddress Sampler::list_rows(const SampleBatch& batch, Submission& submission) {
  const std::size_t words = mask_words(logits_.width);
  VkDeviceAddress first_mask = 0;
  int masks = 0;
  for (const SampleEntry& entry : batch.entries) {
    entries_.push_back(describe(entry));
    for (int output = entry.first_output; output < entry.first_output + entry.rows; ++output) {
      const SampleRow& row = batch.rows[output];
      if (row.mask) {
        const VkDeviceAddress address = submission.add(batch.masks.subspan(*row.mask * words, words));
        if (masks == 0) first_mask = address;
      }
      rows_[output] = {.flags = (row.draws ? Row::draws : 0U) | (row.starts_reply ? Row::starts_reply : 0U) |
                                (row.bans_stops ? Row::bans_stops : 0U),
                       .next = row.next,
                       .mask = row.mask ? masks++ : -1,
                       .random = to_fraction(row.uniform)};
      if (entry.logprobs) requests_.push_back({output, std::min(*entry.logprobs, logits_.width)});
    }
  }
  return first_mask;
}

void Sampler::sample(const SampleBatch& batch) {
  entries_.clear();
  requests_.clear();
  rows_.assign(batch.rows.size(), {});
  if (batch.entries.empty()) return submit();

  Submission& submission = open();
  const VkDeviceAddress masks = list_rows(batch, submission);
  const SampleArguments sampling{
      logits_,       submission.add(entries_), submission.add(rows_), masks, suppressed_.whole().address,
      last_tokens(), tokens_.whole().address};
  const LogprobArguments scoring{logits_, submission.add(requests_), sampling.tokens, scores_.whole().address};
  const Work row_work = kTokenWork * logits_.width;
  const int most_rows = std::ranges::max(entries_, {}, &Entry::rows).rows;
  submission.upload();
  submission.commands().barrier();
  pipelines_.dispatch(submission.commands(), sample_kernel_, sampling,
                      {.x = static_cast<int>(entries_.size()), .each = row_work * most_rows});
  submission.commands().barrier();
  if (!requests_.empty()) {
    pipelines_.dispatch(submission.commands(), logprobs_kernel_, scoring,
                        {.x = static_cast<int>(requests_.size()), .each = row_work});
    submission.commands().barrier();
    submission.read_back(scores_.whole().part(0, requests_.size() * sizeof(Score)), host_scores_.whole());
  }
  submission.read_back(tokens_.whole().part(0, rows_.size() * sizeof(TokenId)), host_tokens_.whole());
  submit();
}

std::span<const SampledRow> Sampler::results() {
  const auto* tokens = reinterpret_cast<const TokenId*>(host_tokens_.mapped());
  for (std::size_t output = 0; output < rows_.size(); ++output) {
    results_[output] = {.is_finite = tokens[output] >= 0, .token = std::max(tokens[output], 0)};
  }
  const auto* score = reinterpret_cast<const Score*>(host_scores_.mapped());
  for (const auto& [output, top] : requests_) {
    SampledRow& result = results_[output];
    result.logit = score->logit;
    result.highest = score->highest;
    result.total = std::ldexp(static_cast<double>(score->mass), -kMassBits);
    result.top = std::span(score->top).first(top);
    ++score;
  }
  return std::span(results_).first(rows_.size());
}

}  // namespace quire::vulkan
