#include "backend/cuda/kernels/logits.cuh"
#include "backend/cuda/kernels/sampler.h"

namespace quire::cuda {
namespace {

constexpr int kSummaryWarps = 8;
constexpr int kCommitThreads = 128;
static_assert(kChunkTokens == 4 * kWarpLanes, "a warp reads a chunk at once");

/// Penalties never take a logit beyond this, and suppression and a ban take it further down, in that order.
constexpr float kExtreme = 1e30F;

/// One job's logits, four at a time. Those past the vocabulary are minus infinity.
class JobLogits {
 public:
  QUIRE_DEVICE JobLogits(const SampleArguments& arguments, int index)
      : jobs_(arguments.jobs + index),
        job_(*jobs_),
        vocabulary_(arguments.vocabulary),
        first_bias_(arguments.words.first_bias),
        row_(arguments.logits + static_cast<std::size_t>(job_.output) * arguments.stride),
        state_(arguments.states + static_cast<std::size_t>(job_.slot) * arguments.words.count),
        suppressed_(job_.starts_reply ? arguments.suppressed_first : arguments.suppressed_later),
        mask_(job_.mask < 0 ? nullptr : arguments.masks + static_cast<std::size_t>(job_.mask) * arguments.mask_words) {}

  QUIRE_DEVICE const SampleJob& job() const { return job_; }
  QUIRE_DEVICE float own(TokenId token) const { return row_[token]; }

  /// The model's own.
  QUIRE_DEVICE Quad own_quad(TokenId first) const {
    return padded(first < vocabulary_ ? load_quad(row_ + first) : Quad{}, first);
  }

  /// After bias, penalties, suppression, bans and the mask.
  QUIRE_DEVICE Quad adjust(Quad logits, TokenId first) const {
    if (first >= vocabulary_) return logits;
    const std::uint64_t suppressed = suppressed_ == nullptr ? 0 : suppressed_[first / 64] >> first % 64;
    const std::uint64_t allowed = mask_ == nullptr ? ~0ULL : mask_[first / 64] >> first % 64;
    IntQuad marks{};
    if (job_.has_state) {
      marks = load_quad(state_ + first);
      const IntQuad biases = load_quad(state_ + first_bias_ + first);
      count_drafts(marks, first);
#pragma unroll
      for (int at = 0; at < 4; ++at) logits[at] = penalized(biased(logits[at], marks[at], biases[at]), marks[at]);
    }
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const bool is_banned = job_.bans_stops && (marks[at] & SamplerWords::kIsStop) != 0;
      if ((suppressed >> at & 1) != 0) logits[at] = -1.5F * kExtreme;
      if (is_banned || (allowed >> at & 1) == 0) logits[at] = -2 * kExtreme;
    }
    return padded(logits, first);
  }

  QUIRE_DEVICE Quad adjusted_quad(TokenId first) const { return adjust(own_quad(first), first); }

  QUIRE_DEVICE float adjusted(TokenId token) const {
    const Quad quad = adjusted_quad(token / 4 * 4);
    return token % 4 < 2 ? (token % 2 == 0 ? quad[0] : quad[1]) : (token % 2 == 0 ? quad[2] : quad[3]);
  }

 private:
  QUIRE_DEVICE Quad padded(Quad logits, TokenId first) const {
#pragma unroll
    for (int at = 0; at < 4; ++at) logits[at] = first + at < vocabulary_ ? logits[at] : -kInfiniteLogit;
    return logits;
  }

  /// A row counts only if each one before it drew its `next`, so it need not wait for them.
  QUIRE_DEVICE void count_drafts(IntQuad& marks, TokenId first) const {
#pragma unroll 1
    for (const SampleJob* draft = jobs_ - job_.drafts; draft != jobs_; ++draft) {
      const TokenId token = draft->counts_token ? draft->next : -1;
#pragma unroll
      for (int at = 0; at < 4; ++at) marks[at] += token == first + at ? SamplerWords::kOnceInReply : 0;
    }
  }

  QUIRE_DEVICE float biased(float logit, std::int32_t marks, std::int32_t bias) const {
    if ((marks & SamplerWords::kHasBiasList) == 0) return logit + float_of(bias);
#pragma unroll 1
    for (int at = 1; at <= state_[bias]; ++at) logit += float_of(state_[bias + at]);
    return logit;
  }

  QUIRE_DEVICE float penalized(float logit, std::int32_t marks) const {
    if (marks < SamplerWords::kInPrompt) return logit;
    const int count = marks / SamplerWords::kOnceInReply;
    logit = logit > 0 ? logit / job_.repetition_penalty : logit * job_.repetition_penalty;
    logit -= job_.frequency_penalty * static_cast<float>(count) + (count > 0 ? job_.presence_penalty : 0);
    return at_least(-kExtreme, at_most(kExtreme, logit));
  }

