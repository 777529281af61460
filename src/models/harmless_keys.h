#pragma once

#include "formats/config.h"

namespace quire {

/// The keys that nothing has read and that could change a reply, of a config.json and of an image processor's settings.
UnreadKeys unapplied_model_keys(const Config& config);
UnreadKeys unapplied_preprocessor_keys(const Config& preprocessor);

}  // namespace quire
