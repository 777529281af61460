#include "backend/cuda/sampler.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "spec/constraint.h"

namespace quire::cuda {
namespace {

/// Each takes 8 bytes for each token of the vocabulary. Further rows of a step wait their turn.
constexpr int kMostSamplerWorkspaces = 64;

SampleJob job_with(const SamplerSettings& settings, int vocabulary) {
  const bool has_top_k = settings.top_k > 0 && settings.top_k < vocabulary;
  return {.top_k = settings.is_greedy() ? 1 : (has_top_k ? settings.top_k : 0),
          .inverse_temperature = settings.is_greedy() ? 1 : 1 / settings.temperature,
          .top_p = settings.top_p,
          .min_p = settings.min_p,
          .repetition_penalty = settings.repetition_penalty,
          .presence_penalty = settings.presence_penalty,
          .frequency_penalty = settings.frequency_penalty};
}

}  // namespace

Sampler::Sizes::Sizes(int vocabulary, const Capacity& capacity)
    : chunks(divide_up(vocabulary, kChunkTokens)),
      workspaces(std::min(capacity.outputs, kMostSamplerWorkspaces)),
      mask_bytes(sizeof(std::uint64_t) * mask_words(vocabulary)),
      input_bytes(capacity.outputs * (sizeof(SampleJob) + sizeof(ScoreRequest) + mask_bytes)),
      output_bytes(capacity.outputs * (sizeof(Score) + sizeof(TokenId))),
      maxima_bytes(sizeof(float) * capacity.outputs * 2 * chunks),
      chunk_list_bytes(sizeof(int) * workspaces * chunks),
      token_list_bytes(chunk_list_bytes * kChunkTokens) {}

std::size_t Sampler::device_bytes(int vocabulary, const Capacity& capacity) {
  const Sizes sizes(vocabulary, capacity);
  return SamplerStates::device_bytes(vocabulary, capacity.sequences) + 2 * sizes.mask_bytes + sizes.input_bytes +
         sizes.output_bytes + sizes.maxima_bytes + sizes.chunk_list_bytes + 2 * sizes.token_list_bytes;
}

Sampler::Sampler(Device& device, Staging& staging, Rows logits, int* last_tokens, const Capacity& capacity,
                 const SuppressedTokens& suppressed)
    : device_(device),
      sizes_(logits.width, capacity),
      states_(device, logits.width, capacity.sequences),
      suppressed_(device.allocate(2 * sizes_.mask_bytes)),
      maxima_(device.allocate(sizes_.maxima_bytes)),
      weights_(device.allocate(sizes_.token_list_bytes)),
      likeliest_(device.allocate(sizes_.token_list_bytes)),
      likeliest_chunks_(device.allocate(sizes_.chunk_list_bytes)),
      inputs_(device.allocate(sizes_.input_bytes)),
      host_inputs_(device.allocate_pinned(sizes_.input_bytes)),
      outputs_(device.allocate_zeros(sizes_.output_bytes)),
      host_outputs_(device.allocate_pinned(sizes_.output_bytes)),
      arguments_{.logits = logits.data,
                 .stride = logits.stride,
                 .vocabulary = logits.width,
                 .chunks = sizes_.chunks,
                 .mask_words = static_cast<int>(mask_words(logits.width)),
                 .suppressed_first = upload_suppressed(staging, suppressed.first, 0),
                 .suppressed_later = upload_suppressed(staging, suppressed.later, 1),
                 .words = states_.words(),
                 .states = states_.data(),
                 .maxima = maxima_.as<float>(),
                 .workspaces = sizes_.workspaces,
                 .weights = weights_.as<float>(),
                 .likeliest = likeliest_.as<TokenId>(),
                 .likeliest_chunks = likeliest_chunks_.as<int>(),
                 .scores = outputs_.as<Score>()} {
  arguments_.last_tokens = last_tokens;
  jobs_.reserve(capacity.outputs);
  requests_.reserve(capacity.outputs);
  masks_.reserve(capacity.outputs);
  results_.reserve(capacity.outputs);
}

const std::uint64_t* Sampler::upload_suppressed(Staging& staging, std::span<const TokenId> tokens, int place) {
  if (tokens.empty()) return nullptr;
  std::vector<std::uint64_t> mask(sizes_.mask_bytes / sizeof(std::uint64_t));
  for (const TokenId token : tokens) set_token(mask, token);
  std::uint64_t* on_device = suppressed_.as<std::uint64_t>() + place * mask.size();
  staging.upload(on_device, mask.data(), sizes_.mask_bytes);
  return on_device;
}

void Sampler::list_jobs(const SampleBatch& batch, const SampleEntry& entry) {
  SampleJob job = job_with(entry.settings, arguments_.vocabulary);
  job.slot = entry.slot.value();
  job.has_state = entry.has_state;
  for (job.output = entry.first_output; job.output < entry.first_output + entry.rows; ++job.output) {
    const SampleRow& row = batch.rows[job.output];
    job.uniform = row.uniform;
    job.mask = row.mask ? static_cast<int>(masks_.size()) : -1;
    job.next = row.next;
    job.starts_entry = job.output == entry.first_output;
    job.draws = row.draws;
    job.starts_reply = row.starts_reply;
    job.bans_stops = row.bans_stops;
    job.counts_token = row.draws && entry.has_state && entry.settings.has_penalties();
    if (row.mask) masks_.push_back(*row.mask);
    if (entry.logprobs) {
      requests_.push_back({static_cast<int>(jobs_.size()), std::min(*entry.logprobs, arguments_.vocabulary)});
    }
    jobs_.push_back(job);
    if (job.drafts > 0 || job.counts_token) ++job.drafts;
  }
}

void Sampler::send_inputs(const SampleBatch& batch) {
  std::size_t used = 0;
  const auto append = [&]<typename Element>(std::span<const Element> elements) {
    static_assert(sizeof(Element) % sizeof(std::uint64_t) == 0, "whatever follows is aligned");
    std::ranges::copy(std::as_bytes(elements), host_inputs_.data() + used);
    return reinterpret_cast<const Element*>(inputs_.data() + std::exchange(used, used + elements.size_bytes()));
  };
  arguments_.jobs = append(std::span<const SampleJob>(jobs_));
  arguments_.job_count = static_cast<int>(jobs_.size());
  arguments_.requests = append(std::span<const ScoreRequest>(requests_));
  arguments_.request_count = static_cast<int>(requests_.size());
  arguments_.masks = reinterpret_cast<const std::uint64_t*>(inputs_.data() + used);
  const std::size_t words = arguments_.mask_words;
  for (const int mask : masks_) append(batch.masks.subspan(mask * words, words));
  device_.upload(inputs_.data(), host_inputs_.data(), used, device_.steps(), Traffic::step_upload);
}

void Sampler::sample(const SampleBatch& batch) {
  jobs_.clear();
  requests_.clear();
  masks_.clear();
  results_.assign(batch.rows.size(), {});
  for (const SampleEntry& entry : batch.entries) list_jobs(batch, entry);
  if (jobs_.empty()) return;

  send_inputs(batch);
  arguments_.tokens = reinterpret_cast<TokenId*>(arguments_.scores + requests_.size());
  sample_rows(device_.steps(), arguments_);
  const std::size_t bytes = sizeof(Score) * requests_.size() + sizeof(TokenId) * jobs_.size();
  device_.download(host_outputs_.data(), outputs_.data(), bytes, device_.steps(), Traffic::step_readback);
}

std::span<const SampledRow> Sampler::results() {
  const auto* score = host_outputs_.as<const Score>();
  const auto* token = reinterpret_cast<const TokenId*>(score + requests_.size());
  for (const SampleJob& job : jobs_) {
    const bool is_finite = *token != kNotFinite;
    results_[job.output] = {.is_finite = is_finite, .token = is_finite ? *token : job.next};
    ++token;
  }
  for (const auto& [job, top] : requests_) {
    SampledRow& result = results_[jobs_[job].output];
    if (result.is_finite) {
      result = {true, result.token, score->logit, score->highest, score->total, std::span(score->top).first(top)};
    }
    ++score;
  }
  return results_;
}

}  // namespace quire::cuda
