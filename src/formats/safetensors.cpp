#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json.h"

namespace quire {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kMaxDimensions = 8;
constexpr std::string_view kWayOut = "download it again";

constexpr auto kTypeBits = std::to_array<std::pair<std::string_view, int>>({
    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
    {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16},
    {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
    {"C64", 64},    {"F64", 64},    {"I64", 64},    {"U64", 64},
});

/// One member of the header.
class Description {
 public:
  Description(std::string_view source, std::string_view name, const Json& fields)
      : source_(source), name_(name), fields_(fields) {}

  /// `data` is what follows the header, if that is at hand.
  StoredTensor locate(std::optional<std::span<const std::byte>> data) const {
    const auto type = fields_.find("dtype");
    if (type == fields_.end() || !type->is_string()) reject("has no dtype");
    StoredTensor tensor{.type = type->get<std::string>(), .shape = counts("shape")};
    if (tensor.shape.size() > kMaxDimensions) reject(fmt::format("has more than {} dimensions", kMaxDimensions));

    const std::vector<std::int64_t> offsets = counts("data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) reject("has data_offsets that are not a start and an end");
    const std::int64_t needed = size_in_bytes(tensor);
    if (offsets[1] - offsets[0] != needed) {
      reject(fmt::format("is given {} bytes, but {} of shape [{}] takes {}", offsets[1] - offsets[0], tensor.type,
                         fmt::join(tensor.shape, ", "), needed));
    }
    if (!data) return tensor;
    if (offsets[1] > std::ssize(*data)) {
      fail(ErrorKind::bad_file, "{} is cut short: tensor '{}' ends {} bytes past the file's end; {}", source_, name_,
           offsets[1] - std::ssize(*data), kWayOut);
    }
    tensor.bytes = data->subspan(static_cast<std::size_t>(offsets[0]), static_cast<std::size_t>(needed));
    return tensor;
  }

 private:
  [[noreturn]] void reject(std::string_view reason) const {
    fail(ErrorKind::bad_file, "{} is damaged: tensor '{}' {}; {}", source_, name_, reason, kWayOut);
  }

  std::vector<std::int64_t> counts(std::string_view key) const {
    const auto is_count = [](const Json& item) {
      return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
    };
    const auto list = fields_.find(key);
    if (list == fields_.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
      reject(fmt::format("needs a list of whole numbers from 0 to 2^63 - 1 as its {}", key));
    }
    return list->get<std::vector<std::int64_t>>();
  }

  std::int64_t size_in_bytes(const StoredTensor& tensor) const {
    const auto* type = std::ranges::find(kTypeBits, tensor.type, [](const auto& entry) { return entry.first; });
    if (type == kTypeBits.end()) reject(fmt::format("has the unknown dtype '{:.20}'", tensor.type));
    // Zeros are left out of the product, so that callers may multiply any of the dimensions without overflow.
    std::int64_t bits = type->second;
    for (const std::int64_t length : tensor.shape) {
      if (length != 0 && __builtin_mul_overflow(bits, length, &bits)) reject("has a shape whose size overflows");
    }
    if (std::ranges::count(tensor.shape, 0) > 0) return 0;
    if (bits % 8 != 0) reject("does not fill a whole number of bytes");
    return bits / 8;
  }

  std::string_view source_;
  std::string_view name_;
  const Json& fields_;
};

std::string_view header_of(std::span<const std::byte> file, std::string_view source) {
  std::uint64_t length = 0;
  if (file.size() <= sizeof length) {
    fail(ErrorKind::bad_file, "{} is cut short: it has only {} bytes; {}", source, file.size(), kWayOut);
  }
  std::memcpy(&length, file.data(), sizeof length);
  const std::string_view rest(reinterpret_cast<const char*>(file.data()) + sizeof length, file.size() - sizeof length);
  if (length == 0 || rest.front() != '{') {
    fail(ErrorKind::bad_file, "{} is not a safetensors file; {}", source, kWayOut);
  }
  if (length > rest.size()) {
    fail(ErrorKind::bad_file, "{} is cut short: its header alone needs {} bytes; {}", source, length, kWayOut);
  }
  return rest.substr(0, length);
}

Json parse_header(std::string_view header, std::string_view source) {
  try {
    return parse_json(header, "its header", ErrorKind::bad_file);
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "{} is damaged: {}; {}", source, error.what(), kWayOut);
  }
}

void check_coverage(const std::map<std::string, StoredTensor>& tensors, std::span<const std::byte> data,
                    std::string_view source) {
  std::vector<std::tuple<const std::byte*, std::size_t, std::string_view>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.bytes.data(), tensor.bytes.size(), name);
  std::ranges::sort(ranges);
  for (const auto& [start, size, name] : ranges) {
    if (start != data.data()) {
      fail(ErrorKind::bad_file, "{} is damaged: tensor '{}' {}; {}", source, name,
           start < data.data() ? "overlaps another" : "follows a gap in the data", kWayOut);
    }
    data = data.subspan(size);
  }
  if (!data.empty()) {
    fail(ErrorKind::bad_file, "{} is damaged: {} bytes follow its last tensor; {}", source, data.size(), kWayOut);
  }
}

bool stays_inside_folder(const std::string& name) {
  const std::filesystem::path path(name);
  const auto is_odd_letter = [](unsigned char letter) { return letter < ' ' || letter == '\\'; };
  return path.is_relative() && path.has_filename() && std::ranges::none_of(name, is_odd_letter) &&
         std::none_of(path.begin(), path.end(), [](const auto& part) { return part == ".."; });
}

std::map<std::string, StoredTensor> read_tensors(std::string_view text, std::optional<std::span<const std::byte>> data,
                                                 std::string_view source) {
  const Json header = parse_header(text, source);
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, fields] : header.items()) {
    if (name != "__metadata__") tensors.emplace(name, Description(source, name, fields).locate(data));
  }
  return tensors;
}

}  // namespace

std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> file, std::string_view source) {
  const std::string_view text = header_of(file, source);
  const std::span<const std::byte> data = file.subspan(sizeof(std::uint64_t) + text.size());
  std::map<std::string, StoredTensor> tensors = read_tensors(text, data, source);
  check_coverage(tensors, data, source);
  return tensors;
}

std::map<std::string, StoredTensor> parse_safetensors_header(std::span<const std::byte> start,
                                                             std::string_view source) {
  return read_tensors(header_of(start, source), std::nullopt, source);
}

std::map<std::string, std::string> parse_safetensors_index(std::string_view text, std::string_view source) {
  const Json index = parse_json(text, source, ErrorKind::bad_file);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail(ErrorKind::bad_file, "{} has no 'weight_map' from tensors to files; {}", source, kWayOut);
  }
  std::map<std::string, std::string> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    if (!shard.is_string() || !stays_inside_folder(shard.get<std::string>())) {
      fail(ErrorKind::bad_file, "{} puts tensor '{}' in {:.100}; it must name a file inside the model's folder", source,
           name, shard.dump(-1, ' ', /*ensure_ascii=*/true));
    }
    shards.emplace(name, shard.get<std::string>());
  }
  return shards;
}

}  // namespace quire
