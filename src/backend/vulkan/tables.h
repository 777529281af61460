#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/vulkan/memory.h"

namespace quire::vulkan {

inline constexpr int kSegmentKeys = 128;

/// The rows of one sequence that share a task of attention.
inline constexpr int kTaskRows = 8;

/// What decides how an attention is cut into tasks. Layers of one shape share the work of cutting.
struct AttentionShape {
  int group = 0;           ///< The one after the layout's last stands for a tile's patches.
  int partial_floats = 0;  ///< For one row and one segment.
  int chosen = 0;          ///< By an indexer; or 0.

  bool operator==(const AttentionShape&) const = default;
};

/// What the kernels read of one step, as one run of bytes. Every place in it is an offset. Its memory is reused.
class Tables {
 public:
  struct Setup {
    const KvLayout& layout;
    const BlockPool& pool;
    std::span<const AttentionShape> shapes;
    std::size_t partial_floats = 0;  ///< The room that a wave has.
    int token_patches = 0;
    int pixel_floats = 0;  ///< For each patch, padded.
  };

  /// Some whole rows, whose partial results fit the room together.
  struct Wave {
    std::size_t tasks = 0;
    int task_count = 0;
    int first_row = 0;
    int rows = 0;
    int most_task_rows = 0;
  };

  struct Attention {
    std::vector<Wave> waves;
    std::size_t trails = 0;
  };

  /// As features.comp has it.
  struct Move {
    int row = 0;
    int token = 0;
    int page = 0;
  };

  struct Moves {
    std::size_t offset = 0;
    int count = 0;
  };

  /// As pages.glsl has it.
  struct Sight {
    int first_block = 0;
    PageSpan span;
    TokenIndex index;
    TokenRange recent;
    TokenRange pinned;

    int keys() const { return recent.size() + pinned.size(); }
  };

  void fill(const Setup& setup, const Step& step);
  std::span<const std::byte> bytes() const { return bytes_; }

  /// The most keys that a row of this group sees.
  int most_keys(int group) const;

  std::size_t tokens = 0;
  std::size_t output_rows = 0;
  std::size_t blocks = 0;  ///< The address of each of the batch's.
  std::size_t runs = 0;
  std::size_t entry_runs = 0;
  std::size_t pixels = 0;
  std::size_t blends = 0;
  std::vector<std::size_t> rotations;
  std::vector<std::size_t> sights;    ///< [groups, and then patches]
  std::vector<Attention> attentions;  ///< [shapes]
  Moves features;
  Moves saves;

 private:
  /// Starts an array, and gives its offset.
  std::size_t begin();

  template <typename Element>
  void push(const Element& element) {
    append(std::span(&element, 1));
  }

  template <typename Element>
  void append(std::span<Element> elements) {
    const std::span<const std::byte> added = std::as_bytes(elements);
    bytes_.insert(bytes_.end(), added.begin(), added.end());
  }

  template <typename Range>
  std::size_t add(const Range& elements) {
    const std::size_t offset = begin();
    append(std::span(elements));
    return offset;
  }

  void add_sights(const Setup& setup, const Batch& batch);
  void add_runs(const Batch& batch);
  void add_moves(const Batch& batch);
  void cut_attention(const Setup& setup, const AttentionShape& shape, Attention& attention);

  std::vector<std::byte> bytes_;
  std::vector<std::vector<Sight>> group_sights_;
  std::vector<std::array<int, 3>> trails_;
};

}  // namespace quire::vulkan
