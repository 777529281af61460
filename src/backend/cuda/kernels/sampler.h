#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/runtime.h"
#include "spec/sampling.h"

namespace quire::cuda {

/// A row of logits is summarised by the maximum of each chunk of this many, so that few of them are read again.
inline constexpr int kChunkTokens = 128;

/// What a row that is not finite gives in place of a token.
inline constexpr TokenId kNotFinite = -1;

/// A slot's SamplerState, as 32-bit words: each token's marks, each token's bias, and then lists of repeated biases.
/// A slot without a state is all zeros.
struct SamplerWords {
  static constexpr std::int32_t kIsStop = 1;
  /// In place of its bias, the token has the word at which a list starts: a count, and then the biases in their order.
  static constexpr std::int32_t kHasBiasList = 2;
  static constexpr std::int32_t kInPrompt = 4;
  static constexpr std::int32_t kOnceInReply = 8;

  int first_bias = 0;
  int first_list = 0;
  int count = 0;
};

/// One row to sample. An entry's jobs follow one another.
struct SampleJob {
  double uniform = 0;
  int output = 0;
  int slot = 0;
  int mask = -1;
  TokenId next = 0;

  /// How many of the jobs just before this one may have drawn tokens that its penalties count.
  int drafts = 0;

  int top_k = 0;  ///< 1 is greedy, and 0 keeps all.
  float inverse_temperature = 1;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  bool starts_entry = false;
  bool draws = false;
  bool starts_reply = false;
  bool bans_stops = false;
  bool has_state = false;
  bool counts_token = false;
};

struct ScoreRequest {
  int job = 0;
  int top = 0;
};

struct Score {
  double total = 0;
  float logit = 0;
  float highest = 0;
  TokenLogit top[kMaxTopLogprobs];
};

/// All of it lies on the device.
struct SampleArguments {
  const float* logits = nullptr;
  int stride = 0;
  int vocabulary = 0;
  int chunks = 0;

  const SampleJob* jobs = nullptr;
  int job_count = 0;
  const ScoreRequest* requests = nullptr;
  int request_count = 0;

  int mask_words = 0;
  const std::uint64_t* masks = nullptr;
  const std::uint64_t* suppressed_first = nullptr;  ///< A mask, or null if no token is suppressed; as is the next.
  const std::uint64_t* suppressed_later = nullptr;

  SamplerWords words;
  std::int32_t* states = nullptr;  ///< [sequence slots][words]
  TokenId* last_tokens = nullptr;  ///< [sequence slots]

  float* maxima = nullptr;  ///< [jobs][the model's own logits, the adjusted ones][chunks]

  /// So many rows are drawn from at once, each with scratch memory of its own.
  int workspaces = 0;
  float* weights = nullptr;         ///< [workspaces][chunks * kChunkTokens]
  TokenId* likeliest = nullptr;     ///< The same.
  int* likeliest_chunks = nullptr;  ///< [workspaces][chunks]

  TokenId* tokens = nullptr;  ///< [jobs]
  Score* scores = nullptr;    ///< [requests]
};

/// Samples every job as if the drafts before it were right, and then updates the slots from those that count.
void sample_rows(Stream stream, const SampleArguments& arguments);

}  // namespace quire::cuda
