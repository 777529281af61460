#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "formats/config.h"
#include "formats/gguf/files.h"

namespace quire::gguf {

/// Writes a config.json from what a GGUF model's header says. GGUF's keys are given without the architecture's name
/// that they start with. Every failure is an Error(bad_file) that names the file and the key or tensor.
class Translation {
 public:
  explicit Translation(const Files& files);

  int layers() const { return layers_; }

  template <typename Value>
  std::optional<Value> find(std::string_view key) const {
    return files_.metadata().find<Value>(whole(key));
  }

  template <typename Value>
  Value get(std::string_view key) const {
    return files_.metadata().get<Value>(whole(key));
  }

  /// A key that holds a value for each layer, or one for all.
  std::vector<int> by_layer(std::string_view key) const;

  /// The same, where the layers that have a value other than 0 must agree on it.
  int in_all_layers(std::string_view key) const;

  int head_dim() const;

  bool contains(std::string_view key) const { return files_.metadata().contains(whole(key)); }

  /// Counts numbers as read, where the family has no use for them.
  void ignore(std::initializer_list<std::string_view> keys) const;

  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

  bool has_tensor(std::string_view name) const { return files_.tensors().contains(name); }
  bool layer_has(int layer, std::string_view name) const { return has_tensor(fmt::format("blk.{}.{}", layer, name)); }
  bool any_layer_has(std::string_view name) const;

  /// A flag for each layer.
  std::vector<int> layers_with(std::string_view name) const;

  std::int64_t rows_of(std::string_view tensor) const { return shape_of(tensor).front(); }
  const std::vector<std::int64_t>& shape_of(std::string_view tensor) const;

  /// `value` is a number, a boolean, or JSON text. It replaces any earlier one. A key may be "section.key", at any
  /// depth.
  void set(std::string_view key, const auto& value) { members_[std::string(key)] = fmt::to_string(value); }
  void set_text(std::string_view key, std::string_view text) { set(key, fmt::format(R"("{}")", text)); }

  void set_list(std::string_view key, const std::vector<int>& values) {
    set(key, fmt::format("[{}]", fmt::join(values, ", ")));
  }

  /// For each layer, `chosen` where its flag is not 0, or else `other`.
  void set_by_layer(std::string_view key, const std::vector<int>& flags, std::string_view chosen,
                    std::string_view other);

  /// Sets `to` to the number under `from`, which must be there, or which may be.
  void copy(std::string_view from, std::string_view to) { set(to, get<double>(from)); }
  void copy_if_present(std::string_view from, std::string_view to);

  /// Moves all that has been set into a section. What is set from then on comes from the file `other`.
  void nest(std::string_view section, std::string_view other);

  Config finish() const;

 private:
  std::string whole(std::string_view key) const { return fmt::format("{}.{}", architecture_, key); }

  const Files& files_;
  std::string_view architecture_;
  int layers_;
  std::string source_;
  std::map<std::string, std::string> members_;
};

}  // namespace quire::gguf
