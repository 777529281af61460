#include "chat/misses/prompt_fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/interrupts.h"

namespace quire {

PromptFields::PromptFields(const Conversation& conversation, std::span<const media::ImageFile> files,
                           const KeyedHash& keyed) {
  using enum FieldHash::Kind;
  const ThinkingOptions& thinking = conversation.thinking;
  hashes.settings = {conversation.variables ? keyed.of(conversation.variables->dump()) : 0,
                     thinking.enabled ? 1U + *thinking.enabled : 0U, thinking.effort ? keyed.of(*thinking.effort) : 0};
  for (std::size_t at = 0; conversation.tools && at < conversation.tools->size(); ++at) {
    check_interrupts();
    hashes.tools.push_back(keyed.of((*conversation.tools)[at].dump()));
  }

  std::size_t next_image = 0;
  for (std::size_t at = 0; at < conversation.messages.size(); ++at) {
    const Message& message = conversation.messages[at];
    const auto add = [&](FieldHash::Kind kind, std::uint64_t hash, std::string_view param, std::string_view text = {}) {
      check_interrupts();
      hashes.messages.push_back({hash, kind});
      sources.push_back({at, param.empty() ? message.field : param, text});
    };
    const auto add_images_up_to = [&](std::size_t offset) {
      for (; next_image < files.size(); ++next_image) {
        const ImagePart& part = conversation.images[next_image];
        if (part.message != at || part.offset > offset) break;
        add(image, keyed.extend(keyed.of(files[next_image].bytes), static_cast<std::uint64_t>(part.detail)),
            part.field);
      }
    };
    const auto add_text = [&](std::size_t begin, std::size_t end, std::string_view param) {
      add_images_up_to(begin);
      const std::string_view own = std::string_view(message.content).substr(begin, end - begin);
      if (!own.empty()) add(text, keyed.of(own), param, own);
    };

    add(role, keyed.extend(static_cast<std::uint64_t>(message.role), message.name.value_or("")), {});
    if (message.role == Role::assistant) {
      const std::string_view thoughts = message.reasoning ? std::string_view(*message.reasoning) : "";
      add(reasoning, thoughts.empty() ? 0 : keyed.of(thoughts), message.reasoning_field, thoughts);
    }
    const TextField unnamed;
    const TextField* last = &unnamed;
    for (const TextField& next : message.text_fields) {
      add_text(last->offset, next.offset, last->field);
      last = &next;
    }
    add_text(last->offset, message.content.size(), last->field);
    add_images_up_to(message.content.size());
    for (const ToolCall& one : message.tool_calls) {
      add(call, keyed.of(fmt::format("{}\n{}", one.name, one.arguments ? one.arguments->dump() : "")), one.field);
    }
  }
}

}  // namespace quire
