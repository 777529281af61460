#pragma once

#include <string>
#include <vector>

#include "base/hash.h"
#include "models/model.h"
#include "quire/options.h"

namespace quire {

/// All that the cache's bits depend on.
struct ModelIdentity {
  Digest weights;
  std::string numerics;
  Quantize quantize;
  int kv_bits;
  KvBound bound;

  Digest digest() const;

  /// Its own, and those of the same weights under the settings that can be listed.
  std::vector<Digest> related_digests() const;
};

}  // namespace quire
