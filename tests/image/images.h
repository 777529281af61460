#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "spec/image.h"
#include "support/support.h"

namespace quire::testing {

/// The same bytes as `noise` in tools/make_image_fixtures.py.
inline Bitmap noise(Extent size) {
  Bitmap bitmap = Bitmap::black(size);
  std::uint32_t index = 0;
  for (std::uint8_t& byte : bitmap.rgb) {
    byte = (index ^ index >> 15) * 2246822519u >> 24;
    index += 2654435761u;
  }
  return bitmap;
}

template <typename Element>
std::string sha256_of(const std::vector<Element>& elements) {
  Hasher hasher;
  hasher.add({reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)});
  return hasher.finish_hex();
}

/// The rows of a table in tests/fixtures/images, without its heading.
inline std::vector<std::string> table_rows(std::string_view name) {
  std::ifstream file(fixture("images") / name);
  std::vector<std::string> rows;
  for (std::string row; std::getline(file, row);) rows.push_back(row);
  check(rows.size() > 1, "a table of image fixtures is missing");
  return {rows.begin() + 1, rows.end()};
}

}  // namespace quire::testing
