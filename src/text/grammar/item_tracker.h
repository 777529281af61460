#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace quire::grammar {

/// Whether a byte outside strings belongs to a number, or to a word such as `true`.
bool is_in_scalar(char byte);

/// Reads an array, byte by byte, and tells when an item of it, or of an array inside it, equals an earlier one. Values
/// are compared by hashes that ignore spelling and the order of keys. It trusts the text to be the start of JSON.
///
/// It is cheap to copy, so that a search can try what may follow. What all copies have read stays in a Memory.
class ItemTracker {
 public:
  /// The strings, numbers and items that have ended.
  using Memory = std::set<std::string>;

  /// Outside an array it waits for `open`.
  bool is_idle() const { return levels_.empty(); }
  bool is_in_string() const { return in_string_; }

  /// Whether each open item, however it ends, differs from those before it: because it is the first, or holds a string
  /// or number that was not there before.
  bool is_settled() const { return is_settled_above(levels_.size()); }

  /// Whether an item has just ended, and all the open items around its array are settled.
  bool has_ended_last_doubt() const { return after_item_ && is_settled_above(levels_.size() - 1); }

  /// Starts after an array's bracket.
  void open() { open(true); }

  /// Says whether the byte ends an item that is a repetition.
  bool read(char byte, const Memory& memory);

  /// Moves what it has read to the memory.
  void commit(Memory& memory);

  /// The same for two texts that mean the same, and went on from one tracker.
  std::uint64_t fingerprint() const;

  /// What a copy takes, but for a few recent entries.
  std::size_t bytes() const { return levels_.size() * sizeof(Level) + scalar_.size(); }

 private:
  struct Level {
    bool is_array;
    bool is_new = true;  ///< Its open item.
    bool has_value = false;
    std::uint64_t number;
    std::uint64_t hash = 0;  ///< Of the items or members that have ended.
    std::uint64_t key = 0;
    std::uint64_t value = 0;
  };

  bool is_settled_above(std::size_t depth) const;
  bool knows(const std::string& prefix, const Memory& memory) const;
  void look_for_news(const Memory& memory);
  void open(bool is_array);
  void read_in_string(char byte, const Memory& memory);
  void end_scalar(const Memory& memory);
  bool end_item(const Memory& memory);

  std::vector<Level> levels_;
  std::uint64_t opened_ = 0;
  std::string scalar_;  ///< The open string without its escapes, or the open number or word.
  std::string escape_;
  bool in_string_ = false;
  bool after_item_ = false;
  std::vector<std::string> recent_;  ///< What is not yet in the memory.
};

}  // namespace quire::grammar
