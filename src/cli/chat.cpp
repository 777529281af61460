#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/console_session.h"
#include "cli/line_reader.h"
#include "cli/signals.h"

namespace quire::cli {
namespace {

constexpr std::string_view kChatHelp = R"(Ctrl-C stops a reply, and Ctrl-D ends the chat. A line that ends in \ goes on.
  /image FILE  adds an image to the next message
  /retry       answers the last message again
  /clear       starts a new chat
  /exit
)";

void print_summary(const ConsoleSession::Reply& reply) {
  const Usage& usage = reply.usage;
  const double seconds = to_seconds(reply.in_all - reply.until_first_token);
  const std::string speed =
      usage.generated_tokens < 2 ? "" : fmt::format(" at {:.1f} a second", (usage.generated_tokens - 1) / seconds);
  fmt::print(stderr, "[{}{} tokens{}; {} of {} reused]\n\n",
             reply.finish == FinishReason::cancelled ? "stopped after " : "", usage.generated_tokens, speed,
             usage.cached_tokens, usage.prompt_tokens);
}

constexpr std::string_view kImage = "/image ";

bool is_command(std::string_view line) {
  return line.starts_with(kImage) ||
         std::ranges::count(std::array{"/help", "/clear", "/retry", "/exit", "/quit"}, line) > 0;
}

/// A fault ends only this turn.
void take_turn(ConsoleSession& session, const std::string& line) {
  try {
    utf8::require_valid("the line", line);
    if (line == "/help") return fmt::print(stderr, "{}", kChatHelp);
    if (line == "/clear") return session.clear();
    if (line.starts_with(kImage)) return session.add_image(line.substr(kImage.size()));
    print_summary(line == "/retry" ? session.retry() : session.send(line));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unavailable) throw;
    fmt::print(stderr, "{}\n", utf8::escape_controls(error.what()));
  }
}

/// Keeps the log from breaking into a line that is being typed, and Ctrl-C from ending the chat. Both are back before
/// the model closes, which may take a while.
class TerminalMode {
 public:
  TerminalMode() {
    log::set_level(log::Level::warning);
    note_signal(SIGINT);
  }

  TerminalMode(const TerminalMode&) = delete;
  TerminalMode& operator=(const TerminalMode&) = delete;

  ~TerminalMode() {
    std::signal(SIGINT, SIG_DFL);
    log::set_level(log::Level::info);
  }
};

}  // namespace

void chat(const SessionSettings& settings) {
  utf8::require_valid("--system", settings.system.value_or(""));
  ConsoleSession session(settings, TemplateUse::required);
  describe(settings, session.info());
  LineReader reader(is_command);
  std::optional<TerminalMode> mode;
  if (reader.is_terminal()) {
    mode.emplace();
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
    if (message.find_first_not_of(" \t\n") != std::string::npos) take_turn(session, message);
    message.clear();
  }
}

}  // namespace quire::cli
