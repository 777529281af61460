#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace quire::cli {

/// Lines from standard input: with editing and a history on a terminal, and as they are from anything else.
class LineReader {
 public:
  LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  bool is_terminal() const { return editor_ != nullptr; }

  /// Without its end. Nothing at the end of the input, and empty if a signal cut the line short. Throws
  /// Error(bad_file).
  std::optional<std::string> read();

 private:
  editline* editor_ = nullptr;
  struct history* history_ = nullptr;
  bool is_first_ = true;
};

}  // namespace quire::cli
