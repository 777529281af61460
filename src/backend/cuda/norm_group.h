#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/compile_context.h"

namespace quire::cuda {

/// The operations from the compiler's position on that one launch of the norm kernel can do. A decode step is bound by
/// its number of launches. They are either a few independent norms of one width, as of queries and keys, or of groups;
/// or one norm, a Multiply of its result, and an Add of that.
class NormGroup {
 public:
  /// Throws Error(bad_setting) for a norm that is too wide.
  explicit NormGroup(const CompileContext& context);

  /// None unless the first is a norm.
  int operations() const { return operations_; }

  void launch(const Recording& step) const;

 private:
  struct Part {
    ColumnSlice in;
    std::span<const float> weight;
    const float* bias = nullptr;
    float epsilon = 0;
    ColumnSlice out;
  };

  std::optional<Part> next_norm(const CompileContext& context) const;
  int width() const { return static_cast<int>(parts_.front().weight.size()); }

  bool can_join(const Part& part, const Program& program) const;
  bool can_join(const op::Multiply& multiply) const;
  bool can_join(const op::Add& add, const CompileContext& context) const;

  std::vector<Part> parts_;
  std::optional<op::Multiply> multiply_;
  std::optional<op::Add> add_;
  int operations_ = 0;
};

}  // namespace quire::cuda
