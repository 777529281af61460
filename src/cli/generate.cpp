#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/console_session.h"

namespace quire::cli {

namespace {

constexpr std::size_t kMaxPipedBytes = std::size_t{128} << 20;

/// A terminal, a socket or /dev/null is not read.
std::string read_piped_input() {
  struct stat input{};
  if (::fstat(STDIN_FILENO, &input) != 0 || (!S_ISFIFO(input.st_mode) && !S_ISREG(input.st_mode))) return "";
  return read_text_file("/dev/stdin", kMaxPipedBytes);
}

std::string whole_prompt(const GenerateSettings& settings) {
  std::string piped = read_piped_input();
  if (!settings.prompt && piped.empty())
    fail(ErrorKind::bad_setting, "generate needs --prompt TEXT or --input FILE, or a prompt on standard input");
  utf8::require_valid("--prompt", settings.prompt.value_or(""));
  utf8::require_valid("standard input", piped);
  if (settings.raw) return settings.prompt.value_or("") + piped;
  piped.erase(piped.find_last_not_of('\n') + 1);
  const std::string own = settings.prompt.value_or("");
  return own + (own.empty() || piped.empty() ? "" : "\n\n") + piped;
}

}  // namespace

void generate(const GenerateSettings& settings) {
  if (settings.input) return generate_batch(settings);
  const std::string prompt = whole_prompt(settings);
  utf8::require_valid("--system", settings.system.value_or(""));
  for (const std::string& image : settings.images) map_file(image);  // A wrong name should not wait for the model.

  ConsoleSession session(settings, settings.raw ? TemplateUse::none : TemplateUse::required);
  warn_of_placement(settings, session.info());
  for (const std::string& image : settings.images) session.add_image(image);
  const ConsoleSession::Reply reply = settings.raw ? session.complete(prompt) : session.send(prompt);
  log::info("read {} tokens and wrote {} in {:.2f} s", reply.usage.prompt_tokens, reply.usage.generated_tokens,
            to_seconds(reply.in_all));
}

}  // namespace quire::cli
