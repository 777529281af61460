#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/media/image_loader.h"
#include "chat/misses/keyed_hash.h"

namespace quire {

/// All that is remembered of one field of a request.
struct FieldHash {
  /// Each message starts with its role, and each of the assistant's has `reasoning`, even if that is empty.
  enum class Kind : std::uint8_t { role, reasoning, text, image, call };

  bool operator==(const FieldHash&) const = default;

  std::uint64_t hash = 0;
  Kind kind = Kind::role;
};

/// The fields that a prompt was made from.
struct RequestHashes {
  std::vector<std::uint64_t> settings;  ///< One for each of PromptFields::kSettings.
  std::vector<std::uint64_t> tools;
  std::vector<FieldHash> messages;
};

/// A conversation as a list of fields. It refers to the conversation.
struct PromptFields {
  static constexpr std::array<std::string_view, 3> kSettings{"chat_template_kwargs", "enable_thinking",
                                                             "reasoning_effort"};

  struct Source {
    std::size_t message = 0;
    std::string_view param;
    std::string_view text;  ///< Empty unless the field is text.
  };

  /// `files` are those of its images.
  PromptFields(const Conversation& conversation, std::span<const media::ImageFile> files, const KeyedHash& keyed);

  RequestHashes hashes;
  std::vector<Source> sources;  ///< For each of `hashes.messages`.
};

}  // namespace quire
