#include "scheduler/step_sizer.h"

#include <algorithm>

namespace quire {
namespace {

/// How long a cancel or a new request waits for a step, at most, unless the model is too large for that.
constexpr double kStepSeconds = 0.1;
constexpr int kFewestAlone = 64;

/// With fewer tokens for each, multiplying an expert takes less time than reading it.
constexpr int kFewestPerExpert = 32;

/// Each chunk reads the weights that are still to be loaded, so a short first prompt should be one chunk.
constexpr int kFewestWhileLoading = 256;

/// Beside streams, prompts may add this many of the streams' usual token times to a step.
constexpr double kTokenTimes = 4;
constexpr double kAssumedTokenSeconds = 0.005;
constexpr int kFewestBesideStreams = 4;

/// More for each further prompt, or a burst of requests would start one by one, in steps that mostly read the weights.
constexpr int kFewestPerFurtherPrompt = 16;

constexpr double kFading = 0.75;

double per_token(const EncoderStage& stage, const TileSpan& tile, int window) {
  const int partners =
      stage.windowed ? std::min(window, tile.grid.width) * std::min(window, tile.grid.height) : tile.cells();
  return std::max(stage.per_token + stage.per_pair * partners, 1.0);
}

}  // namespace

void StepSizer::Rate::add(double more_seconds, double more_units) {
  seconds = seconds * kFading + more_seconds;
  units = units * kFading + more_units;
}

StepSizer::Budget StepSizer::budget(bool beside_streams, int most_tokens, int prompts) const {
  if (streams_weights_) return {kStepSeconds, most_tokens, most_tokens};
  const int alone = std::max(kFewestAlone, kFewestPerExpert * sparsity_);
  if (!beside_streams) {
    return {kStepSeconds, is_loading_ && per_token_.units == 0 ? std::max(alone, kFewestWhileLoading) : alone,
            most_tokens};
  }
  if (per_token_.units == 0) return {kStepSeconds, kFewestAlone, most_tokens};
  const double usual = per_decode_step_.units > 0 ? per_decode_step_.value() : kAssumedTokenSeconds;
  const int fewest = std::min(alone, kFewestBesideStreams + kFewestPerFurtherPrompt * (prompts - 1));
  return {std::clamp(kStepSeconds - usual, usual, kTokenTimes * usual), fewest, most_tokens};
}

double StepSizer::keys(TokenRange tokens) const {
  const TokenIndex middle = tokens.begin + tokens.size() / 2;
  double keys = 0;
  for (const KvGroup& group : layout_.groups) {
    keys += static_cast<double>(group.blocks_per_page) *
            (group.attention_span.recent(middle).size() + group.attention_span.pinned(middle).size());
  }
  return keys * tokens.size();
}

double StepSizer::seconds(TokenRange tokens) const {
  return tokens.size() * per_token_.value() + keys(tokens) * per_key_.value();
}

int StepSizer::fit(const Budget& budget, TokenRange wanted) const {
  int most = std::min(wanted.size(), budget.most_tokens);
  int fitting = std::clamp(budget.fewest_tokens, 1, most);
  while (fitting < most && budget.seconds > 0 && per_token_.units > 0) {
    const int tried = (fitting + most + 1) / 2;
    if (seconds({wanted.begin, wanted.begin + tried}) <= budget.seconds) {
      fitting = tried;
    } else {
      most = tried - 1;
    }
  }
  return fitting;
}

void StepSizer::spend(Budget& budget, TokenRange tokens) const {
  budget.seconds -= seconds(tokens);
  budget.fewest_tokens -= tokens.size();
  budget.most_tokens -= tokens.size();
  if (per_token_.units == 0 || budget.seconds < seconds({tokens.end, tokens.end + 1})) budget.seconds = 0;
}

double StepSizer::multiplications(const EncoderPiece& piece) const {
  return per_token(vision_.stages[piece.stage], piece.tile, vision_.window);
}

double StepSizer::multiplications(const TileSpan& tile) const {
  double all = 0;
  for (const EncoderStage& stage : vision_.stages) all += per_token(stage, tile, vision_.window);
  return all;
}

int StepSizer::fit(const Budget& budget, const EncoderPiece& rest) const {
  const double affordable =
      per_multiplication_.units > 0 ? budget.seconds / (multiplications(rest) * per_multiplication_.value()) : 0;
  const int fewest = divide_up(std::max(budget.fewest_tokens, 1), vision_.merge * vision_.merge);
  const int most = static_cast<int>(std::min<double>(std::max<double>(fewest, affordable), vision_.piece_tokens()));
  // Equal pieces, so that the last is not one that mostly pays for reading the weights.
  return divide_up(rest.count, divide_up(rest.count, most));
}

void StepSizer::spend(Budget& budget, const EncoderPiece& piece) const {
  budget.seconds -= piece.count * multiplications(piece) * per_multiplication_.value();
  budget.fewest_tokens -= piece.count * vision_.merge * vision_.merge;
  if (per_multiplication_.units == 0) budget.seconds = 0;
}

double StepSizer::share(const EncoderPiece& piece) const {
  return piece.count * multiplications(piece) / (piece.tile.cells() * multiplications(piece.tile));
}

double StepSizer::relative_cost(const TileSpan& tile) const {
  const double encoding = multiplications(tile) * per_multiplication_.value();
  return encoding > 0 && per_token_.value() > 0 ? encoding / per_token_.value() : 1;
}

void StepSizer::observe(const Batch& batch, bool had_prompts, const StepTiming& timing) {
  if (batch.piece) {
    per_multiplication_.add(to_seconds(timing.encoder), batch.piece->count * multiplications(*batch.piece));
  }
  if (batch.rows() == 0) return;
  const Duration rows = timing.total - timing.encoder;
  if (!had_prompts) return per_decode_step_.add(to_seconds(rows), 1);
  double all_keys = 0;
  for (const BatchEntry& entry : batch.entries) all_keys += keys(entry.tokens);
  per_token_.add(to_seconds(rows - timing.attention), batch.rows());
  per_key_.add(to_seconds(timing.attention), all_keys);
}

}  // namespace quire
