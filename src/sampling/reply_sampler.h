#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sampling/grammar_mask.h"
#include "sampling/sampling.h"
#include "spec/sampling.h"

namespace quire {

/// The host's side of sampling one reply. It tells the device's sampler what to do with each row of logits, and turns
/// the results into tokens, logprobs and the reply's end. One thread uses it at a time.
class ReplySampler {
 public:
  struct Rules {
    Sampling sampling;
    int max_tokens = 0;
    int min_tokens = 0;
    std::vector<TokenId> stop_tokens;
    std::optional<int> logprobs;
    std::optional<GrammarMask> grammar;
    TokenId image_token = 0;  ///< What an image's tokens are scored as.
  };

  /// Consecutive rows of logits, and the room to describe them in, which must last until `accept`.
  struct Rows {
    TokenIndex first;                 ///< The first row's token.
    std::span<const TokenId> inputs;  ///< Each row's token. Those past the sequence's end are a draft.
    std::span<SampleRow> rows;
    TokenMask masks;  ///< One for each row, if there is a grammar.
    int first_mask = 0;
  };

  /// `tokens` is the prompt so far. It must outlive the sampler, which appends the reply to it.
  ReplySampler(Rules rules, std::vector<TokenId>& tokens);

  int generated() const { return static_cast<int>(tokens_.size()) - prompt_length_; }
  int tokens_left() const { return rules_.max_tokens - generated(); }
  bool is_greedy() const { return rules_.sampling.settings().is_greedy(); }
  bool has_grammar() const { return rules_.grammar.has_value(); }

  /// The entry of a step's rows, but for their number.
  SampleEntry entry(SequenceSlot slot, int first_output) const;

  /// Adds a row in which a draft draws the token after `drawn` of its own, with the random number that the true token
  /// will have. The slot's state is neither read nor changed, so it has no bias, penalties or grammar.
  void describe_draft(SequenceSlot slot, int drawn, SampleBatch& batch) const;

  /// What the device must hold for an entry that has state.
  SamplerState state() const;

  /// Where the executor last loaded that.
  std::optional<SequenceSlot> loaded_slot;

  /// Fills in the rows, with their grammar masks, and gives how many are worth sampling: a draft is followed only as
  /// far as it could be right. All tokens of earlier steps must have been accepted.
  int describe(int first_output, const Rows& rows);

  /// Takes the results of the rows that were last described, if any, up to the first wrong draft token.
  std::optional<FinishReason> accept(const StepResult& result, std::vector<TokenEvent>& events);

 private:
  bool is_stop(TokenId token, int place) const;

  /// For the reply's token at `place`. Gives whether the reply could go on with `row.next`.
  bool describe_draw(int place, GrammarMask* grammar, TokenMask mask, SampleRow& row);

  TokenEvent event_of(const SampledRow& row) const;

  Rules rules_;
  std::vector<TokenId>& tokens_;
  int prompt_length_;
  std::vector<TokenId> penalised_prompt_;

  int first_output_ = 0;
  std::span<const SampleRow> rows_;
  GrammarMask::Choices last_row_;
};

}  // namespace quire
