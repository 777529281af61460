#pragma once

#include <optional>

#include "text/probe/prober.h"

namespace quire::template_probe {

/// The syntax of the calls that the template renders: derived if they can be read back in that, or else a known one in
/// which they can. `traits` hold all else of the format, and gain the marker that follows calls.
std::optional<CallSyntax> syntax_of_rendered_calls(const Prober& given, const Tokenizer& tokenizer,
                                                   TemplateTraits& traits);

/// For a template that renders no calls, the known syntax that `text` hints at, or else a token of the model.
std::optional<CallSyntax> syntax_hinted_at(std::string_view text, const Tokenizer& tokenizer);

}  // namespace quire::template_probe
