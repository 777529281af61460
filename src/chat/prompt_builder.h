#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/infill.h"
#include "spec/constraint.h"
#include "spec/vision.h"
#include "text/chat_template.h"
#include "text/chat_tokens.h"
#include "text/grammar/compiler.h"
#include "text/reply/spec.h"
#include "text/template_traits.h"
#include "text/tokenizer.h"

namespace quire {

class Toolbox;

struct TemplateOptions {
  static bool is_source(std::string_view value) {
    return value.find("{{") != std::string::npos || value.find("{%") != std::string::npos;
  }

  /// A file's path, the template itself, or nothing.
  void take_template(const std::string& value) {
    if (is_source(value)) {
      source = value;
    } else if (!value.empty()) {
      file = value;
    }
  }

  std::optional<std::filesystem::path> file;  ///< --chat-template
  std::optional<std::string> source;          ///< The same flag, if it holds the template itself.
  std::string variables = "{}";               ///< --chat-template-kwargs
  std::optional<std::string> tool_call_parser;
};

/// A model's chat template, if it has one, and the variables that every chat starts from.
struct ChatFormat {
  /// Throws Error, naming the file or flag.
  static ChatFormat load(const std::filesystem::path& folder, const TemplateOptions& options);

  std::optional<ChatTemplate> chat_template;
  std::shared_ptr<const Json> variables;
  std::optional<CallSyntax> call_syntax;  ///< Overrides the template's.
  std::string call_syntax_name;
};

/// A chat's tokens, and all that its reply needs.
struct ChatPrompt : ChatTokens {
  ReplySpec reply;
  std::shared_ptr<const Constraint> constraint;  ///< Or none.
  std::vector<TokenId> end_tokens;               ///< Beyond the model's own.
};

/// Turns texts and conversations into the tokens that a model reads. Immutable, so any thread may use it.
class PromptBuilder {
 public:
  PromptBuilder(Tokenizer tokenizer, ChatFormat format, std::optional<Vision> vision = {});

  /// Control tokens that `text` spells count as such. A BOS that it starts with is not added again. Throws
  /// TooManyTokens as the tokenizer does, so a text past `most_tokens` may also come back whole.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, std::size_t most_tokens = SIZE_MAX) const;

  /// Control tokens that the messages spell stay text. `shapes` are those of the conversation's images, which only a
  /// model with vision may have. Throws Error(bad_request).
  ChatTokens encode(const Conversation& conversation, std::span<const ImageShape> shapes = {},
                    std::size_t most_tokens = SIZE_MAX) const;

  /// The same tokens, for a chat that is to be answered. It may compile a grammar, and throws as that does too.
  /// `most_tokens` is as for a text, and counts an image as one.
  ChatPrompt prepare(const Conversation& conversation, std::span<const ImageShape> shapes = {},
                     std::size_t most_tokens = SIZE_MAX) const;

  /// Has a reply without a chat take a format. Gives its constraint, and throws as compiling that does.
  std::shared_ptr<const Constraint> constrain(const AnswerFormat& format, ReplySpec& reply) const;

  /// None for a model that cannot fill in the middle.
  const std::optional<InfillFormat>& infill() const { return infill_; }

  bool thinks() const { return traits_.format.thinks(); }

  const std::optional<ChatTemplate>& chat_template() const { return format_.chat_template; }

  /// Stands for the template, its variables and the syntax of calls.
  Digest digest() const;

  /// What the tokenizer puts before a text: BOS, or nothing.
  const std::vector<TokenId>& opening() const { return opening_; }

 private:
  ChatPrompt render(const Conversation& conversation, const Toolbox* tools, std::span<const ImageShape> shapes,
                    std::size_t most_tokens) const;
  void constrain(const Conversation& conversation, const Toolbox* tools, ChatPrompt& prompt) const;
  std::vector<TokenId> encode_opening_once(std::string_view text, EncodeOptions options) const;

  Tokenizer tokenizer_;
  ChatFormat format_;
  std::optional<Vision> vision_;
  TemplateTraits traits_;
  GrammarCompiler compiler_;
  std::optional<InfillFormat> infill_ = InfillFormat::find(tokenizer_);
  std::vector<TokenId> opening_;
};

}  // namespace quire
