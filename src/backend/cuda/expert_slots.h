#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "backend/cuda/expert_uploader.h"
#include "backend/expert_cache.h"

namespace quire::cuda {

/// The device's memory for experts that the host keeps, and the tables that say where each lies. Layers whose experts
/// are equally large share equal slots, and an ExpertCache for them. Some spare slots hold experts for one step.
///
/// Slots and tables change only in the order of the steps' stream, and so never under a step that reads them.
class ExpertSlots {
 public:
  /// The slots take at most `most_bytes`, beside the spares. It places the experts' matrices in the first slot.
  ExpertSlots(Device& device, Weights& weights, cpu::HostExperts& host, const ExpertLayout& layout,
              std::size_t most_bytes);

  /// A layer's ExpertJobs::places.
  const ExpertPlace* places(int layer) const { return entry(layer, 0); }

  /// Counts a step's use of an expert, and gives whether `places` has it.
  bool use(int layer, int expert, int tokens);

  /// Brings a load of a layer's experts to the spare slots, and gives places that have only these. They last until
  /// the next call. Throws Error(io).
  const ExpertPlace* stream(int layer, std::span<const int> experts);

  /// Between steps: finishes the moves that are under way, and starts a load of those that the caches ask for. Gives
  /// whether it started any. Those whose experts cannot be read are cancelled.
  bool move_up();

  // Any thread may ask.
  std::size_t bytes() const { return bytes_; }
  std::size_t filled_bytes() const { return filled_bytes_; }  ///< A slot whose expert is being replaced counts.
  std::uint64_t sent_bytes() const { return uploader_.sent_bytes(); }

 private:
  struct Member {
    int layer = 0;
    int expert = 0;
  };

  struct SizeClass {
    std::size_t slot_bytes = 0;
    ExpertPlace first_place = 0;
    std::vector<Member> members;  ///< By their numbers in the cache.
    ExpertCache cache;
  };

  /// Where the caches have an expert.
  struct Membership {
    SizeClass* size_class = nullptr;
    int number = 0;
  };

  struct Move {
    SizeClass* size_class = nullptr;
    ExpertCache::Move move;
  };

  static std::vector<SizeClass> share_out(const ExpertLayout& layout, std::size_t most_bytes);
  static std::size_t bytes_of(std::span<const SizeClass> classes);

  ExpertPlace* entry(int layer, int expert) const {
    return tables_.as<ExpertPlace>() + layout_.layers[layer].first + expert;
  }
  void mark_absent(ExpertPlace* entries, int count);
  ExpertUploader::Transfer start(const Move& move);
  void finish_moves();

  Device& device_;
  const ExpertLayout& layout_;
  std::vector<SizeClass> classes_;
  std::size_t bytes_;
  Memory memory_;  ///< The spare slots, and then those of each class.
  Memory tables_;  ///< [the experts of all layers], and then the table of the spare slots.
  ExpertUploader uploader_;
  std::vector<Membership> memberships_;  ///< [the experts of all layers]
  std::vector<Move> moves_;
  std::atomic<std::size_t> filled_bytes_ = 0;
};

}  // namespace quire::cuda
