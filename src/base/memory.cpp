#include "base/memory.h"

#include <cerrno>
#include <system_error>
#include <utility>

#include <malloc.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace {

constexpr std::size_t kHugePagesFrom = std::size_t{8} << 20;

std::span<std::byte> map(std::size_t bytes, int protection, int flags, int descriptor) {
  if (bytes == 0) return {};
  void* start = ::mmap(nullptr, bytes, protection, flags, descriptor, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::io, "cannot map {} of memory: {}", format_size(bytes), std::generic_category().message(errno));
  }
  return {static_cast<std::byte*>(start), bytes};
}

}  // namespace

Mapping Mapping::anonymous(std::size_t bytes) {
  Mapping mapping(map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1));
  if (bytes >= kHugePagesFrom) ::madvise(mapping.data(), bytes, MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::of_file(int descriptor, std::size_t bytes) {
  return Mapping(map(bytes, PROT_READ, MAP_PRIVATE, descriptor));
}

Mapping::Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(data(), size());
}

void Mapping::drop_resident() const {
  if (!bytes_.empty()) ::madvise(data(), size(), MADV_DONTNEED);
}

void return_large_buffers() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
}

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace quire
