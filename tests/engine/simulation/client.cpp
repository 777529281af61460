#include "engine/simulation/client.h"

#include <algorithm>
#include <iterator>

#include "engine/simulation/fake_sampling.h"

namespace quire::testing {
namespace {

ChatOffsets roll_chat(int length, Dice& dice) {
  ChatOffsets chat{.generation_prompt = TokenIndex(std::max(length - dice.one_of({0, 3, 20}), 0))};
  for (int start = dice.one_of({1, 20, 32}); start < length; start += dice.one_of({1, 16, 32, 45})) {
    chat.messages.emplace_back(start);
  }
  if (!chat.messages.empty())
    chat.system_end = chat.messages[dice.below(std::min<std::size_t>(chat.messages.size(), 2))];
  return chat;
}

}  // namespace

int Conversation::vouches_for(const Conversation& later, TokenIndex limit, const World& world) const {
  const bool is_recurrent = world.is_recurrent();
  if (keep != later.keep) {
    // A window's kept pages need not have been kept for another `keep`.
    const auto has_window = [](const KvGroup& group) { return group.attention_span.window != kUnlimited; };
    if (std::ranges::any_of(world.settings.layout.groups, has_window)) return 0;
    limit = std::min(limit, start_of_page(world.info.branch_page) - 1);
  }
  if (tenant != later.tenant || is_salted != later.is_salted) return 0;
  const auto shared = std::ranges::mismatch(tokens, later.tokens).in1 - tokens.begin();
  const TokenIndex usable = std::min(TokenIndex(static_cast<int>(shared)), limit);
  TokenIndex known;
  // A restore leaps to its point, so a conversation vouches for that and for what it has computed itself.
  for (const TokenRange run : runs) {
    if (!is_recurrent && run.begin <= usable) known = std::max(known, std::min(run.end, usable));
  }
  for (const TokenIndex point : checkpoints) {
    if (point <= usable) known = std::max(known, point);
  }
  return known.value();
}

void Conversation::edit(const World& world, Dice& dice) {
  if (dice.one_in(8)) tenant = dice.below(kTenants);
  if (dice.one_in(2)) tokens.resize(dice.below(tokens.size() + 1));
  const std::size_t context = world.info.max_context;
  for (int more = dice.one_of({0, 1, 10, 32, 90}); (more > 0 && tokens.size() < context) || tokens.empty(); --more) {
    if (!world.images.empty() && dice.one_in(more < 3 ? 3 : 12)) {
      const int image = dice.below(world.images.size());
      const TokenId gap = dice.one_in(4) ? dice.below(world.words) : 0;
      std::ranges::copy(world.spell(image, gap), std::back_inserter(tokens));
    } else {
      tokens.push_back(dice.below(world.words));
    }
  }
  tokens.resize(std::min(tokens.size(), context));
}

EngineRequest Client::ask(const World& world, Dice& dice) {
  EngineRequest& asked = question.request;
  asked.tenant = std::to_string(conversation.tenant);
  if (conversation.is_salted) asked.cache_salt = "salt";
  asked.priority = dice.one_of({0, 0, 0, -1, 5});
  asked.hands_over = world.has_tier && dice.one_in(4);
  asked.logprobs = 0;
  asked.score_prompt = dice.one_in(10);
  asked.max_tokens = dice.one_of({0, 1, 5, 33, 70});
  asked.ignore_eos = dice.one_in(3);
  if (dice.one_in(6)) asked.min_tokens = dice.one_of({1, 20});
  if (dice.one_in(6)) asked.sampling.frequency_penalty = 1;
  if (dice.one_in(6)) asked.sampling.logit_bias = {{dice.below(world.words), 1}};
  if (dice.one_in(4))
    asked.constraint = std::make_shared<FakeConstraint>(world.words, dice.next(), dice.one_of({0, 4, 40}));
  end = TokenIndex(static_cast<int>(conversation.tokens.size()));
  if (dice.one_in(2)) asked.chat = roll_chat(end.value(), dice);

  EngineRequest sent = asked;
  world.fill(conversation.tokens, sent);
  asked.prompt = conversation.tokens;
  const bool may_share = world.settings.prefix_cache || world.has_tier;
  question.owner = 1 + (may_share ? 2 * conversation.tenant + (conversation.is_salted ? 1 : 0) : id);
  return sent;
}

void Client::read() {
  StreamUpdate update = channel->take(false);
  for (const TokenEvent& event : update.tokens) {
    if (!event.in_prompt) conversation.tokens.push_back(event.token);
  }
  update.tokens.insert(update.tokens.begin(), reply.tokens.begin(), reply.tokens.end());
  reply = std::move(update);
}

int Client::note_step(TokenRange tokens) {
  if (request == nullptr) read();
  const TokenIndex end_before = std::exchange(
      end, request != nullptr ? request->sequence.end() : TokenIndex(static_cast<int>(conversation.tokens.size())));
  computed = tokens.end = std::min(tokens.end, std::max(end_before, end - 1));  // Less the wrong draft tokens.
  std::vector<TokenRange>& runs = conversation.runs;
  if (runs.empty() || runs.back().end != tokens.begin) runs.push_back(tokens);
  runs.back().end = tokens.end;

  const ChatOffsets& chat = question.request.chat;
  const TokenIndex last_token(static_cast<int>(question.request.prompt.size()) - 1);
  const TokenIndex last = std::min(chat.generation_prompt.value_or(last_token), last_token);
  const TokenIndex after_images =
      question.tiles.empty() ? last : std::min(question.tiles.back().tokens.end, last_token);
  for (const TokenIndex point : {chat.messages.empty() ? last : chat.messages.front(), after_images, last}) {
    if (tokens.contains(point - 1)) conversation.checkpoints.push_back(point);
  }
  return tokens.size();
}

}  // namespace quire::testing
