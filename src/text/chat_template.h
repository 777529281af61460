#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "formats/json.h"
#include "text/jinja/budget.h"
#include "text/tokenizer.h"

namespace quire {

/// Bytes of a message's content, a string, that the server wrote there. They count as the template's own text.
struct OwnText {
  std::size_t message = 0;
  ByteRange bytes;
};

/// What a template is given. Every string in it counts as the request's own text, but for a message's `role` when that
/// is a standard one, since templates build control tokens from it.
///
/// As in `transformers`, a message's null fields are dropped, and its reasoning (`reasoning_content`, `thinking` or
/// `reasoning`) is offered under the first two of these names.
struct Chat {
  const Json& messages;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  ///< An object: `chat_template_kwargs`.
  bool add_generation_prompt = true;
  std::span<const OwnText> own_texts;  ///< Sorted and disjoint.
};

struct RenderedText {
  std::string text;
  std::vector<ByteRange> from_request;  ///< Sorted and disjoint; for EncodeOptions::literal.

  /// Ascending: the first byte that came from each message, if any did.
  std::vector<std::size_t> message_texts;

  /// Where the text parts from the same chat's without a generation prompt.
  std::size_t generation_prompt = 0;

  /// The first byte that came from a message after the leading system messages, or else the end.
  std::size_t first_turn = 0;
};

/// A model's chat template with its named tokens. Immutable, so any thread may use it.
class ChatTemplate {
 public:
  /// The template that `transformers` picks from a model folder, or a GGUF file's, or `override_file` if given;
  /// nothing if there is none. Throws Error(bad_file), naming the file and line.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model,
                                          const std::optional<std::filesystem::path>& override_file = {});

  /// A template from its text. `origin` names it in errors; `named_tokens` are as in GenerationConfig. Throws
  /// Error(bad_file), naming the line.
  static ChatTemplate parse(std::string source, const std::string& origin,
                            const std::map<std::string, std::string>& named_tokens = {});

  /// Throws Error(bad_request) when the template raises, fails or reaches a limit, and when a variable has the name of
  /// another member of `chat` or of a built-in function.
  RenderedText render(const Chat& chat, const Clock& clock, const jinja::Limits& limits = {}) const;

  /// The text of the template for chats without tools, or else of the one for chats with them.
  const std::string& source() const;

 private:
  struct Parts;

  explicit ChatTemplate(Parts parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace quire
