#include "engine/setup/model_identity.h"

#include <set>

#include "backend/backend.h"
#include "kv_transfer/tiers/record.h"

namespace quire {

Digest ModelIdentity::digest() const {
  TaggedHasher hasher;
  hasher.add("weights", weights)
      .add("numerics", numerics)
      .add("settings", std::array{static_cast<int>(tiers::kFormatVersion), static_cast<int>(quantize), kv_bits,
                                  bound.size, bound.keep});
  return hasher.finish();
}

std::vector<Digest> ModelIdentity::related_digests() const {
  std::vector<Digest> digests;
  for (const std::string& other_numerics : std::set{numerics, std::string(kPortableNumerics)}) {
    for (const Quantize other : {Quantize::as_stored, Quantize::q8_0, Quantize::q4_0, Quantize::q4}) {
      for (const int bits : {16, 8, 4}) {
        for (const KvBound other_bound : {bound, KvBound()}) {
          digests.push_back(ModelIdentity{weights, other_numerics, other, bits, other_bound}.digest());
        }
      }
    }
  }
  return digests;
}

}  // namespace quire
