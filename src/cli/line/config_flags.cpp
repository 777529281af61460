#include "cli/line/config_flags.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/files.h"
#include "cli/config_file.h"
#include "cli/line/flags.h"

namespace quire::cli {
namespace {

std::optional<std::string> config_path(const std::vector<std::string>& arguments) {
  constexpr std::string_view kJoined = "--config=";
  std::optional<std::string> path;
  for (std::size_t at = 1; at < arguments.size(); ++at) {
    const bool is_joined = arguments[at].starts_with(kJoined);
    if (!is_joined && arguments[at - 1] != "--config") continue;
    if (path) fail(ErrorKind::bad_setting, "--config is given twice, but only one file is read");
    path = arguments[at].substr(is_joined ? kJoined.size() : 0);
  }
  return path ? std::optional(with_home_folder(*path)) : std::nullopt;
}

void add_config_entry(CLI::App& command, const ConfigEntry& entry, const std::string& path,
                      std::vector<std::string>& flags) {
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::bad_setting, "{}, line {}: '{}' {}", path, entry.line, entry.name, reason);
  };
  const bool is_model = entry.name == "model";
  CLI::Option* flag = command.get_option_no_throw(is_model ? "MODEL" : "--" + entry.name);
  if (flag == nullptr || entry.name == "config" || flag == command.get_help_ptr())
    refuse(fmt::format("is no setting; see 'quire {} --help'", command.get_name()));
  const std::string type = flag->get_type_name();
  // A list may be empty, unless that would leave the server open.
  if (entry.kind == ConfigEntry::Kind::nothing || (entry.values.empty() && type == "KEY")) {
    refuse("has no value; give it one, or leave it out");
  }
  if (entry.kind == ConfigEntry::Kind::table && type != "JSON") refuse("cannot hold further settings");
  // A line that is added after a TOML section, or indented too far, would silently become a part of the table.
  for (const std::string& member : entry.members) {
    if (command.get_option_no_throw("--" + member) == nullptr) continue;
    refuse(fmt::format("holds the setting '{}'; move that out, or write the table as a string of JSON", member));
  }
  const bool takes_models =
      is_model && !entry.values.empty() && command.get_option_no_throw("--further-model") != nullptr;
  if (flag->get_expected_max() <= 1 && !takes_models && entry.values.size() != 1) refuse("takes one value");
  for (const std::string& value : entry.values) {
    if (value.empty()) refuse("has an empty value");
    if (value.find("${") != std::string::npos && type != "TEXT" && type != "JSON") {
      refuse("holds a variable, and a config file's variables are not expanded");
    }
  }

  if (is_model) {
    flag->required(false)->default_val(entry.values.front());
    for (const std::string& model : std::span(entry.values).subspan(1)) flags.push_back("--further-model=" + model);
  } else if (flag->get_expected_min() > 0) {
    for (const std::string& value : entry.values) flags.push_back(fmt::format("--{}={}", entry.name, value));
  } else if (const std::string word = CLI::detail::to_lower(entry.values.front());
             word == "true" || word == "yes" || word == "on") {
    flags.push_back("--" + entry.name);
  } else if (word != "false" && word != "no" && word != "off") {
    refuse("must be true or false");
  }
}

}  // namespace

std::vector<std::string> with_config_flags(CLI::App& app, std::vector<std::string> arguments) {
  const std::optional<std::string> path = config_path(arguments);
  if (!path) return arguments;
  const auto commands =
      app.get_subcommands([&](CLI::App* command) { return command->get_name() == arguments.front(); });
  if (commands.empty()) return arguments;

  std::vector<std::string> flags;
  for (const ConfigEntry& entry : parse_config(read_text_file(*path, kMaxConfigBytes), *path)) {
    add_config_entry(*commands.front(), entry, *path, flags);
  }
  // It ends any list among those, which would otherwise take in a MODEL that follows.
  flags.push_back("--config=" + *path);
  arguments.insert(arguments.begin() + 1, flags.begin(), flags.end());
  return arguments;
}

}  // namespace quire::cli
