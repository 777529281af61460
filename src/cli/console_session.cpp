#include "cli/console_session.h"

#include <cstdio>
#include <utility>

#include <unistd.h>

#include "base/bell.h"
#include "base/files.h"
#include "base/random.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/load.h"
#include "engine/validate.h"

namespace quire::cli {
namespace {

ChatFormat required_format(const std::filesystem::path& path, const TemplateOptions& options) {
  ChatFormat format = ChatFormat::load(path, options);
  if (!format.chat_template) {
    fail(ErrorKind::bad_setting,
         "the model has no chat template; give one with --chat-template FILE, or use generate --raw");
  }
  return format;
}

/// On a terminal, a model's text cannot steer it, and thoughts are faint. Elsewhere they go to standard error.
void show(const ReplyEvent& event) {
  const bool is_thought = event.kind == ReplyEvent::Kind::reasoning;
  if (::isatty(STDOUT_FILENO) == 0) return fmt::print(is_thought ? stderr : stdout, "{}", event.text);
  const std::string text = utf8::escape_controls(event.text, "\n\t");
  is_thought ? fmt::print("\033[2m{}\033[0m", text) : fmt::print("{}", text);
}

}  // namespace

Talker::Talker(const TalkSettings& settings, bool chats) : Talker(settings, fetch(settings.model), chats) {}

Talker::Talker(const TalkSettings& settings, const std::filesystem::path& path, bool chats)
    : settings_(settings),
      format_(chats ? required_format(path, settings.chat) : ChatFormat()),
      engine_(path, settings.model.engine),
      prompter_(engine_.tokenizer(), format_, engine_.info().vision),
      pictures_(engine_.info().vision, settings.pictures) {}

media::PictureFile Talker::open_picture(const std::string& path) const {
  pictures_.admit(std::array{PicturePart{.field = path}});
  const Mapping file = map_file(path);
  if (const std::size_t limit = settings_.pictures.sources.max_bytes; file.size() > limit) {
    fail(ErrorKind::bad_file, "{} is larger than the limit of {}", path, format_size(limit));
  }
  return pictures_.measure({file.as<const char>(), file.size()}, settings_.detail, path);
}

GenerationOptions Talker::options() const {
  GenerationOptions chosen;
  chosen.request.sampling = default_sampling(settings_.sampling, engine_.info().generation);
  chosen.request.sampling.seed = settings_.seed != -1 ? static_cast<std::uint64_t>(settings_.seed) : random_bits();
  chosen.request.max_tokens = settings_.max_tokens;
  return chosen;
}

Talker::Answer Talker::reply(const Conversation& conversation, const std::vector<media::PictureFile>& pictures,
                             const std::function<bool()>& is_stopped) {
  pictures_.admit(conversation.pictures);
  GenerationOptions chosen = options();
  Prompt prompt = prompter_.prepare(conversation, media::shapes_of(pictures)).open(chosen);
  require_within_context(prompt.tokens.size(), engine_.info());
  prompt.pictures = pictures_.prepare(pictures, {});
  return print(std::move(prompt), std::move(chosen), is_stopped);
}

Talker::Answer Talker::go_on(const std::string& text) {
  GenerationOptions chosen = options();
  chosen.text.continues_text = true;
  return print({prompter_.encode(text, true)}, std::move(chosen), {});
}

Talker::Answer Talker::print(Prompt prompt, GenerationOptions chosen, const std::function<bool()>& is_stopped) {
  Answer answer;
  Bell bell;
  const Duration start = system_clock().elapsed();
  Generation generation(engine_, {std::move(prompt)}, std::move(chosen), [&bell] { bell.ring(); });
  std::string thoughts;
  while (!generation.done()) {
    bell.wait_for(std::chrono::milliseconds(50));
    if (is_stopped && is_stopped()) generation.cancel();
    for (const Delta& delta : generation.poll()) {
      if (answer.until_first_token == Duration()) answer.until_first_token = system_clock().elapsed() - start;
      for (const ReplyEvent& event : delta.events) {
        const bool is_thought = event.kind == ReplyEvent::Kind::reasoning;
        if (!is_thought && answer.message.content.empty() && !thoughts.empty())
          show({ReplyEvent::Kind::reasoning, "\n\n"});
        (is_thought ? thoughts : answer.message.content) += event.text;
        show(event);
      }
      answer.finish = delta.finish.value_or(answer.finish);
    }
    std::fflush(stdout);
  }
  fmt::print("\n");
  std::fflush(stdout);
  require_success(answer.finish);
  if (!thoughts.empty()) answer.message.reasoning = std::move(thoughts);
  answer.usage = generation.usage();
  answer.in_all = system_clock().elapsed() - start;
  return answer;
}

}  // namespace quire::cli
