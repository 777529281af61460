#pragma once

#include <algorithm>
#include <span>

#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/submission.h"
#include "spec/page_tables.h"

namespace quire::vulkan {

/// Edits an array of words that stays on the device, in the order of the steps' lane.
class Scatter {
 public:
  explicit Scatter(Pipelines& pipelines) : pipelines_(pipelines), kernel_(pipelines.get("scatter")) {}

  /// Uploads the edits, with all else that the submission holds. What follows sees both, and all that came before.
  void record(Submission& submission, const Region& words, std::span<const TableEdit> edits) const {
    const int count = static_cast<int>(edits.size());
    const Arguments arguments{words.address, submission.add(edits), count,
                              std::min(divide_up(count, 64), Grid::kLongestSide)};
    submission.upload();
    submission.commands().barrier();
    if (edits.empty()) return;
    pipelines_.dispatch(submission.commands(), kernel_, arguments, {arguments.workgroups});
    submission.commands().barrier();
  }

 private:
  struct Arguments {
    VkDeviceAddress words;
    VkDeviceAddress edits;
    int count;
    int workgroups;
  };

  const Pipelines& pipelines_;
  VkPipeline kernel_;
};

}  // namespace quire::vulkan
