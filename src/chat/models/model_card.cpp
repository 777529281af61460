#include "chat/models/model_card.h"

namespace quire {
namespace {

ModelCard card_with_prompts(ModelSummary summary, const PromptBuilder& builder) {
  ModelCard card{std::move(summary)};
  if (card.task != Task::generate) return card;
  card.thinks = builder.thinks();
  card.fills_in = builder.infill().has_value();
  if (const auto& chat_template = builder.chat_template()) card.chat_template = chat_template->source();
  return card;
}

}  // namespace

ModelCard ModelCard::of(const ChatModel& model) {
  const EngineInfo& info = model.engine.info();
  return card_with_prompts({.family = info.family,
                            .weight_format = info.weight_format,
                            .task = info.task(),
                            .is_text_encoder = info.is_text_encoder,
                            .sees_images = info.vision.has_value(),
                            .context = info.max_context,
                            .dimensions = info.dimensions(),
                            .weight_bytes = info.weight_bytes},
                           model.prompt_builder);
}

ModelCard ModelCard::read(const std::filesystem::path& path, const TemplateOptions& chat) {
  ModelSummary summary = inspect_model(path);
  if (summary.task != Task::generate) return {std::move(summary)};
  return card_with_prompts(std::move(summary), PromptBuilder(Tokenizer::load(path), ChatFormat::load(path, chat)));
}

}  // namespace quire
