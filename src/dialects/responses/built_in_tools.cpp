#include "dialects/responses/built_in_tools.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace quire::responses {
namespace {

std::string read_patch_output(const Field& item) {
  const std::string output = item["output"].optional_string().value_or("");
  if (item["status"].equals(R"("failed")")) return "Error: " + (output.empty() ? "the patch was not applied" : output);
  return output.empty() ? "Done." : output;
}

std::string read_shell_output(const Field& item) {
  std::vector<std::string> results;
  for (const Field& command : item["output"].required().items()) {
    const std::optional<int> code = command["outcome"]["exit_code"].integer();
    std::string& text = results.emplace_back(code ? fmt::format("Exit code: {}", *code) : "Timed out.");
    for (const char* stream : {"stdout", "stderr"}) {
      const std::string written = command[stream].optional_string().value_or("");
      if (!written.empty()) text += fmt::format("\n{}:\n{}", stream, written);
    }
  }
  return fmt::to_string(fmt::join(results, "\n\n"));
}

std::string read_plain_output(const Field& item) {
  return item["output"].string();
}

constexpr auto kBuiltInTools = std::to_array<BuiltInTool>({
    {"apply_patch", "apc_", "operation", R"({"type":"update_file","path":"","diff":""})",
     "Creates, updates or deletes one file. For create_file, each line of the diff is + and a line of the new file. "
     "For "
     "update_file, the diff has hunks: a line @@, and then lines that start with a space (context), - (removed) or + "
     "(added). For delete_file, the diff is empty.",
     R"({"type":"object","properties":{"type":{"type":"string","enum":["create_file","update_file","delete_file"]},)"
     R"("path":{"type":"string"},"diff":{"type":"string"}},"required":["type","path","diff"],"additionalProperties":false})",
     read_patch_output},
    {"shell", "sh_", "action", R"({"commands":[]})",
     "Runs shell commands in order, and gives the output and exit code of each.",
     R"({"type":"object","properties":{"commands":{"type":"array","items":{"type":"string"},"minItems":1},)"
     R"("timeout_ms":{"type":"integer"}},"required":["commands"],"additionalProperties":false})",
     read_shell_output},
    {"local_shell", "lsh_", "action", R"({"type":"exec","command":[],"env":{}})",
     "Runs a program, and gives its output. The command is a list of the program and its arguments.",
     R"({"type":"object","properties":{"type":{"type":"string","enum":["exec"]},)"
     R"("command":{"type":"array","items":{"type":"string"},"minItems":1},)"
     R"("env":{"type":"object","additionalProperties":{"type":"string"}},"working_directory":{"type":"string"}},)"
     R"("required":["type","command","env"],"additionalProperties":false})",
     read_plain_output},
});

const BuiltInTool* built_in_before(std::string_view ending, std::string_view item_type) {
  return item_type.ends_with(ending) ? BuiltInTool::of_type(item_type.substr(0, item_type.size() - ending.size()))
                                     : nullptr;
}

}  // namespace

const BuiltInTool* BuiltInTool::of_type(std::string_view type) {
  const auto* found = std::ranges::find(kBuiltInTools, type, &BuiltInTool::type);
  return found == kBuiltInTools.end() ? nullptr : found;
}

const BuiltInTool* BuiltInTool::of_call(std::string_view item_type) {
  return built_in_before("_call", item_type);
}

const BuiltInTool* BuiltInTool::of_output(std::string_view item_type) {
  return built_in_before("_call_output", item_type);
}

}  // namespace quire::responses
