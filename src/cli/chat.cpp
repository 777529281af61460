#include "base/utf8.h"
#include "cli/console_session.h"
#include "cli/line_reader.h"
#include "cli/load.h"
#include "cli/signals.h"

namespace quire::cli {
namespace {

constexpr std::string_view kChatHelp = R"(Ctrl-C stops a reply, and Ctrl-D ends the chat. A line that ends in \ goes on.
  /image FILE  adds a picture to the next message
  /retry       answers the last message again
  /clear       starts a new chat
  /exit
)";

class TerminalChat {
 public:
  explicit TerminalChat(const TalkSettings& settings) : settings_(settings), talker_(settings, true) {
    describe(settings.model, talker_.engine().info());
    clear();
  }

  /// A fault ends only this turn.
  void take(const std::string& line) {
    try {
      utf8::require_valid("the line", line);
      obey(line);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unavailable) throw;
      fmt::print(stderr, "{}{}\n", utf8::escape_controls(error.what()),
                 error.kind() == ErrorKind::context_length ? " /clear starts a new chat." : "");
    }
  }

 private:
  void obey(const std::string& line) {
    constexpr std::string_view kImage = "/image ";
    if (line == "/help") return fmt::print(stderr, "{}", kChatHelp);
    if (line == "/clear") return clear();
    if (line == "/retry") return retry();
    if (line.starts_with(kImage)) return add_picture(line.substr(kImage.size()));
    conversation_.messages.push_back({Role::user, line});
    answer();
  }

  void clear() {
    conversation_ = {};
    pictures_.clear();
    if (settings_.system) conversation_.messages.push_back({Role::system, *settings_.system});
  }

  void add_picture(const std::string& path) {
    pictures_.push_back(talker_.open_picture(path));
    conversation_.pictures.push_back({.message = conversation_.messages.size(), .field = path});
  }

  void retry() {
    if (conversation_.messages.empty() || conversation_.messages.back().role != Role::assistant) {
      fail(ErrorKind::bad_request, "there is no reply to give again");
    }
    conversation_.messages.pop_back();
    drop_pictures_from(conversation_.messages.size());
    answer();
  }

  void drop_pictures_from(std::size_t message) {
    std::erase_if(conversation_.pictures, [&](const PicturePart& part) { return part.message >= message; });
    pictures_.resize(conversation_.pictures.size());
  }

  /// A message that cannot be answered is taken back.
  void answer() {
    interrupted() = false;
    try {
      const auto [message, usage, finish, first, all] =
          talker_.reply(conversation_, pictures_, [] { return interrupted().load(); });
      conversation_.messages.push_back(message);
      const std::string speed =
          usage.generated_tokens < 2
              ? ""
              : fmt::format(" at {:.1f} a second", (usage.generated_tokens - 1) / to_seconds(all - first));
      fmt::print(stderr, "[{}{} tokens{}; {} of {} reused]\n\n",
                 finish == FinishReason::cancelled ? "stopped after " : "", usage.generated_tokens, speed,
                 usage.cached_tokens, usage.prompt_tokens);
    } catch (const Error&) {
      conversation_.messages.pop_back();
      drop_pictures_from(conversation_.messages.size());
      throw;
    }
  }

  const TalkSettings& settings_;
  Talker talker_;
  Conversation conversation_;
  std::vector<media::PictureFile> pictures_;  ///< Those of the conversation.
};

}  // namespace

void chat(const TalkSettings& settings) {
  utf8::require_valid("--system", settings.system.value_or(""));
  TerminalChat session(settings);
  LineReader reader;
  if (reader.is_terminal()) {
    note_signal(SIGINT);
    fmt::print(stderr, "\n{}\n", kChatHelp);
  }
  std::string message;
  while (const std::optional<std::string> line = reader.read()) {
    if (interrupted().exchange(false) && line->empty()) message.clear();
    message += *line;
    if (line->ends_with('\\')) {
      message.back() = '\n';
      continue;
    }
    if (message == "/exit" || message == "/quit") return;
    if (message.find_first_not_of(" \t\n") != std::string::npos) session.take(message);
    message.clear();
  }
}

}  // namespace quire::cli
