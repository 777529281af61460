#pragma once

#include <optional>
#include <string>
#include <string_view>

struct editline;
struct history;

namespace quire::cli {

/// Lines from standard input: with editing and a history on a terminal, and as they are from anything else.
class LineReader {
 public:
  /// A command is never joined to the lines around it.
  explicit LineReader(bool (*is_command)(std::string_view line));
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  bool is_terminal() const { return editor_ != nullptr; }

  /// Without its end. Lines that were pasted together are one. Nothing at the end of the input, and empty if a signal
  /// cut the line short. Throws Error(bad_file).
  std::optional<std::string> read();

 private:
  std::optional<std::string> read_typed();

  bool (*is_command_)(std::string_view line);
  editline* editor_ = nullptr;
  std::optional<std::string> next_command_;  ///< It came right behind a message.
  struct history* history_ = nullptr;
  bool is_first_ = true;
};

}  // namespace quire::cli
