#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "engine/simulation/dice.h"
#include "sampling/proposer.h"
#include "scheduler/fake_device.h"
#include "spec/constraint.h"
#include "spec/sampling.h"

namespace quire::testing {

/// Samples from the fake model, whose output for a row is one number. A token depends on that, on the mask, and on all
/// of the state that the sampler has been given.
class FakeSampler {
 public:
  /// The end token follows the `words` tokens of text.
  explicit FakeSampler(int words) : words_(words) {}

  /// Now and then the model's logits are not numbers.
  static bool is_finite(std::uint64_t output) { return (output >> 40) % 4096 != 0; }

  /// Part of the output, which reaches the reader as a logprob.
  static float logit_of(std::uint64_t output) { return static_cast<float>(output >> 16 & 0xFFFFFF); }

  void load(const SamplerState& state) {
    bias_ = reply_ = 0;
    for (const TokenBias& bias : state.bias) bias_ = mix(bias_, bias.token + 1);
    for (const TokenId token : state.reply) reply_ = mix(reply_, token + 1);
    stops_at_end_ = std::ranges::count(state.stops, words_) > 0;
  }

  /// An empty mask allows everything.
  TokenId draw(std::uint64_t output, const SampleEntry& entry, bool bans_stops, std::span<const std::uint64_t> mask) {
    if (entry.has_state) output = mix(output, bias_ + (entry.settings.has_penalties() ? reply_ : 0));
    Dice dice(output);
    TokenId token = dice.one_in(kReplyLength) && !(bans_stops && stops_at_end_) ? words_ : dice.below(words_);
    while (!mask.empty() && !has_token(mask, token)) token = (token + 1) % (words_ + 1);
    if (entry.has_state) reply_ = mix(reply_, token + 1);
    return token;
  }

 private:
  static constexpr int kReplyLength = 24;

  int words_;
  std::uint64_t bias_ = 0;
  std::uint64_t reply_ = 0;
  bool stops_at_end_ = false;
};

/// A grammar whose every mask is a hash of the reply so far, and which is complete after `length` tokens.
class FakeConstraint final : public Constraint {
 public:
  FakeConstraint(int words, std::uint64_t seed, int length) : start_(words, seed, length) {}

  std::unique_ptr<ConstraintCursor> start() const override { return start_.clone(); }

 private:
  class Cursor final : public ConstraintCursor {
   public:
    Cursor(int words, std::uint64_t state, int length) : words_(words), state_(state), tokens_left_(length) {}

    Next next(TokenMask mask) override {
      Dice dice(state_);
      if (tokens_left_ > 0 && dice.one_in(5)) return dice.one_in(100) ? Next::overworked : Next::anything;
      std::ranges::fill(mask, 0);
      if (tokens_left_ <= 0) return Next::may_end;
      for (int count = 0; count < 3; ++count) set_token(mask, dice.below(words_));
      return dice.one_in(4) ? Next::may_end : Next::more;
    }

    void advance(TokenId token) override {
      state_ = mix(state_, token + 1);
      --tokens_left_;
    }

    std::unique_ptr<ConstraintCursor> clone() const override { return std::make_unique<Cursor>(*this); }

   private:
    int words_;
    std::uint64_t state_;
    int tokens_left_;
  };

  Cursor start_;
};

/// Proposes drafts of any length, at random, and is sure of them.
class FakeProposer final : public Proposer {
 public:
  FakeProposer(int words, std::uint64_t seed) : words_(words), dice_(seed) {}

  void propose(std::span<const TokenId> /*tokens*/, int most, Draft& draft) override {
    draft.size = std::min(dice_.one_of({0, 0, 1, 1, 3, Draft::kMostTokens}), most);
    for (TokenId& token : std::span(draft.tokens).first(draft.size)) {
      token = dice_.one_in(30) ? words_ : dice_.below(words_);
    }
    draft.chances.fill(1);
  }

 private:
  int words_;
  Dice dice_;
};

}  // namespace quire::testing
