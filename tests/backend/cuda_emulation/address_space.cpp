#include "backend/cuda_emulation/address_space.h"

#include <algorithm>
#include <vector>

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/index.h"

namespace quire::cuda::emulation {
namespace {

constexpr std::size_t kGuardBytes = 64 << 10;
constexpr std::size_t kPoisonFileBytes = 4 << 20;

/// Private mappings of this file are poison until they are written.
int poison_file() {
  static const int file = [] {
    const int created = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<unsigned char> poison(kPoisonFileBytes, kPoison);
    check(write(created, poison.data(), poison.size()) == std::ssize(poison), "the emulation has its poison");
    return created;
  }();
  return file;
}

/// The bytes that can be touched, and how many of them come before the allocation.
struct Placement {
  std::size_t mapped;
  std::size_t lead;

  explicit Placement(std::size_t bytes)
      : mapped(round_up(bytes, kGuardBytes)), lead(mapped - round_up(bytes, std::size_t{256})) {}
};

}  // namespace

void* AddressSpace::allocate(std::size_t bytes) {
  const auto [mapped, lead] = Placement(bytes);
  void* whole = mmap(nullptr, mapped + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  check(whole != MAP_FAILED, "the emulation has address space");
  std::byte* usable = static_cast<std::byte*>(whole) + kGuardBytes;
  for (std::size_t at = 0; at < mapped; at += kPoisonFileBytes) {
    const void* part = mmap(usable + at, std::min(mapped - at, kPoisonFileBytes), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file(), 0);
    check(part != MAP_FAILED, "the emulation can map its memory");
  }
  ASAN_POISON_MEMORY_REGION(usable, lead);
  ASAN_POISON_MEMORY_REGION(usable + lead + bytes, mapped - lead - bytes);
  sizes_[reinterpret_cast<std::uintptr_t>(usable + lead)] = bytes;
  bytes_ += bytes;
  return usable + lead;
}

void AddressSpace::release(void* memory) {
  const auto allocation = sizes_.extract(reinterpret_cast<std::uintptr_t>(memory));
  check(!allocation.empty(), "only what was allocated is released, once");
  const std::size_t bytes = allocation.mapped();
  const auto [mapped, lead] = Placement(bytes);
  std::byte* usable = static_cast<std::byte*>(memory) - lead;
  ASAN_UNPOISON_MEMORY_REGION(usable, lead);
  ASAN_UNPOISON_MEMORY_REGION(usable + lead + bytes, mapped - lead - bytes);
  // The addresses stay taken, so that no later allocation makes a stale pointer good.
  check(mmap(usable, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED,
        "the emulation can unmap its memory");
  bytes_ -= bytes;
}

AddressRange AddressSpace::find(const void* pointer, std::size_t bytes) const {
  const auto after = sizes_.upper_bound(reinterpret_cast<std::uintptr_t>(pointer));
  if (after == sizes_.begin()) return {};
  const AddressRange range{std::prev(after)->first, std::prev(after)->second};
  return range.holds(pointer, bytes) ? range : AddressRange{};
}

}  // namespace quire::cuda::emulation
