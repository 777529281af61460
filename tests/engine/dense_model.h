#pragma once

#include <filesystem>
#include <vector>

#include "spec/attention_span.h"

namespace quire::testing {

/// The logprobs of `tokens[1:]` under a Llama or Mistral model without biases, in double precision, with no cache and a
/// dense mask. It spells out the rule of bounded KV, and shares no code with the engine but the rope's frequencies.
std::vector<double> dense_logprobs(const std::filesystem::path& folder, const std::vector<TokenId>& tokens,
                                   KvBound bound);

}  // namespace quire::testing