  const SampleJob* jobs_;
  SampleJob job_;
  int vocabulary_;
  int first_bias_;
  const float* row_;
  const std::int32_t* state_;
  const std::uint64_t* suppressed_;
  const std::uint64_t* mask_;
};

QUIRE_DEVICE float* own_maxima(const SampleArguments& arguments, int job) {
  return arguments.maxima + static_cast<std::size_t>(job) * 2 * arguments.chunks;
}

QUIRE_DEVICE float* adjusted_maxima(const SampleArguments& arguments, int job) {
  return own_maxima(arguments, job) + arguments.chunks;
}

QUIRE_DEVICE Quad exponentiated(Quad logits, float highest, float scale) {
#pragma unroll
  for (int at = 0; at < 4; ++at) logits[at] = exp_of_negative((logits[at] - highest) * scale);
  return logits;
}

/// A warp for each chunk of each job. A chunk with a logit that is not finite gets a maximum of infinity.
__global__ void __launch_bounds__(kSummaryWarps* kWarpLanes)
    summarize_logits_kernel(const __grid_constant__ SampleArguments arguments) {
  const int chunk = block_index().x * kSummaryWarps + warp_index();
  if (chunk >= arguments.chunks) return;
  const JobLogits logits(arguments, block_index().y);
  const TokenId first = chunk * kChunkTokens + 4 * lane_index();
  const Quad own = logits.own_quad(first);
  const Quad adjusted = logits.adjust(own, first);
  float own_highest = -kInfiniteLogit;
  float adjusted_highest = -kInfiniteLogit;
#pragma unroll
  for (int at = 0; at < 4; ++at) {
    const bool is_bad = first + at < arguments.vocabulary && !(absolute(own[at]) < kInfiniteLogit);
    own_highest = at_least(own_highest, is_bad ? kInfiniteLogit : own[at]);
    adjusted_highest = at_least(adjusted_highest, adjusted[at]);
  }
  own_highest = largest_in_warp(own_highest);
  adjusted_highest = largest_in_warp(adjusted_highest);
  if (lane_index() != 0) return;
  own_maxima(arguments, block_index().y)[chunk] = own_highest;
  adjusted_maxima(arguments, block_index().y)[chunk] = adjusted_highest;
}

/// Room to find the likeliest tokens in.
struct Candidates {
  int* chunks;
  float* logits;  ///< [chunks][kChunkTokens]
};

/// Writes the `count` likeliest tokens to `out`, in ascending order. They all lie in as many chunks: those with the
/// highest maxima.
template <typename Logits>
QUIRE_DEVICE void select_likeliest(Logits quad_from, const float* maxima, int chunks, int count, Candidates candidates,
                                   TokenId* out, PassMemory& memory) {
  const int chosen = std::min(count, chunks);
  select_largest(maxima, chunks, chosen, candidates.chunks, memory);
  const auto token_of = [&](int at) { return candidates.chunks[at / kChunkTokens] * kChunkTokens + at % kChunkTokens; };
  for (int at = 4 * thread_index(); at < chosen * kChunkTokens; at += 4 * kPassThreads) {
    store_quad(candidates.logits + at, quad_from(token_of(at)));
  }
  sync_block();
  select_largest(candidates.logits, chosen * kChunkTokens, count, out, memory);
  for (int at = thread_index(); at < count; at += kPassThreads) out[at] = token_of(out[at]);
  sync_block();
}

QUIRE_DEVICE TokenId find_highest(const JobLogits& logits, const float* maxima, int chunks, float highest,
                                  PassMemory& memory) {
  const TokenId token = find_first(maxima, chunks, highest, memory) * kChunkTokens + thread_index();
  return lowest_index(thread_index() < kChunkTokens && logits.adjusted(token) == highest ? token : kNoIndex, memory);
}

QUIRE_DEVICE TokenId draw(const SampleArguments& arguments, int index, PassMemory& memory) {
  const JobLogits logits(arguments, index);
  const SampleJob& job = logits.job();
  if (largest_of(own_maxima(arguments, index), arguments.chunks, memory) == kInfiniteLogit) return kNotFinite;
  if (!job.draws) return job.next;
  const float* maxima = adjusted_maxima(arguments, index);
  const float highest = largest_of(maxima, arguments.chunks, memory);
  if (job.top_k == 1) return find_highest(logits, maxima, arguments.chunks, highest, memory);

  const std::size_t workspace = static_cast<std::size_t>(block_index().x) * arguments.chunks;
  float* const weights = arguments.weights + workspace * kChunkTokens;
  TokenId* const likeliest = arguments.likeliest + workspace * kChunkTokens;
  const bool has_top_k = job.top_k > 0;
  const int count = has_top_k ? job.top_k : arguments.vocabulary;
  if (has_top_k) {
    select_likeliest([&](TokenId first) { return logits.adjusted_quad(first); }, maxima, arguments.chunks, count,
                     {arguments.likeliest_chunks + workspace, weights}, likeliest, memory);
    for (int at = thread_index(); at < (count + 3) / 4 * 4; at += kPassThreads) {
      weights[at] = at < count ? logits.adjusted(likeliest[at]) : -kInfiniteLogit;
    }
    sync_block();
  }

  const auto fetch = [&](int first) { return has_top_k ? load_quad(weights + first) : logits.own_quad(first); };
  const auto weigh = [&](Quad fetched, int first) {
    const Quad quad =
        exponentiated(has_top_k ? fetched : logits.adjust(fetched, first), highest, job.inverse_temperature);
    store_quad(weights + first, quad);
    return quad;
  };
  float least = job.min_p;  // The likeliest token's weight is exactly 1.
  if (job.top_p < 1) {
    const double total = sum_weights(count, [&](int first) { return weigh(fetch(first), first); }, memory);
    least = at_least(least, keep_share(weights, count, total, job.top_p, memory));
  } else {
    for_each_quad(count, fetch, weigh);
    sync_block();
  }
  const int picked = pick(weights, count, least, job.uniform, memory);
  return has_top_k ? likeliest[picked] : picked;
}

/// A block for each workspace.
__global__ void __launch_bounds__(kPassThreads, 1)
    draw_tokens_kernel(const __grid_constant__ SampleArguments arguments) {
  PassMemory& memory = *shared_memory<PassMemory>();
  for (int job = block_index().x; job < arguments.job_count; job += arguments.workspaces) {
    const TokenId token = draw(arguments, job, memory);
    if (thread_index() == 0) arguments.tokens[job] = token;
  }
}

struct ScoreMemory {
  PassMemory passes;
  alignas(16) float candidates[kMaxTopLogprobs * kChunkTokens];
  int chunks[kMaxTopLogprobs];
  TokenId likeliest[kMaxTopLogprobs];
};

/// A block for each request.
__global__ void __launch_bounds__(kPassThreads, 1)
    score_tokens_kernel(const __grid_constant__ SampleArguments arguments) {
  auto& [memory, candidates, chunks, likeliest] = *shared_memory<ScoreMemory>();
  const ScoreRequest request = arguments.requests[block_index().x];
  const TokenId token = arguments.tokens[request.job];
  if (token == kNotFinite) return;

  const JobLogits logits(arguments, request.job);
  const float* maxima = own_maxima(arguments, request.job);
  const float highest = largest_of(maxima, arguments.chunks, memory);
  const double total = sum_weights(
      arguments.vocabulary, [&](TokenId first) { return exponentiated(logits.own_quad(first), highest, 1); }, memory);
  Score& score = arguments.scores[block_index().x];
  if (thread_index() == 0) {
    score.total = total;
    score.logit = logits.own(token);
    score.highest = highest;
  }

  if (request.top == 0) return;
  select_likeliest([&](TokenId first) { return logits.own_quad(first); }, maxima, arguments.chunks, request.top,
                   {chunks, candidates}, likeliest, memory);
  if (thread_index() >= request.top) return;
  const TokenLogit own{likeliest[thread_index()], logits.own(likeliest[thread_index()])};
  int rank = 0;
  for (int other = 0; other < request.top; ++other) {
    const float logit = logits.own(likeliest[other]);
    rank += logit > own.logit || (logit == own.logit && other < thread_index()) ? 1 : 0;
  }
  score.top[rank] = own;
}

/// The thread of an entry's first job goes through its rows in order, as far as they count.
__global__ void __launch_bounds__(kCommitThreads)
    commit_tokens_kernel(const __grid_constant__ SampleArguments arguments) {
  const int first = block_index().x * kCommitThreads + thread_index();
  for (int index = first; index < arguments.job_count; ++index) {
    const SampleJob& job = arguments.jobs[index];
    const TokenId token = arguments.tokens[index];
    if (job.starts_entry != (index == first) || token == kNotFinite) return;
    if (job.draws) arguments.last_tokens[job.slot] = token;
    if (job.counts_token) {
      arguments.states[static_cast<std::size_t>(job.slot) * arguments.words.count + token] +=
          SamplerWords::kOnceInReply;
    }
    if (token != job.next) return;
  }
}

}  // namespace

void sample_rows(Stream stream, const SampleArguments& arguments) {
  const int jobs = arguments.job_count;
  launch(summarize_logits_kernel, {{divide_up(arguments.chunks, kSummaryWarps), jobs}, kSummaryWarps * kWarpLanes},
         stream, arguments);
  launch(draw_tokens_kernel, {{std::min(jobs, arguments.workspaces)}, kPassThreads, sizeof(PassMemory)}, stream,
         arguments);
  launch(score_tokens_kernel, {{arguments.request_count}, kPassThreads, sizeof(ScoreMemory)}, stream, arguments);
  launch(commit_tokens_kernel, {{divide_up(jobs, kCommitThreads)}, kCommitThreads}, stream, arguments);
}

}  // namespace quire::cuda
