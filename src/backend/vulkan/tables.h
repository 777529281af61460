#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/vulkan/submission.h"
#include "backend/vulkan/workspace_plan.h"

namespace quire::vulkan {

/// The rows of one sequence that share a task of attention.
inline constexpr int kTaskRows = 8;

/// The arrays that kernels read of one step. Each has a few words for a row, however many keys the row sees.
class Tables {
 public:
  /// Some whole rows, whose partial results fit the room together.
  struct Wave {
    int first_row = 0;
    int rows = 0;
    int tasks = 0;
    int most_task_rows = 0;
    int most_segments = 0;  ///< Of a row.
  };

  struct Tasks {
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

  Tables(const Workload& workload, const WorkspacePlan& plan);

  /// The room that the largest step takes in a submission, with its edits.
  std::size_t most_bytes() const;

  /// Adds all arrays but the edits.
  void fill(const Step& step, Submission& submission);

  /// The most keys that a row of this group sees.
  int most_keys(int group) const;

  VkDeviceAddress tokens = 0;    ///< As table_rows.comp has them.
  VkDeviceAddress adapters = 0;  ///< Of each row; or 0, if none has one.
  VkDeviceAddress output_rows = 0;
  VkDeviceAddress runs = 0;
  VkDeviceAddress entry_runs = 0;
  VkDeviceAddress pixels = 0;
  VkDeviceAddress blends = 0;
  std::vector<VkDeviceAddress> rotations;
  std::vector<VkDeviceAddress> sights;  ///< [groups, with those of patches]
  std::vector<Tasks> attentions;        ///< [shapes]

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
  void add_adapters(const Batch& batch, Submission& submission);
  void add_sights(const Step& step, Submission& submission);
  void list_patch_sights(const EncoderPiece& piece, std::span<const TokenRange> windows);
  void add_runs(const Batch& batch, Submission& submission);
  void cut_attention(const AttentionShape& shape, std::vector<Wave>& waves);

  Workload workload_;
  std::vector<AttentionShape> shapes_;
  std::size_t partial_floats_;  ///< The room that a wave has.
  PageTableLayout page_tables_;
  int most_patches_ = 0;                      ///< In a piece.
  std::vector<std::size_t> rotation_floats_;  ///< The most of each rotary table.

  // These have room for the most from the start.
  std::vector<int> words_;
  std::vector<std::vector<Sight>> group_sights_;
  std::vector<Trail> trails_;
};

}  // namespace quire::vulkan
