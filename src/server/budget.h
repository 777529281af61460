#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>

namespace quire {

/// The bytes that all buffered bodies, images' files and replies may take together. Any thread may use it.
class Budget {
 public:
  static constexpr std::string_view kSpent = "the server holds too many large requests and replies (--max-buffered)";

  explicit Budget(std::size_t bytes) : free_(bytes) {}

  /// One buffer's share, given back when it is destroyed.
  class Charge {
   public:
    explicit Charge(Budget& budget) : budget_(budget) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { budget_.free_ += bytes_; }

    /// False, with the share unchanged, if the budget cannot cover `bytes`.
    [[nodiscard]] bool resize(std::size_t bytes) {
      if (bytes <= kUncharged) bytes = 0;
      std::size_t free = budget_.free_;
      do {
        if (bytes > free + bytes_) return false;
      } while (!budget_.free_.compare_exchange_weak(free, free + bytes_ - bytes));
      bytes_ = bytes;
      return true;
    }

   private:
    Budget& budget_;
    std::size_t bytes_ = 0;
  };

 private:
  /// The limit on connections bounds buffers this small, so large ones can never crowd them out.
  static constexpr std::size_t kUncharged = std::size_t{64} << 10;

  std::atomic<std::size_t> free_;
};

}  // namespace quire
