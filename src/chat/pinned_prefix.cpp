#include "chat/pinned_prefix.h"

#include <algorithm>

#include "base/error.h"

namespace quire {
namespace {

Prompt cut_prompt(Prompt prompt, TokenIndex end) {
  prompt.tokens.resize(end.value());
  std::erase_if(prompt.chat.messages, [&](TokenIndex start) { return start > end; });
  prompt.chat.generation_prompt.reset();
  prompt.chat.system_end = std::min(prompt.chat.system_end, end);
  return prompt;
}

}  // namespace

Prompt pinned_prefix(const ChatModel& model, const Conversation& conversation) {
  if (!conversation.images.empty())
    fail_field(conversation.images.front().field, "is an image, but only text can be pinned");
  const auto build = [&](const Conversation& whole) {
    GenerationOptions unused;
    return model.build_prompt(whole, {}, unused);
  };
  const Role last = conversation.messages.back().role;
  if (last == Role::user || last == Role::tool) {
    Prompt prompt = build(conversation);
    const TokenIndex end = prompt.chat.generation_prompt.value_or(TokenIndex(static_cast<int>(prompt.tokens.size())));
    return cut_prompt(std::move(prompt), end);
  }

  // Templates may refuse a chat without a question, or write the system prompt into it. So two are tried.
  const auto build_with = [&](const char* question) {
    Conversation whole = conversation;
    whole.messages.push_back({Role::user, question});
    return build(whole);
  };
  Prompt prompt = build_with("A");
  const std::vector<TokenId> other = build_with("7").tokens;
  const TokenIndex end(static_cast<int>(std::ranges::mismatch(prompt.tokens, other).in1 - prompt.tokens.begin()));
  return cut_prompt(std::move(prompt), end);
}

Prompt pinned_prefix(const ChatModel& model, RawPrompt raw) {
  GenerationOptions unused;
  Prompt prompt = model.build_prompt(std::move(raw), unused);
  // A checkpoint serves only prompts that have all of its tokens and more, and the last one may merge with what
  // follows.
  if (model.engine.info().is_recurrent && prompt.tokens.size() > 1) prompt.tokens.pop_back();
  return prompt;
}

}  // namespace quire
