#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "formats/gguf/metadata.h"
#include "text/jinja/syntax.h"

/// Finds and parses a model's chat templates. All of it throws Error(bad_file), naming the file and line.
namespace quire {

struct ParsedTemplate {
  /// `origin` names it in errors.
  ParsedTemplate(std::string text, const std::string& origin);

  std::string source;
  jinja::Program program;
};

/// Of a model's named templates, the two that `transformers` picks by itself.
struct ModelTemplates {
  std::optional<ParsedTemplate> plain;
  std::optional<ParsedTemplate> tool_use;

  bool empty() const { return !plain && !tool_use; }
};

ParsedTemplate read_template_file(const std::filesystem::path& file);

/// Those of a model's folder or GGUF file.
ModelTemplates find_templates(const std::filesystem::path& model);

/// The same for a model whose weights need not be there.
ModelTemplates templates_in(const std::filesystem::path& folder);
ModelTemplates templates_in(const gguf::Metadata& metadata);

}  // namespace quire
