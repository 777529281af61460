#include "dialects/anthropic/built_in_tools.h"

#include <string_view>

#include <fmt/core.h>

namespace quire::anthropic {
namespace {

constexpr std::string_view kBashDescription =
    "Runs a command in a bash shell, which keeps its state between calls, and gives its output. Set restart to true, "
    "with no command, to start a new shell.";
constexpr std::string_view kBashSchema =
    R"({"type":"object","properties":{"command":{"type":"string"},"restart":{"type":"boolean"}}})";

constexpr std::string_view kEditorDescription =
    "Views, creates and edits files. view shows a file, or only the lines in view_range, or lists a folder. create "
    "writes file_text to a file. str_replace replaces old_str, which must occur exactly once, by new_str. insert puts "
    "its text after the line insert_line, where 0 is the start of the file.";

/// The first versions can undo, and until this one the text to insert is `new_str`.
constexpr std::string_view kFirstEditorWithoutUndo = "text_editor_20250429";
constexpr std::string_view kFirstEditorWithInsertText = "text_editor_20250728";

std::string editor_schema(std::string_view type) {
  return fmt::format(
      R"({{"type":"object","properties":{{"command":{{"type":"string","enum":["view","create","str_replace","insert"{}]}},)"
      R"("path":{{"type":"string"}},"view_range":{{"type":"array","items":{{"type":"integer"}}}},)"
      R"("file_text":{{"type":"string"}},"old_str":{{"type":"string"}},"insert_line":{{"type":"integer"}},)"
      R"("new_str":{{"type":"string"}}{}}},"required":["command","path"]}})",
      type < kFirstEditorWithoutUndo ? R"(,"undo_edit")" : "",
      type < kFirstEditorWithInsertText ? "" : R"(,"insert_text":{"type":"string"})");
}

}  // namespace

Function built_in_function(const Field& tool) {
  const std::string type = tool["type"].string();
  const bool is_bash = type.starts_with("bash_20");
  if (!is_bash && !type.starts_with("text_editor_20")) {
    tool["type"].reject_unsupported("bash, text_editor, or a tool with its own input_schema");
  }
  return {read_name(tool["name"]), std::string(is_bash ? kBashDescription : kEditorDescription),
          Field::parse(is_bash ? std::string(kBashSchema) : editor_schema(type)).json(), true};
}

}  // namespace quire::anthropic
