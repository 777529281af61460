#include "chat/truncation.h"

#include <algorithm>
#include <ranges>
#include <span>

#include <nlohmann/json.hpp>

namespace quire {
namespace {

constexpr int kReplyShare = 8;

/// What a message or an image counts for in choosing cuts, beyond its text.
constexpr std::size_t kBytesOfAMessage = 32;
constexpr std::size_t kBytesOfAnImage = 1024;

std::size_t rough_bytes(const Conversation& conversation, std::size_t at) {
  const Message& message = conversation.messages[at];
  const auto images = std::ranges::equal_range(conversation.images, at, {}, &ImagePart::message);
  std::size_t bytes = kBytesOfAMessage + message.content.size() + kBytesOfAnImage * images.size();
  for (const ToolCall& call : message.tool_calls) bytes += call.arguments ? call.arguments->dump().size() : 0;
  return bytes;
}

std::size_t count_leading(const std::vector<Message>& messages) {
  return std::ranges::find_if(messages, [](const Message& one) { return one.role != Role::system; }) - messages.begin();
}

/// Ascending. A cut is at a user's message, or at the assistant's after a tool's, so calls keep their results.
std::vector<std::size_t> possible_cuts(const Conversation& conversation, std::size_t step_bytes) {
  const std::vector<Message>& messages = conversation.messages;
  std::vector<std::size_t> cuts;
  std::size_t bytes = 0;
  std::size_t last_user = 0;
  std::size_t last = 0;
  for (std::size_t at = count_leading(messages) + 1; at < messages.size(); ++at) {
    bytes += rough_bytes(conversation, at - 1);
    const Role role = messages[at].role;
    if (role != Role::user && (role != Role::assistant || messages[at - 1].role != Role::tool)) continue;
    last = at;
    if (role == Role::user) last_user = at;
    if (bytes < step_bytes) continue;
    cuts.push_back(at);
    bytes = 0;
  }
  for (const std::size_t late : {last_user, last}) {
    if (late > (cuts.empty() ? 0 : cuts.back())) cuts.push_back(late);
  }
  return cuts;
}

/// A cut within a turn keeps the message that began it. `of_images` has an item for each image.
template <typename Item>
void cut_chat(Conversation& conversation, std::vector<Item>& of_images, std::size_t cut) {
  const std::size_t leading = count_leading(conversation.messages);
  std::size_t turn_start = cut;
  while (turn_start > 0 && conversation.messages[turn_start].role != Role::user) --turn_start;
  std::vector<Message> messages = std::exchange(conversation.messages, {});
  std::vector<ImagePart> images = std::exchange(conversation.images, {});
  std::vector<Item> items = std::exchange(of_images, {});
  std::size_t image = 0;
  for (std::size_t at = 0; at < messages.size(); ++at) {
    const bool stays = at < leading || at == turn_start || at >= cut;
    for (; image < images.size() && images[image].message == at; ++image) {
      if (!stays) continue;
      conversation.images.emplace_back(std::move(images[image])).message = conversation.messages.size();
      of_images.push_back(std::move(items[image]));
    }
    if (stays) conversation.messages.push_back(std::move(messages[at]));
  }
}

}  // namespace

std::size_t drop_oldest_turns(Conversation& conversation, std::vector<media::ImageFile>& files,
                              const PromptBuilder& builder, ContextRoom room) {
  const std::size_t most = room.context - std::min(room.max_tokens.value_or(room.context), room.context / kReplyShare);
  const auto is_too_long = [&](std::size_t cut) {
    Conversation shorter = conversation;
    std::vector<ImageShape> shapes = media::shapes_of(files);
    cut_chat(shorter, shapes, cut);
    try {
      return builder.encode(shorter, shapes, most).tokens.size() > most;
    } catch (const TooManyTokens&) {
      return true;
    }
  };
  if (!is_too_long(0)) return 0;

  // A token has about four bytes.
  const std::vector<std::size_t> cuts = possible_cuts(conversation, room.context);
  if (cuts.empty()) return 0;
  const std::size_t before = conversation.messages.size();
  const std::span<const std::size_t> all_but_last(cuts.begin(), cuts.end() - 1);
  cut_chat(conversation, files, cuts[std::ranges::partition_point(all_but_last, is_too_long) - all_but_last.begin()]);
  return before - conversation.messages.size();
}

}  // namespace quire
