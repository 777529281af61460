#include "text/template_files.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "formats/gguf/files.h"
#include "formats/gguf/names.h"
#include "formats/json.h"
#include "text/jinja/parser.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& file) {
  // A link that leads nowhere counts, so that reading it reports the broken download.
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

ModelTemplates from_jinja_files(const fs::path& folder) {
  const fs::path additional = folder / "additional_chat_templates";
  ModelTemplates found;
  for (const fs::path& file : {additional / "default.jinja", folder / "chat_template.jinja"}) {
    if (!found.plain && is_present(file)) found.plain = read_template_file(file);
  }
  if (const fs::path file = additional / "tool_use.jinja"; is_present(file)) found.tool_use = read_template_file(file);
  return found;
}

/// Reads the key `chat_template`: a template, a list of named ones, or an object of them.
ModelTemplates from_json_file(const fs::path& file) {
  ModelTemplates found;
  if (!is_present(file)) return found;
  const Json config = read_json_file(file);
  const auto entry = config.find("chat_template");
  if (entry == config.end() || entry->is_null()) return found;

  const std::string origin = file.string() + ": 'chat_template'";
  const auto add = [&](const Json& name, const Json& source) {
    if (!name.is_string() || !source.is_string()) {
      fail(ErrorKind::bad_file, "{} must be a string, or a list of objects with a 'name' and a 'template'", origin);
    }
    if (name == "default") found.plain.emplace(source.get<std::string>(), origin);
    if (name == "tool_use") found.tool_use.emplace(source.get<std::string>(), origin + " named 'tool_use'");
  };
  if (entry->is_array()) {
    const auto member = [](const Json& item, const char* key) { return item.contains(key) ? item[key] : Json(); };
    for (const Json& item : *entry) add(member(item, "name"), member(item, "template"));
  } else if (entry->is_object()) {
    for (const auto& [name, source] : entry->items()) add(name, source);
  } else {
    add("default", *entry);
  }
  return found;
}

}  // namespace

ParsedTemplate::ParsedTemplate(std::string text, const std::string& origin) : source(std::move(text)) {
  try {
    program = jinja::parse(source);
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "{}: {}", origin, error.what());
  }
}

ParsedTemplate read_template_file(const fs::path& file) {
  return {read_text_file(file, jinja::kMaxSourceSize), file.string()};
}

ModelTemplates find_templates(const fs::path& model) {
  const std::optional<fs::path> file = gguf::locate(model);
  return file ? templates_in(gguf::Files(*file).metadata()) : templates_in(model);
}

/// A processor prefers chat_template.json and a tokenizer never reads it; `transformers` uses a processor for models
/// that see images. Both prefer template files to the tokenizer's config.
ModelTemplates templates_in(const fs::path& folder) {
  const bool has_processor =
      is_present(folder / "preprocessor_config.json") || is_present(folder / "processor_config.json");
  ModelTemplates found = has_processor ? from_json_file(folder / "chat_template.json") : ModelTemplates();
  if (found.empty()) found = from_jinja_files(folder);
  if (found.empty()) found = from_json_file(folder / "tokenizer_config.json");
  if (found.empty()) found = from_json_file(folder / "chat_template.json");
  return found;
}

ModelTemplates templates_in(const gguf::Metadata& metadata) {
  const auto read = [&](std::string_view key) -> std::optional<ParsedTemplate> {
    const auto source = metadata.find<std::string_view>(key);
    if (!source) return std::nullopt;
    return ParsedTemplate(std::string(*source), fmt::format("{}: '{}'", metadata.source(), key));
  };
  return {read("tokenizer.chat_template"), read("tokenizer.chat_template.tool_use")};
}

}  // namespace quire
