#include "chat/models/loading.h"

#include "engine/setup/preflight.h"
#include "engine/setup/stored_model.h"
#include "text/template_files.h"

namespace quire {
namespace {

[[noreturn]] void fail_for_want_of_template() {
  fail(ErrorKind::bad_setting,
       "the model has no chat template; give one with --chat-template FILE, or use generate --raw");
}

void check_own_templates(const Outline& outline, TemplateUse use) {
  if (std::holds_alternative<SafetensorsHeaders>(outline)) return;  // Its folder has been seen.
  const auto* headers = std::get_if<GgufHeaders>(&outline);
  const ModelTemplates templates = headers != nullptr
                                       ? templates_in(headers->model.metadata())
                                       : templates_in(std::get<std::filesystem::path>(outline).parent_path());
  if (templates.empty() && use == TemplateUse::required) fail_for_want_of_template();
}

}  // namespace

std::string full_name(const ModelSettings& model) {
  return model.revision ? at_revision(model.name, *model.revision) : model.name;
}

std::filesystem::path fetch_with_draft(const ModelSettings& model, FetchHooks hooks, const OnProgress& on_progress) {
  hooks.on_progress = on_progress;
  if (uses_draft_model(model.engine)) fetch_model(*model.engine.draft_model, {.on_progress = on_progress});
  return fetch_model(full_name(model), hooks);
}

std::unique_ptr<ChatModel> load_chat_model(const ChatModelSettings& settings, TemplateUse use,
                                           const OnProgress& on_progress) {
  FetchHooks hooks = preflight_hooks(settings.engine, Intent::run);
  if (use != TemplateUse::none && !settings.chat.file && !settings.chat.source) {
    hooks.check_download = [use, check_engine = hooks.check_download](const Outline& outline) {
      check_engine(outline);
      check_own_templates(outline, use);
    };
  }
  const std::filesystem::path path = fetch_with_draft(settings, std::move(hooks), on_progress);
  ChatFormat format = use == TemplateUse::none ? ChatFormat() : ChatFormat::load(path, settings.chat);
  if (use == TemplateUse::required && !format.chat_template) {
    require_generation(StoredModel::from_outline(path, {}).model().task(), settings);
    fail_for_want_of_template();
  }
  return std::make_unique<ChatModel>(path, settings.engine, std::move(format), settings.sampling, settings.images);
}

void require_generation(Task task, const ModelSettings& model) {
  if (task == Task::generate) return;
  fail(ErrorKind::bad_setting,
       "{} {}, and does not generate text; use it with `quire serve` or `quire generate --input`", model.name,
       task == Task::embed ? "embeds" : "reranks");
}

}  // namespace quire
