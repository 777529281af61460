#include "engine/setup/weight_digest.h"

#include "engine/setup/stored_model.h"

namespace quire {
namespace {

/// Tensors are hashed in pieces, so that all threads can share the work. Stored keys depend on this size.
constexpr std::size_t kHashedPieceBytes = std::size_t{256} << 10;

Digest digest_of(const StoredModel& stored, const std::vector<std::string>& tensors, ThreadPool& threads) {
  const TensorSource::Conventions conventions = stored.tensors().conventions();
  TaggedHasher hasher;
  hasher.add("config", stored.model().config);
  if (stored.model().revision != 0) hasher.add("revision", std::array{stored.model().revision});
  hasher.add("conventions", std::array{conventions.norms_hold_offset, conventions.decay_is_negated_exp,
                                       conventions.value_heads_tiled, conventions.rotary_pairs_adjacent});
  ResidentPages pages(stored.tensors());
  for (const std::string& name : tensors) {
    const StoredTensor tensor = stored.tensors().get(name, {}).tensor;
    std::vector<Digest> pieces(divide_up(tensor.bytes.size(), kHashedPieceBytes));
    threads.for_each(static_cast<int>(pieces.size()), 1, [&](int piece) {
      const std::span<const std::byte> rest = tensor.bytes.subspan(piece * kHashedPieceBytes);
      pieces[piece] = TaggedHasher().add("bytes", rest.first(std::min(rest.size(), kHashedPieceBytes))).finish();
    });
    hasher.add("tensor", name).add("type", tensor.type).add("shape", tensor.shape).add("pieces", pieces);
    pages.note_read(tensor.bytes.size());
  }
  return hasher.finish();
}

}  // namespace

Digest weight_digest(const StoredModel& stored, ThreadPool& threads) {
  const StoredModel& named = stored.without_projector() != nullptr ? *stored.without_projector() : stored;
  return digest_of(named, named.tensors().names(), threads);
}

std::optional<Digest> encoder_digest(const StoredModel& stored, ThreadPool& threads) {
  if (stored.without_projector() == nullptr) return std::nullopt;
  std::vector<std::string> names = stored.tensors().names();
  std::erase_if(names, [&](const std::string& name) { return stored.without_projector()->tensors().contains(name); });
  return digest_of(stored, names, threads);
}

}  // namespace quire
