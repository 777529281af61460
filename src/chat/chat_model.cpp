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

Digest digest_of_defaults(const PromptBuilder& builder, const Sampling& sampling, const media::ImageOptions& images) {
  TaggedHasher hasher;
  hasher.add("version", std::string_view(QUIRE_VERSION)).add("prompts", builder.digest());
  hasher.add("sampling", std::array{sampling.temperature, sampling.top_p, sampling.min_p, sampling.repetition_penalty});
  return hasher.add("counts", std::array{sampling.top_k, images.max_image_tokens.value_or(0)}).finish();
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

Prompt infill_prompt(const ChatModel& model, std::string_view prefix, const Infill& infill, EngineRequest& request) {
  const std::optional<InfillFormat>& format = model.prompt_builder.infill();
  if (!format) {
    fail_field(
        infill.field,
        "needs a model that can fill in the middle, but this one has no tokens for that, such as <|fim_prefix|>");
  }
  const EngineInfo& info = model.engine.info();
  const auto is_new_stop = [&](TokenId token) {
    return token < info.vocabulary_size && std::ranges::count(request.stop_tokens, token) == 0;
  };
  for (const TokenId marker : format->markers()) {
    if (!request.ignore_eos && is_new_stop(marker)) request.stop_tokens.push_back(marker);
  }
  return within_context(info, require_within_context,
                        [&](std::size_t most_tokens) { return Prompt{format->encode(prefix, infill, most_tokens)}; });
}

}  // namespace

ChatModel::ChatModel(const std::filesystem::path& path, const EngineOptions& options, ChatFormat format,
                     const SamplingFlags& sampling, const media::ImageOptions& image_options, const Sharing& sharing)
    : engine(path, options, {}, sharing),
      prompt_builder(engine.tokenizer(), std::move(format), engine.info().vision),
      images(engine.info().vision, image_options),
      default_sampling(choose_sampling(sampling, engine.info().generation)),
      settings_digest_(digest_of_defaults(prompt_builder, default_sampling, image_options)) {}

std::optional<Digest> ChatModel::fingerprint(const std::string& adapter) {
  const std::optional<Digest> computing = engine.fingerprint();
  if (!computing) return std::nullopt;
  TaggedHasher hasher;
  if (const int place = engine.info().find_adapter(adapter); place != kNoAdapter)
    hasher.add("adapter", engine.info().adapters[place].digest);
  return hasher.add("engine", *computing).add("chat", settings_digest_).finish();
}

Prompt ChatModel::build_prompt(const Conversation& conversation, std::span<const media::ImageFile> files,
                               GenerationOptions& options, LengthCheck check_length) const {
  require_task(Task::generate, engine.info());
  ChatPrompt chat = within_context(engine.info(), check_length, [&](std::size_t most_tokens) {
    return prompt_builder.prepare(conversation, media::shapes_of(files), most_tokens);
  });
  options.reply = std::move(chat.reply);
  options.text.continues_text = conversation.continue_final_message;
  options.request.constraint = std::move(chat.constraint);
  if (!options.request.ignore_eos) std::ranges::copy(chat.end_tokens, std::back_inserter(options.request.stop_tokens));
  return {
      .tokens = std::move(chat.tokens), .chat = std::move(chat.offsets), .image_starts = std::move(chat.image_starts)};
}

Prompt ChatModel::build_prompt(RawPrompt raw, GenerationOptions& options) const {
  require_task(Task::generate, engine.info());
  options.text.continues_text = true;
  if (raw.format && !options.request.constraint)
    options.request.constraint = prompt_builder.constrain(*raw.format, options.reply);
  if (raw.infill) return infill_prompt(*this, raw.text.value_or(""), *raw.infill, options.request);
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
