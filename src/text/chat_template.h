#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "formats/json.h"
#include "text/tokenizer.h"

namespace quire {

/// What a template is given. Every string in it counts as the request's own text.
struct Chat {
  const Json& messages;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  ///< An object: `chat_template_kwargs`.
  bool add_generation_prompt = true;
};

struct RenderedText {
  std::string text;
  std::vector<ByteRange> from_request;  ///< Sorted and disjoint; for EncodeOptions::literal.
};

/// A model's chat template with its named tokens. Immutable, so any thread may use it.
class ChatTemplate {
 public:
  /// The template that `transformers` picks from a model folder, or `override_file` if given; nothing if there is
  /// neither. Throws Error(bad_file), naming the file and line.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::filesystem::path>& override_file = {});

  /// Throws Error(bad_request) when the template raises, fails or reaches a limit.
  RenderedText render(const Chat& chat, const Clock& clock) const;

  const std::string& source() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace quire
