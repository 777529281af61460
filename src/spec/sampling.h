#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "spec/page_tables.h"

// The sampler is the last operation of a step. Whole rows of logits stay on the device, and only its results come back.

namespace quire {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr std::size_t kMaxBiases = 16384;

/// How a token is drawn: bias and penalties, then temperature, top-k, top-p and min-p, in that order.
struct SamplerSettings {
  float temperature = 1;  ///< 0 takes the likeliest token.
  int top_k = 0;          ///< 0 or -1 keeps all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  ///< On tokens of the prompt and the reply.
  float presence_penalty = 0;    ///< On tokens of the reply.
  float frequency_penalty = 0;   ///< On tokens of the reply.

  /// A lower temperature is greedy in all but name, and its inverse may overflow.
  bool is_greedy() const { return temperature < 1e-5F || top_k == 1; }

  bool has_penalties() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

struct TokenBias {
  TokenId token = 0;
  float bias = 0;
};

/// The part of a sequence's sampling that can be as long as the vocabulary, and so stays on the device. All ids are
/// within the vocabulary, and any may repeat. The lists of tokens are empty unless a penalty applies to them.
struct SamplerState {
  std::span<const TokenBias> bias;
  std::span<const TokenId> prompt;
  std::span<const TokenId> reply;  ///< The sampler adds each token that it draws.
  std::span<const TokenId> stops;  ///< For the rows that ban them.
};

/// The model's tokens that are drawn only if a row allows no other. All are within the vocabulary.
struct SuppressedTokens {
  std::vector<TokenId> first;  ///< For a reply's first token.
  std::vector<TokenId> later;
};

/// What to do with one row of logits.
struct SampleRow {
  bool draws = true;  ///< Otherwise it only scores `next`.
  bool starts_reply = false;
  bool bans_stops = false;

  /// The token after this row's: the prompt's, or the draft token that the entry's next row was computed for.
  TokenId next = 0;

  std::optional<int> mask;  ///< Which of the batch's. It allows at least one token.
  double uniform = 0;       ///< The random number, in [0, 1).
};

/// One sequence's rows. They are sampled in order, up to the first that is not finite or draws a token other than its
/// `next`. The last token that was drawn becomes the slot's, which is thus always within the vocabulary; at first it
/// is 0.
struct SampleEntry {
  SequenceSlot slot;
  int first_output = 0;  ///< Into the step's output rows, and into SampleBatch::rows.
  int rows = 0;
  SamplerSettings settings;
  bool has_state = false;       ///< Whether the slot's state, which must have been loaded, applies. Penalties need it.
  std::optional<int> logprobs;  ///< If set, each row is scored, with this many of its likeliest tokens.
};

/// The sampler's work in one step. Output rows that no entry names are passed over.
struct SampleBatch {
  std::vector<SampleEntry> entries;
  std::vector<SampleRow> rows;           ///< [output rows]
  std::span<const std::uint64_t> masks;  ///< Each has `mask_words(vocabulary)` words. At most one for each row.
};

struct TokenLogit {
  TokenId token = 0;
  float logit = 0;
};

/// What came of one row. Scores are of the model's own logits, before any setting or mask. A logprob is
/// `logit - highest - log(total)`, which the host works out.
struct SampledRow {
  bool is_finite = true;  ///< Otherwise nothing else is set.
  TokenId token = 0;      ///< Drawn, or the row's `next`.

  // Only for an entry with logprobs.
  float logit = 0;
  float highest = 0;
  double total = 0;                 ///< Of e^(logit - highest), over the vocabulary.
  std::span<const TokenLogit> top;  ///< Likeliest first, and the lower id first among equals.
};

/// How long a step took, from which later steps are sized.
struct StepTiming {
  Duration total{};      ///< Of the forward pass, without any wait for the step before it.
  Duration attention{};  ///< The part that grows with the number of keys.
  Duration encoder{};    ///< The part that the encoder's piece took.
  Duration sampler{};    ///< After the forward pass, on a device that times it.
};

struct StepResult {
  std::span<const SampledRow> rows;  ///< [output rows]. Those that were not sampled hold anything.
  StepTiming timing;

  /// Why the step gave no rows, if its weights could not be read. Its edits and copies were made, and all else that it
  /// was to write holds anything. The backend goes on. Only one that has one step in flight can fail so.
  std::string_view failure;
};

}  // namespace quire
