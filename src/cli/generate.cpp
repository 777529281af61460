#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/files.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/load.h"
#include "cli/talk.h"
#include "server/batch.h"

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

/// Standard output, or a file. That is tried at once, and emptied only by `begin`, when the model has loaded.
class RowWriter {
 public:
  explicit RowWriter(const std::optional<std::filesystem::path>& path) : path_(path) {
    if (path) open("ae");
  }

  void begin() {
    if (path_) open("we");
  }

  void write(std::string_view row) const {
    std::FILE* stream = file_ ? file_.get() : stdout;
    if (std::fwrite(row.data(), 1, row.size(), stream) != row.size() || std::fputc('\n', stream) == EOF ||
        std::fflush(stream) != 0) {
      give_up();
    }
  }

 private:
  void open(const char* mode) {
    file_.reset(std::fopen(path_->c_str(), mode));
    if (!file_) give_up();
  }

  [[noreturn]] void give_up() const {
    fail(ErrorKind::io, "cannot write to {}: {}", path_ ? path_->string() : "standard output",
         std::generic_category().message(errno));
  }

  std::optional<std::filesystem::path> path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

void generate_batch(const GenerateSettings& settings, const std::filesystem::path& input) {
  const std::string lines = read_text_file(input == "-" ? "/dev/stdin" : input, kMaxBatchBytes);
  if (std::error_code ignored; settings.output && std::filesystem::equivalent(input, *settings.output, ignored)) {
    fail(ErrorKind::bad_setting, "--output {} is the input; name another file", settings.output->string());
  }
  RowWriter output(settings.output);
  const std::filesystem::path path = fetch(settings.model);
  ChatFormat format = ChatFormat::load(path, settings.chat);
  Engine engine(path, settings.model.engine);
  const Prompter prompter(engine.tokenizer(), std::move(format), engine.info().vision);

  output.begin();
  Duration shown = system_clock().elapsed();
  BatchProgress last;
  const auto report = [&] {
    log::info("{} of {} requests are done, and {} of those failed", last.done, last.total, last.failed);
  };
  run_batch(engine, prompter,
            {.model_name = settings.model.name, .sampling = settings.sampling, .pictures = settings.pictures}, lines,
            [&](std::string_view row, const BatchProgress& progress) {
              output.write(row);
              last = progress;
              if (last.done == last.total || system_clock().elapsed() - shown < std::chrono::seconds(1)) return;
              shown = system_clock().elapsed();
              report();
            });
  report();
}

}  // namespace

void generate(const GenerateSettings& settings) {
  if (settings.input) return generate_batch(settings, *settings.input);
  if (!settings.prompt) fail(ErrorKind::bad_setting, "generate needs --prompt TEXT or --input FILE");
  generate_one(settings, *settings.prompt);
}

}  // namespace quire::cli
