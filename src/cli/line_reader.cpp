#include "cli/line_reader.h"

#include <clocale>
#include <cstdio>
#include <iostream>
#include <utility>

#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include "base/files.h"

namespace quire::cli {

namespace {

/// Inserts all up to the mark with which a terminal ends a paste, so that no line break in it sends the message.
unsigned char insert_paste(EditLine* editor, int /*key*/) {
  constexpr std::wstring_view kPasteEnd = L"\033[201~";
  std::wstring text;
  wchar_t open_break = 0;  // A CR and an LF are one break. The terminal may have swapped them.
  for (wchar_t letter = 0; !text.ends_with(kPasteEnd) && el_wgetc(editor, &letter) == 1;) {
    const bool is_break = letter == L'\r' || letter == L'\n';
    const bool is_second_half = is_break && open_break != 0 && open_break != letter;
    if (!is_second_half) text += is_break ? L'\n' : letter;
    open_break = is_break && !is_second_half ? letter : 0;
  }
  if (text.ends_with(kPasteEnd)) text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

/// In a terminal that does not mark a paste, its lines follow each other faster than anybody types.
bool has_more_input() {
  constexpr int kPasteMilliseconds = 10;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, kPasteMilliseconds) > 0 && (input.revents & POLLHUP) == 0;
}

void mark_pastes(bool on) {
  std::fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
  std::fflush(stdout);
}

}  // namespace

LineReader::LineReader(bool (*is_command)(std::string_view line)) : is_command_(is_command) {
  if (::isatty(STDIN_FILENO) == 0 || ::isatty(STDOUT_FILENO) == 0) return;
  // The editor drops what the locale cannot spell, and a model reads UTF-8.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(::nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");

  editor_ = el_init("quire", stdin, stdout, stderr);
  history_ = history_init();
  HistEvent event{};
  history(history_, &event, H_SETSIZE, 1000);
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_SIGNAL, 1);
  el_set(editor_, EL_PROMPT, +[](EditLine* /*editor*/) { return "> "; });
  el_set(editor_, EL_ADDFN, "insert-paste", "Insert pasted text", insert_paste);
  el_set(editor_, EL_BIND, "\033[200~", "insert-paste", nullptr);
}

LineReader::~LineReader() {
  if (editor_ == nullptr) return;
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineReader::read_typed() {
  int count = 0;
  mark_pastes(true);
  const char* typed = el_gets(editor_, &count);
  const bool was_interrupted = count < 0 && errno == EINTR;
  mark_pastes(false);
  if (typed == nullptr) {
    std::fputs("\n", stdout);
    return was_interrupted ? std::optional("") : std::nullopt;
  }
  std::string line = typed;
  while (line.ends_with('\n') || line.ends_with('\r')) line.pop_back();
  if (HistEvent event{}; !line.empty()) history(history_, &event, H_ENTER, line.c_str());
  return line;
}

std::optional<std::string> LineReader::read() {
  if (editor_ == nullptr) {
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (std::exchange(is_first_, false)) line = without_bom(line, "standard input");
    while (line.ends_with('\r')) line.pop_back();
    return line;
  }
  if (next_command_) return std::exchange(next_command_, std::nullopt);
  std::optional<std::string> text = read_typed();
  while (text && !is_command_(*text) && !text->ends_with('\\') && has_more_input()) {
    std::optional<std::string> line = read_typed();
    if (!line || is_command_(*line)) {
      next_command_ = std::move(line);
      break;
    }
    text->append(1, '\n').append(*line);
  }
  return text;
}

}  // namespace quire::cli
