#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/generation.h"
#include "chat/media/image_loader.h"
#include "chat/prompt_builder.h"
#include "engine/validate.h"

namespace quire {

/// Sampling settings that an operator chose in place of the model's own.
struct SamplingFlags {
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

/// A prompt that is continued as it is, without the chat template: a text, or else tokens.
struct RawPrompt {
  std::optional<std::string> text;
  bool add_special_tokens = true;
  std::vector<TokenId> tokens;
  std::optional<Infill> infill;  ///< With one, the text is its prefix.
  std::optional<AnswerFormat> format;
};

/// Throws Error(context_length) for a prompt that is too long, in the words that its sender looks for.
using LengthCheck = void (*)(std::size_t prompt_tokens, const EngineInfo& info);

/// A loaded model, with all that turns a request into its prompt. Any thread may use it.
struct ChatModel {
  /// Throws Error, naming the file or setting at fault.
  ChatModel(const std::filesystem::path& path, const EngineOptions& options, ChatFormat format,
            const SamplingFlags& sampling = {}, const media::ImageOptions& image_options = {},
            const Sharing& sharing = {});

  /// Both add to `options` what the reply needs, and throw Error(bad_request or context_length). `files` are those of
  /// the conversation's images. Decoding them may wait for memory, so that is left to the caller.
  Prompt build_prompt(const Conversation& conversation, std::span<const media::ImageFile> files,
                      GenerationOptions& options, LengthCheck check_length = require_within_context) const;
  Prompt build_prompt(RawPrompt raw, GenerationOptions& options) const;

  /// As Engine::fingerprint, with all that decides a request's prompt and its default settings, and with an adapter.
  std::optional<Digest> fingerprint(const std::string& adapter);

  Engine engine;
  const PromptBuilder prompt_builder;
  media::ImageLoader images;
  const Sampling default_sampling;  ///< For what a request leaves out.

 private:
  const Digest settings_digest_;
};

}  // namespace quire
