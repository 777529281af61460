#pragma once

#include <cstddef>
#include <span>

namespace quire {

/// Owns a range of mapped memory. Nothing is resident until it is first touched.
class Mapping {
 public:
  Mapping() = default;

  /// Zeroed, writable and aligned to at least 4 KiB; large ranges ask for huge pages. Throws Error(io).
  static Mapping anonymous(std::size_t bytes);

  /// The first `bytes` of an open file, read-only. The descriptor may be closed afterwards. Throws Error(io).
  static Mapping of_file(int descriptor, std::size_t bytes);

  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }

  template <typename Element>
  Element* as() const {
    return reinterpret_cast<Element*>(bytes_.data());
  }

  /// Drops a file mapping's pages from resident memory. They are read again when next touched.
  void drop_resident() const;

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

/// Has the allocator give large buffers back as soon as they are freed. By default glibc learns from one huge request
/// to keep such buffers, in each thread's arena. It holds for the whole process, so it is for programs to call.
void return_large_buffers();

/// Gives back the allocator's free pages. Left alone, glibc keeps all that lie below a buffer that is still in use.
void return_free_memory();

}  // namespace quire
