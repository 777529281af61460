#include "engine/simulation/cold_run.h"

#include "engine/simulation/fake_sampling.h"
#include "sampling/grammar_mask.h"

namespace quire::testing {
namespace {

constexpr const char* kDiffers = "a reply differs from its cold run";

/// Goes along a reply's events, and gives the end that must follow them; or `cancelled` if they stop short of one.
FinishReason follow(const World& world, const EngineRequest& request, std::span<const std::uint64_t> outputs,
                    std::span<const TokenEvent>& events) {
  const auto take = [&](TokenId token, bool in_prompt, std::uint64_t output) {
    if (events.empty()) return false;
    const TokenEvent& event = events.front();
    require(event.token == token && event.in_prompt == in_prompt && event.logprob == FakeSampler::logit_of(output),
            kDiffers);
    events = events.subspan(1);
    return true;
  };
  const int prompt_length = static_cast<int>(request.prompt.size());
  for (int next = 1; request.score_prompt && next < prompt_length; ++next) {
    if (!FakeSampler::is_finite(outputs[next - 1])) return FinishReason::failed;
    const TokenId token = request.prompt[next] < 0 ? world.info.vision->token : request.prompt[next];
    if (!take(token, true, outputs[next - 1])) return FinishReason::cancelled;
  }

  const std::vector<TokenId>& ends = world.info.generation.end_tokens;
  const std::span<const TokenId> stops = std::span(ends).first(request.ignore_eos ? 0 : 1);
  SampleEntry entry{.settings = request.sampling.settings()};
  entry.has_state = entry.settings.has_penalties() || !request.sampling.logit_bias.empty() || request.min_tokens > 0;
  FakeSampler sampler(world.words);
  sampler.load({.bias = request.sampling.logit_bias, .stops = stops});
  std::optional<GrammarMask> grammar;
  if (request.constraint) grammar.emplace(request.constraint, ends, world.info.vocabulary_size);
  std::array<std::uint64_t, 2> words{};
  const TokenMask mask = std::span(words).first(mask_words(world.info.vocabulary_size));

  const int max_tokens = std::min(*request.max_tokens, world.info.max_context - prompt_length);
  for (int place = 0; place == 0 || place < max_tokens; ++place) {
    const std::uint64_t output = outputs[prompt_length - 1 + place];
    if (!FakeSampler::is_finite(output)) return FinishReason::failed;
    if (max_tokens == 0) break;
    const bool too_early = place < request.min_tokens;
    const GrammarMask::Choices choices = grammar ? grammar->choices(stops, too_early, mask) : GrammarMask::Choices();
    if (choices.finish) return *choices.finish;
    const TokenId token =
        sampler.draw(output, entry, too_early && !choices.is_masked, mask.first(choices.is_masked ? mask.size() : 0));
    if (!take(token, false, output)) return FinishReason::cancelled;
    if (choices.ends_reply || (!too_early && !stops.empty() && token == world.end_token())) return FinishReason::stop;
    if (grammar) grammar->advance(token);
  }
  return FinishReason::length;
}

}  // namespace

void require_equal_to_cold_run(const World& world, const FakeDevice& device, const Question& question,
                               std::span<const TokenId> tokens, const StreamUpdate& reply) {
  std::span<const TokenEvent> events = reply.tokens;
  const FinishReason end =
      follow(world, question.request,
             device.expected(tokens, question.owner, question.tiles, question.request.chat.system_end.value()), events);
  const bool is_cut_short = reply.finish == FinishReason::cancelled || reply.finish == FinishReason::read_failed;
  require(events.empty() && (reply.finish == end || is_cut_short), kDiffers);
}

}  // namespace quire::testing
