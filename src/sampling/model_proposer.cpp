#include "sampling/model_proposer.h"

#include <algorithm>
#include <numeric>

namespace quire {
namespace {

float expected_tokens(const Draft& draft) {
  return std::reduce(draft.chances.begin(), draft.chances.begin() + draft.size);
}

}  // namespace

void ModelProposer::propose(std::span<const TokenId> tokens, int most, Draft& draft) {
  bool is_right = true;
  for (int at = 0; is_right && at < drawn_.size && seen_ + at < tokens.size(); ++at) {
    is_right = drawn_.tokens[at] == tokens[seen_ + at];
    records_[grades_[at]].add(is_right);
    overall_.add(is_right);
  }
  seen_ = tokens.size();
  drawn_.size = draft.size = 0;
  if (lookup_) lookup_->propose(tokens, most, draft);
}

float ModelProposer::take(int at, TokenId token, float confidence, Draft& draft) {
  drawn_.size = at + 1;
  grades_[at] = std::clamp(static_cast<int>(confidence * kGrades), 0, kGrades - 1);
  // The likeliest token is right more often than its probability says. A sampled one must also match the model's draw.
  const float assumed = is_greedy_ ? 0.2F + 0.75F * confidence : 0.1F + 0.8F * confidence;
  drawn_.tokens[at] = token;
  drawn_.chances[at] = (at == 0 ? 1 : drawn_.chances[at - 1]) * records_[grades_[at]].chance(assumed);
  if (expected_tokens(drawn_) >= expected_tokens(draft)) draft = drawn_;
  return drawn_.chances[at];
}

}  // namespace quire
