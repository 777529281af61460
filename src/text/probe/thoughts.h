#pragma once

#include "text/probe/prober.h"

namespace quire::template_probe {

/// Finds the tags around thoughts and answers, and what the template does with the thoughts in a chat's history.
void find_thoughts(const Prober& given, TemplateTraits& traits);

}  // namespace quire::template_probe
