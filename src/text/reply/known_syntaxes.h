#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/call_syntax.h"

namespace quire {

/// A format that has a name. A template that renders its calls needs no entry, since its layout is derived. An entry
/// adds what no template shows: its name for --tool-call-parser, and what its models write besides.
struct KnownSyntax {
  CallSyntax syntax;
  std::vector<std::string_view> aliases;  ///< vLLM's and vllm-mlx's names.

  /// What gives away a template that renders no calls: all the texts of one hint in order, or a token of its model.
  std::vector<std::vector<std::string_view>> hints;
  std::string_view token;
};

/// Where two fit a template, the earlier one counts.
std::span<const KnownSyntax> known_syntaxes();

/// Takes names and aliases. Throws Error(bad_setting), listing the names.
const CallSyntax& call_syntax_named(std::string_view name);

/// In a few lines, for a flag's help.
std::string call_syntax_names();

}  // namespace quire
