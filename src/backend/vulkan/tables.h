#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/capacity.h"
#include "backend/vulkan/submission.h"

namespace quire::vulkan {

inline constexpr int kSegmentKeys = 128;

/// The rows of one sequence that share a task of attention.
inline constexpr int kTaskRows = 8;

/// After the layout's groups come two that stand for a tile's patches: seeing all of it, and seeing their windows.
inline int patch_group(const KvLayout& layout, bool windowed) {
  return static_cast<int>(layout.groups.size()) + (windowed ? 1 : 0);
}

/// What decides how an attention is cut into tasks. Layers of one shape share the work of cutting.
struct AttentionShape {
  int group = 0;           ///< Of the layout, or a `patch_group`.
  int partial_floats = 0;  ///< For one row and one segment.
  int chosen = 0;          ///< By an indexer; or 0.

  bool operator==(const AttentionShape&) const = default;
};

/// The arrays that kernels read of one step. Each has a few words for a row, however many keys the row sees.
class Tables {
 public:
  struct Setup {
    const Program& program;
    const KvLayout& layout;
    Capacity capacity;
    std::vector<AttentionShape> shapes;
    std::size_t partial_floats = 0;  ///< The room that a wave has.
  };

  /// Some whole rows, whose partial results fit the room together.
  struct Wave {
    int first_row = 0;
    int rows = 0;
    int tasks = 0;
    int most_task_rows = 0;
  };

  struct Attention {
    std::vector<Wave> waves;
    VkDeviceAddress trails = 0;
  };

  /// As pages.glsl has it.
  struct Sight {
    int table = 0;
    TokenIndex index;
    TokenRange recent;
    TokenRange pinned;

    int keys() const { return recent.size() + pinned.size(); }
  };

  explicit Tables(Setup setup);

  /// The room that the largest step takes in a submission, with its edits.
  std::size_t most_bytes() const;

  /// Adds all arrays but the edits.
  void fill(const Step& step, Submission& submission);

  /// The most keys that a row of this group sees.
  int most_keys(int group) const;

  VkDeviceAddress tokens = 0;  ///< As table_rows.comp has them.
  VkDeviceAddress output_rows = 0;
  VkDeviceAddress runs = 0;
  VkDeviceAddress entry_runs = 0;
  VkDeviceAddress pixels = 0;
  VkDeviceAddress blends = 0;
  std::vector<VkDeviceAddress> rotations;
  std::vector<VkDeviceAddress> sights;  ///< [groups, with those of patches]
  std::vector<Attention> attentions;    ///< [shapes]

 private:
  /// As trails.glsl has it.
  struct Trail {
    int first_task = 0;
    int first_partial = 0;
    int rows = 0;
    int segments = 0;
  };

  /// Of a step, or for patches of a piece.
  int most_rows(std::size_t group) const;
  int pixel_floats() const;

  void add_tokens(const Batch& batch, Submission& submission);
  void add_sights(const Step& step, Submission& submission);
  void list_patch_sights(const EncoderPiece& piece, std::span<const TokenRange> windows);
  void add_runs(const Batch& batch, Submission& submission);
  void cut_attention(const AttentionShape& shape, std::vector<Wave>& waves);

  Setup setup_;
  PageTableLayout page_tables_;
  int most_patches_ = 0;                      ///< In a piece.
  std::vector<std::size_t> rotation_floats_;  ///< The most of each rotary table.

  // These have room for the most from the start.
  std::vector<int> words_;
  std::vector<std::vector<Sight>> group_sights_;
  std::vector<Trail> trails_;
};

}  // namespace quire::vulkan
