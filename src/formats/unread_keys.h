#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// No key of a model's files is ignored silently. `Config` and GGUF's `Metadata` note what is read from them, and the
// rest, less what is known to be harmless, is named at start-up.

namespace quire {

/// A key that changes no reply although nothing reads it.
struct HarmlessKey {
  /// A shell pattern, for the whole key or for what follows its last dot.
  const char* pattern = "";

  /// The values with which it is harmless. With none listed, all are.
  std::array<std::string_view, 2> values;
};

/// Some keys of one file.
struct UnreadKeys {
  struct Key {
    std::string name;   ///< After the sections above it, with dots between.
    std::string value;  ///< As in JSON, but a number has its shortest form, and a string no quotes.
  };

  std::string source;
  std::vector<Key> keys;

  /// The first pattern that matches a key judges it. A key that none matches is harmless if it is switched off: false,
  /// 0 or empty.
  UnreadKeys without(std::initializer_list<std::span<const HarmlessKey>> tables) const;

  /// Logs one warning that names them all, if there are any.
  void warn() const;
};

}  // namespace quire
