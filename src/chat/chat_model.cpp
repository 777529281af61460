#include "chat/chat_model.h"

#include <utility>

namespace quire {
namespace {

Sampling choose_sampling(const SamplingFlags& flags, const GenerationConfig& model) {
  Sampling sampling;
  const auto choose = [](auto& setting, const auto& flag, const auto& published) {
    setting = flag.value_or(published.value_or(setting));
  };
  choose(sampling.temperature, flags.temperature, model.temperature);
  choose(sampling.top_p, flags.top_p, model.top_p);
  choose(sampling.top_k, flags.top_k, model.top_k);
  choose(sampling.min_p, flags.min_p, model.min_p);
  choose(sampling.repetition_penalty, flags.repetition_penalty, model.repetition_penalty);
  return sampling;
}

/// Calls `encode` with the most tokens that a prompt may have, and refuses a longer one.
auto within_context(const EngineInfo& info, LengthCheck check_length, const auto& encode) {
  std::size_t counted = 0;
  try {
    auto prompt = encode(info.max_context);
    check_length(prompt.tokens.size(), info);
    return prompt;
  } catch (const TooManyTokens& many) {
    counted = many.at_least;
  }
  try {
    check_length(counted, info);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{} (The rest of the prompt was not counted.)", error.what()), error.field());
  }
  panic("a tokenizer gives up only past the context");
}

}  // namespace

ChatModel::ChatModel(const std::filesystem::path& path, const EngineOptions& options, ChatFormat format,
                     const SamplingFlags& sampling, media::ImageOptions image_options)
    : engine(path, options),
      prompt_builder(engine.tokenizer(), std::move(format), engine.info().vision),
      images(engine.info().vision, std::move(image_options)),
      default_sampling(choose_sampling(sampling, engine.info().generation)) {}

Prompt ChatModel::build_prompt(const Conversation& conversation, std::span<const media::ImageFile> files,
                               GenerationOptions& options, LengthCheck check_length) const {
  ChatPrompt chat = within_context(engine.info(), check_length, [&](std::size_t most_tokens) {
    return prompt_builder.prepare(conversation, media::shapes_of(files), most_tokens);
  });
  options.reply = std::move(chat.reply);
  options.text.continues_text = conversation.continue_final_message;
  options.request.constraint = std::move(chat.constraint);
  if (!options.request.ignore_eos) std::ranges::copy(chat.end_tokens, std::back_inserter(options.request.stop_tokens));
  return {std::move(chat.tokens), std::move(chat.offsets)};
}

Prompt ChatModel::build_prompt(RawPrompt raw, GenerationOptions& options) const {
  options.text.continues_text = true;
  Prompt prompt{std::move(raw.tokens)};
  if (raw.text) {
    prompt = within_context(engine.info(), require_within_context, [&](std::size_t most_tokens) {
      return Prompt{prompt_builder.encode(*raw.text, raw.add_special_tokens, most_tokens)};
    });
  }
  if (options.echo) prompt.echo = raw.text ? *std::move(raw.text) : engine.tokenizer().decode(prompt.tokens);
  return prompt;
}

}  // namespace quire
