#include "cli/line_reader.h"

#include <clocale>
#include <cstdio>
#include <iostream>
#include <utility>

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include "base/files.h"

namespace quire::cli {

LineReader::LineReader() {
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
}

LineReader::~LineReader() {
  if (editor_ == nullptr) return;
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineReader::read() {
  std::string line;
  if (editor_ == nullptr) {
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (std::exchange(is_first_, false)) line = without_bom(line, "standard input");
  } else {
    int count = 0;
    const char* typed = el_gets(editor_, &count);
    if (typed == nullptr) {
      const bool was_interrupted = count < 0 && errno == EINTR;
      std::fputs("\n", stdout);
      return was_interrupted ? std::optional("") : std::nullopt;
    }
    line = typed;
  }
  while (line.ends_with('\n') || line.ends_with('\r')) line.pop_back();
  if (HistEvent event{}; editor_ != nullptr && !line.empty()) history(history_, &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace quire::cli
