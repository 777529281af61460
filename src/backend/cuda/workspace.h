#pragma once

#include <optional>
#include <vector>

#include "backend/cuda/paged_pool.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

/// Names memory that was asked for while compiling, and that exists only afterwards. It is aligned to 256 bytes.
struct Scratch {
  int region = 0;
  std::size_t offset = 0;
};

/// The device's memory for a program's buffers, its scratch, and the keys and values of a tile's patches.
class Workspace {
 public:
  Workspace(const Program& program, const Capacity& capacity);

  int most_rows(BufferId buffer) const { return capacity_.most_rows(program_, program_.buffers[buffer.value()]); }

  /// A tile's patches, as layer 0 of the sequence in slot 0. Only for a program with an encoder.
  const PagedPool& patches() const;

  // While compiling.

  /// For the command that is being compiled, while it runs. All commands share this memory.
  Scratch borrow(std::size_t bytes);
  void end_command() { borrowed_ = 0; }

  /// Memory that only its holders use, so that it carries values from one command or step to the next. It starts as
  /// zeros. `grow` makes it at least so large.
  Scratch reserve(std::size_t bytes = 0);
  void grow(Scratch reserved, std::size_t bytes);

  std::size_t bytes() const;
  void allocate(Device& device, Staging& staging);

  // After `allocate`.

  /// All the rows that there is room for. The encoder's pixels have none here.
  Rows whole(BufferId buffer) const;
  std::byte* address(Scratch scratch) const { return memory_[scratch.region].data() + scratch.offset; }

  /// [sequence slots]
  int* last_tokens() const { return memory_[last_tokens_.region].as<int>(); }

 private:
  const Program& program_;
  Capacity capacity_;
  std::optional<PagedPool> patches_;
  std::vector<std::size_t> sizes_;  ///< [regions], of which the first are the buffers.
  std::vector<Memory> memory_;      ///< [regions]
  Scratch shared_;
  Scratch last_tokens_;
  std::size_t borrowed_ = 0;
};

}  // namespace quire::cuda
