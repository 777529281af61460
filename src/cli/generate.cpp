#include "base/files.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/console_session.h"

namespace quire::cli {

void generate(const GenerateSettings& settings) {
  if (settings.input) return generate_batch(settings);
  if (!settings.prompt) fail(ErrorKind::bad_setting, "generate needs --prompt TEXT or --input FILE");
  utf8::require_valid("--prompt", *settings.prompt);
  utf8::require_valid("--system", settings.system.value_or(""));
  for (const std::string& image : settings.images) map_file(image);  // A wrong name should not wait for the model.

  ConsoleSession session(settings, settings.raw ? TemplateUse::none : TemplateUse::required);
  warn_of_placement(settings, session.info());
  for (const std::string& image : settings.images) session.add_image(image);
  const ConsoleSession::Reply reply =
      settings.raw ? session.complete(*settings.prompt) : session.send(*settings.prompt);
  log::info("read {} tokens and wrote {} in {:.2f} s", reply.usage.prompt_tokens, reply.usage.generated_tokens,
            to_seconds(reply.in_all));
}

}  // namespace quire::cli
