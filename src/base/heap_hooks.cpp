// Replaces the program's `operator new` and `operator delete`, to count each thread's bytes. The forms for over-aligned
// types stay as they are, since nothing that a request builds has such a type.

#include <cstdlib>
#include <new>

#include <malloc.h>

#include "base/heap.h"

namespace {

std::int64_t size_of_block(void* block) {
  // The allocator's own word before it is a third of what a small block takes.
  return block == nullptr ? 0 : static_cast<std::int64_t>(malloc_usable_size(block) + sizeof(std::size_t));
}

}  // namespace

void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  void* block = std::malloc(size);
  quire::thread_heap_bytes() += size_of_block(block);
  return block;
}

void* operator new(std::size_t size) {
  void* block = operator new(size, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  quire::thread_heap_bytes() -= size_of_block(block);
  std::free(block);
}

void operator delete(void* block, std::size_t /*size*/) noexcept {
  operator delete(block);
}

void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept {
  operator delete(block);
}
