#include "cli/config_file.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>
#include <utility>

#include <toml++/toml.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/strings.h"

namespace quire::cli {
namespace {

using Kind = ConfigEntry::Kind;

constexpr int kMaxConfigDepth = 32;

/// toml++ limits the nesting of values, but recurses once for each part of a dotted key.
constexpr int kMaxDotsInLine = 1024;

struct ConfigFault {
  int line;
  std::string reason;
};

/// The libraries' messages may end by quoting the file, which may hold keys.
std::string without_quotation(std::string_view message) {
  message = message.substr(0, std::min(message.find(", saw"), message.find_first_of("'\"")));
  return std::string(message.substr(0, message.find_last_not_of(" :") + 1));
}

std::string toml_scalar(const toml::node& node) {
  if (node.is_string()) return node.as_string()->get();
  if (!node.is_value()) throw ConfigFault{static_cast<int>(node.source().begin.line), "a list holds only plain values"};
  std::ostringstream text;
  text << toml::toml_formatter(node, toml::format_flags::none);
  return text.str();
}

std::vector<ConfigEntry> read_toml(std::string_view text) {
  std::string_view rest = text;
  for (int line = 1; !rest.empty(); ++line) {
    if (std::ranges::count(take_line(rest), '.') > kMaxDotsInLine) {
      throw ConfigFault{line, fmt::format("a line may have at most {} dots", kMaxDotsInLine)};
    }
  }
  std::vector<ConfigEntry> entries;
  try {
    for (const toml::table root = toml::parse(text); const auto& [name, node] : root) {
      ConfigEntry& entry = entries.emplace_back(
          ConfigEntry{std::string(name.str()), Kind::scalar, {}, static_cast<int>(name.source().begin.line)});
      if (const toml::array* list = node.as_array()) {
        entry.kind = Kind::list;
        for (const toml::node& item : *list) entry.values.push_back(toml_scalar(item));
      } else if (node.is_table()) {
        entry.kind = Kind::table;
        std::ostringstream json;
        json << toml::json_formatter(node);
        entry.values = {json.str()};
        for (const auto& member : *node.as_table()) entry.members.emplace_back(member.first.str());
      } else {
        entry.values = {toml_scalar(node)};
      }
    }
  } catch (const toml::parse_error& error) {
    throw ConfigFault{static_cast<int>(error.source().begin.line),
                      fmt::format("this is not valid TOML ({}); text and sizes go in quotes",
                                  without_quotation(error.description()))};
  }
  return entries;
}

/// Refuses what `YAML::Load` would pass over or could blow up: a second document, aliases and deep nesting.
class YamlGuard final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(has_started_, true)) refuse(mark, "a second document starts here; check the indentation");
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { refuse(mark, "aliases are not read"); }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    descend(mark);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    descend(mark);
  }
  /// A tag such as `!ENV KEY` would otherwise be dropped, and leave the variable's name as the value.
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    if (tag != "?" && tag != "!") refuse(mark, "tags are not read");
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}

  [[noreturn]] static void refuse(const YAML::Mark& mark, std::string reason) {
    throw ConfigFault{std::max(mark.line, 0) + 1, std::move(reason)};
  }

 private:
  void descend(const YAML::Mark& mark) {
    if (++depth_ > kMaxConfigDepth) refuse(mark, fmt::format("values may nest {} deep", kMaxConfigDepth));
  }

  bool has_started_ = false;
  int depth_ = 0;
};

void write_yaml_as_json(const YAML::Node& node, JsonWriter& json) {
  const bool is_plain = node.IsScalar() && node.Tag() == "?";
  if (node.IsMap()) {
    json.object([&] {
      for (const auto& member : node) write_yaml_as_json(member.second, json.key(member.first.Scalar()));
    });
  } else if (node.IsSequence()) {
    json.array([&] {
      for (const auto& item : node) write_yaml_as_json(item, json);
    });
  } else if (bool truth = false; is_plain && YAML::convert<bool>::decode(node, truth)) {
    json.value(truth);
  } else if (double number = 0; is_plain && YAML::convert<double>::decode(node, number)) {
    json.splice(fmt::to_string(number));
  } else {
    node.IsNull() ? json.value(nullptr) : json.value(node.Scalar());
  }
}

ConfigEntry read_yaml_entry(const YAML::Node& name, const YAML::Node& value) {
  ConfigEntry entry{name.Scalar(), Kind::nothing, {}, name.Mark().line + 1};
  if (value.IsScalar()) {
    entry.kind = Kind::scalar;
    entry.values = {value.Scalar()};
  } else if (value.IsSequence()) {
    entry.kind = Kind::list;
    for (const auto& item : value) {
      if (!item.IsScalar()) YamlGuard::refuse(name.Mark(), "a list holds only plain values, and no empty ones");
      entry.values.push_back(item.Scalar());
    }
  } else if (value.IsMap()) {
    JsonWriter json;
    write_yaml_as_json(value, json);
    entry.kind = Kind::table;
    entry.values = {json.take()};
    for (const auto& member : value) entry.members.push_back(member.first.Scalar());
  }
  return entry;
}

std::vector<ConfigEntry> read_yaml(const std::string& text) {
  std::vector<ConfigEntry> entries;
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (YamlGuard guard; parser.HandleNextDocument(guard);) {
    }
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) YamlGuard::refuse(root.Mark(), "write each setting as name: value");
    for (const auto& member : root) entries.push_back(read_yaml_entry(member.first, member.second));
  } catch (const YAML::Exception& error) {
    YamlGuard::refuse(error.mark, fmt::format("this is not valid YAML ({})", without_quotation(error.msg)));
  }
  return entries;
}

void spell_as_flag(std::string& name) {
  for (char& letter : name) letter = letter == '_' ? '-' : std::tolower(static_cast<unsigned char>(letter));
  name.erase(0, name.find_first_not_of('-'));
}

bool is_yaml(std::string_view text) {
  while (!text.empty()) {
    std::string_view line = take_line(text);
    line.remove_prefix(std::min(line.find_first_not_of(" \t\r"), line.size()));
    if (!line.empty() && !line.starts_with('#')) return line.starts_with("---") || line.find(':') < line.find('=');
  }
  return false;
}

}  // namespace

std::vector<ConfigEntry> parse_config(std::string_view text, std::string_view source) {
  try {
    std::vector<ConfigEntry> entries = is_yaml(text) ? read_yaml(std::string(text)) : read_toml(text);
    std::ranges::stable_sort(entries, {}, &ConfigEntry::line);
    std::set<std::string_view> names;
    for (ConfigEntry& entry : entries) {
      spell_as_flag(entry.name);
      std::ranges::for_each(entry.members, spell_as_flag);
      // What is not a name may be a key that has lost its place.
      if (entry.name.empty() ||
          entry.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
        throw ConfigFault{entry.line, "a setting starts with a flag's name"};
      }
      if (!names.insert(entry.name).second) throw ConfigFault{entry.line, fmt::format("'{}' is set twice", entry.name)};
    }
    return entries;
  } catch (const ConfigFault& fault) {
    fail(ErrorKind::bad_setting, "{}, line {}: {}", source, fault.line, fault.reason);
  }
}

}  // namespace quire::cli
