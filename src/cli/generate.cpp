#include <system_error>

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "cli/batch/results.h"
#include "cli/batch/runner.h"
#include "cli/console_session.h"
#include "cli/load.h"
#include "cli/signals.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{1} << 30;

void generate_one(const GenerateSettings& settings, const std::string& prompt) {
  utf8::require_valid("--prompt", prompt);
  utf8::require_valid("--system", settings.system.value_or(""));
  for (const std::string& image : settings.images) map_file(image);  // A wrong name should not wait for the model.
  Talker talker(settings, !settings.raw);

  Conversation conversation;
  std::vector<media::PictureFile> pictures;
  if (settings.system) conversation.messages.push_back({Role::system, *settings.system});
  for (const std::string& image : settings.images) {
    conversation.pictures.push_back({.message = conversation.messages.size(), .field = image});
    pictures.push_back(talker.open_picture(image));
  }
  conversation.messages.push_back({Role::user, prompt});
  const Talker::Answer answer = settings.raw ? talker.go_on(prompt) : talker.reply(conversation, pictures);
  log::info("read {} tokens and wrote {} in {:.2f} s", answer.usage.prompt_tokens, answer.usage.generated_tokens,
            to_seconds(answer.in_all));
}

BatchResults::IfNotEmpty if_not_empty(const GenerateSettings& settings) {
  using enum BatchResults::IfNotEmpty;
  return settings.resume ? resume : settings.overwrite ? overwrite : refuse;
}

void generate_batch(const GenerateSettings& settings, const std::filesystem::path& input) {
  const std::string lines = read_text_file(input == "-" ? "/dev/stdin" : input, kMaxBatchBytes);
  if (std::error_code ignored; settings.output && std::filesystem::equivalent(input, *settings.output, ignored)) {
    fail(ErrorKind::bad_setting, "--output {} is the input; name another file", settings.output->string());
  }
  const std::vector<BatchRequest> requests = read_batch(lines);
  BatchResults results(settings.output, if_not_empty(settings), requests);
  return_large_buffers();
  const std::filesystem::path path = fetch(settings.model);
  ChatFormat format = ChatFormat::load(path, settings.chat);
  Engine engine(path, settings.model.engine);
  const Prompter prompter(engine.tokenizer(), std::move(format), engine.info().vision);

  std::size_t done = 0;
  std::size_t failed = 0;
  for (std::size_t index = 0; index < requests.size(); ++index) done += results.has_row(index) ? 1 : 0;
  if (settings.resume) log::info("{} of {} rows are kept from the earlier run", done, requests.size());
  const auto progress = [&] {
    return fmt::format("{} of {} requests are done, and {} of those failed", done, requests.size(), failed);
  };
  std::size_t shown = done;
  Duration shown_at = system_clock().elapsed();
  const BatchHooks hooks{.is_answered = [&](std::size_t index) { return results.has_row(index); },
                         .save =
                             [&](std::size_t index, std::string_view row, bool has_failed) {
                               results.save(index, row);
                               ++done;
                               failed += has_failed ? 1 : 0;
                             },
                         .goes_on =
                             [&] {
                               if (done > shown && system_clock().elapsed() - shown_at >= std::chrono::seconds(1)) {
                                 log::info("{}", progress());
                                 shown = done;
                                 shown_at = system_clock().elapsed();
                               }
                               return !interrupted();
                             }};
  // A second signal ends the process at once.
  for (const int signal : {SIGINT, SIGTERM}) note_signal(signal, SA_RESTART | SA_RESETHAND);
  results.begin();
  run_batch(engine, prompter,
            {.model_name = settings.model.name, .sampling = settings.sampling, .pictures = settings.pictures}, requests,
            hooks);
  results.finish();
  if (done < requests.size()) {
    fail(ErrorKind::unavailable, "stopped when {}{}", progress(),
         settings.output ? "; --resume goes on from there" : "");
  }
  if (failed > 0) fail(ErrorKind::bad_request, "{}; their rows say why", progress());
  log::info("{}", progress());
}

}  // namespace

void generate(const GenerateSettings& settings) {
  if (settings.input) return generate_batch(settings, *settings.input);
  if (!settings.prompt) fail(ErrorKind::bad_setting, "generate needs --prompt TEXT or --input FILE");
  generate_one(settings, *settings.prompt);
}

}  // namespace quire::cli
