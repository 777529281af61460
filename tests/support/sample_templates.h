#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/files.h"
#include "support/support.h"
#include "text/chat_template.h"

namespace quire::testing {

/// One of tests/fixtures/templates, or else a published one. Nothing for the latter without QUIRE_SAMPLES.
inline std::optional<ChatTemplate> sample_template(const std::string& name) {
  std::filesystem::path file = fixture("templates/" + name + ".jinja");
  for (const char* folder : {"templates", "more-templates"}) {
    if (std::filesystem::exists(file)) break;
    if (!samples()) return std::nullopt;
    file = *samples() / folder / (name + ".jinja");
  }
  return ChatTemplate::parse(read_text_file(file, 1 << 20), name, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
}

inline constexpr const char* kNoSamples = "QUIRE_SAMPLES names no folder of published templates";

}  // namespace quire::testing
