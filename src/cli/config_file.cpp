#include "cli/config_file.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json.h"

namespace quire::cli {
namespace {

class ConfigReader {
 public:
  ConfigReader(std::string_view text, std::string_view source) : rest_(text), source_(source) {}

  std::vector<ConfigEntry> read() && {
    for (skip_lines(); !rest_.empty(); skip_lines()) {
      if (rest_.starts_with("- ") && is_open_list_) {
        rest_.remove_prefix(1);
        entries_.back().values.push_back(read_value("\n"));
      } else if (!take("---")) {
        read_entry();
      }
      skip_blanks();
      if (!rest_.empty() && rest_.front() != '\n')
        refuse("there is more after the value; put a value with spaces in quotes");
    }
    return std::move(entries_);
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorKind::bad_setting, "{}, line {}: {}", source_, line_, reason);
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take_first(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// And any comment after them.
  void skip_blanks() {
    take_first(rest_.find_first_not_of(" \t\r"));
    if (rest_.starts_with('#')) take_first(rest_.find('\n'));
  }

  void skip_lines() {
    for (skip_blanks(); take("\n"); skip_blanks()) ++line_;
  }

  void read_entry() {
    ConfigEntry entry{
        std::string(take_first(rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_"))), {}, line_};
    std::ranges::replace(entry.name, '_', '-');
    entry.name.erase(0, entry.name.find_first_not_of('-'));
    skip_blanks();
    if (entry.name.empty() || (!take("=") && !take(":")))
      refuse("write a flag's name, then = and its value, with no sections");
    skip_blanks();
    is_open_list_ = rest_.empty() || rest_.front() == '\n';
    if (take("[")) {
      for (skip_lines(); !take("]"); skip_lines()) {
        entry.values.push_back(read_value(",]\n"));
        skip_lines();
        if (!take(",") && !rest_.starts_with(']')) refuse("a list needs commas between its values, and a ] at its end");
      }
    } else if (!is_open_list_) {
      entry.values.push_back(read_value("\n"));
    }
    entries_.push_back(std::move(entry));
  }

  /// A bare value goes on to one of `ends`, or to a comment.
  std::string read_value(std::string_view ends) {
    skip_blanks();
    if (rest_.starts_with('"') || rest_.starts_with('\'')) return read_quoted();
    std::string_view bare = rest_.substr(0, rest_.find_first_of(ends));
    bare = bare.substr(0, std::min(bare.find(" #"), bare.find("\t#")));
    return std::string(take_first(bare.find_last_not_of(" \t\r") + 1));
  }

  /// Double quotes have JSON's escapes, and single ones none.
  std::string read_quoted() {
    const char quote = rest_.front();
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != quote && rest_[end] != '\n')
      end += quote == '"' && rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size() || rest_[end] != quote) refuse("a quote is not closed");
    const std::string_view quoted = take_first(end + 1);
    if (quote == '\'') return std::string(quoted.substr(1, end - 1));
    const Json text = Json::parse(quoted, nullptr, /*allow_exceptions=*/false);
    if (!text.is_string()) refuse("a backslash starts no escape, or the text is not UTF-8; use single quotes");
    return text.get<std::string>();
  }

  std::string_view rest_;
  std::string_view source_;
  int line_ = 1;
  bool is_open_list_ = false;  ///< The last entry's values follow on lines of their own.
  std::vector<ConfigEntry> entries_;
};

}  // namespace

std::vector<ConfigEntry> parse_config(std::string_view text, std::string_view source) {
  return ConfigReader(text, source).read();
}

}  // namespace quire::cli
