#include "chat/conversation.h"

#include <map>
#include <utility>

namespace quire {

void Conversation::append_text(std::string_view text, std::string field) {
  if (text.empty()) return;
  Message& message = messages.back();
  const bool follows_image = last_message_has_image() && images.back().offset == message.content.size();
  if (!message.content.empty() && !follows_image) message.part_starts.push_back(message.content.size());
  message.text_fields.push_back({message.content.size(), std::move(field)});
  message.content += text;
}

void Conversation::append_image(std::shared_ptr<const std::string> url, Detail detail, std::string field) {
  images.push_back({messages.size() - 1, messages.back().content.size(), std::move(url), detail, std::move(field)});
}

Message& Conversation::assistant_turn() {
  if (messages.empty() || messages.back().role != Role::assistant) messages.push_back({Role::assistant});
  return messages.back();
}

void Conversation::append_reasoning(std::string_view text, const std::string& field) {
  std::optional<std::string>& reasoning = assistant_turn().reasoning;
  if (!reasoning) {
    reasoning.emplace();
    messages.back().reasoning_field = field;
  }
  if (!reasoning->empty() && !text.empty()) *reasoning += '\n';
  *reasoning += text;
}

void Conversation::name_messages(const std::string& field) {
  for (auto message = messages.rbegin(); message != messages.rend() && message->field.empty(); ++message)
    message->field = field;
}

void Conversation::add_instruction(std::string_view text) {
  if (messages.empty() || messages.front().role != Role::system) {
    messages.insert(messages.begin(), {Role::system});
    for (ImagePart& image : images) ++image.message;
  }
  std::string& content = messages.front().content;
  messages.front().text_fields.push_back({content.size()});
  content.append(content.empty() ? "" : "\n\n").append(text);
}

void Conversation::continue_final_assistant_message() {
  const Message& last = messages.back();
  if (last.role != Role::assistant || !last.tool_calls.empty()) return;
  if (last.content.empty() && !last_message_has_image() && messages.size() > 1) {
    messages.pop_back();
    return;
  }
  continue_final_message = true;
  add_generation_prompt = false;
}

void Conversation::name_tool_results() {
  constexpr std::size_t kMaxNameBytes = 1024;  // One call may be answered many times, so a long name is not copied.
  std::map<std::string_view, std::string_view> names;
  for (Message& message : messages) {
    for (const ToolCall& call : message.tool_calls) {
      if (call.id) names[*call.id] = call.name;
    }
    if (message.name || !message.tool_call_id) continue;
    const auto found = names.find(*message.tool_call_id);
    if (found != names.end() && found->second.size() <= kMaxNameBytes) message.name = found->second;
  }
}

}  // namespace quire
