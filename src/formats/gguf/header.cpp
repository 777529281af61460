#include "formats/gguf/header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include <fmt/format.h>

#include "base/index.h"
#include "base/units.h"
#include "spec/weight_format.h"

namespace quire::gguf {
namespace {

constexpr int kDefaultAlignment = 32;
constexpr std::uint64_t kMaxOffset = std::uint64_t{1} << 60;

struct TensorType {
  std::uint32_t number;
  std::string_view name;
  std::optional<WeightFormat> format;  ///< Empty for those that are known only in order to be named.
};

constexpr auto kTensorTypes = [] {
  using enum WeightFormat;
  return std::to_array<TensorType>({
      {0, "F32", f32},
      {1, "F16", f16},
      {30, "BF16", bf16},
      {8, "Q8_0", q8_0},
      {2, "Q4_0", q4_0},
      {3, "Q4_1", q4_1},
      {6, "Q5_0", q5_0},
      {7, "Q5_1", q5_1},
      {10, "Q2_K", q2_k},
      {11, "Q3_K", q3_k},
      {12, "Q4_K", q4_k},
      {13, "Q5_K", q5_k},
      {14, "Q6_K", q6_k},
      {20, "IQ4_NL", iq4_nl},
      {23, "IQ4_XS", iq4_xs},
      {16, "IQ2_XXS", iq2_xxs},
      {17, "IQ2_XS", iq2_xs},
      {18, "IQ3_XXS", iq3_xxs},
      {19, "IQ1_S", iq1_s},
      {21, "IQ3_S", iq3_s},
      {22, "IQ2_S", iq2_s},
      {29, "IQ1_M", iq1_m},
      {40, "NVFP4", gguf_nvfp4},
      {39, "MXFP4", gguf_mxfp4},
      {43, "F8_E4M3", fp8},
      {9, "Q8_1"},
      {15, "Q8_K"},
      {24, "I8"},
      {25, "I16"},
      {26, "I32"},
      {27, "I64"},
      {28, "F64"},
      {34, "TQ1_0"},
      {35, "TQ2_0"},
      {41, "Q1_0"},
      {42, "Q2_0"},
  });
}();

/// Takes a header's fields in order, and never reads past its bytes.
class Cursor {
 public:
  Cursor(std::span<const std::byte> bytes, std::string_view source)
      : bytes_(reinterpret_cast<const char*>(bytes.data()), bytes.size()), source_(source) {}

  std::size_t position() const { return position_; }
  std::string_view since(std::size_t start) const { return bytes_.substr(start, position_ - start); }

  std::string_view take(std::uint64_t count) {
    if (count > kMaxHeaderBytes - position_) {
      reject(fmt::format("its header is larger than the limit of {}", format_size(kMaxHeaderBytes)));
    }
    if (count > bytes_.size() - position_) {
      throw CutHeader(fmt::format("{} is cut: it ends after {} bytes, within its header; download it again", source_,
                                  bytes_.size()));
    }
    position_ += count;
    return since(position_ - count);
  }

  template <typename Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  template <typename Number = std::uint64_t>
  std::size_t count(std::size_t most, std::string_view things) {
    const auto value = number<Number>();
    if (value > most) reject(fmt::format("it declares {} {}, but the limit is {}", value, things, most));
    return value;
  }

  std::string_view name() { return take(count(kMaxNameBytes, "bytes in a name")); }

  [[noreturn]] void reject(std::string_view reason) const { fail(ErrorKind::bad_file, "{}: {}", source_, reason); }

 private:
  std::string_view bytes_;
  std::string_view source_;
  std::size_t position_ = 0;
};

void read_preamble(Cursor& cursor) {
  if (cursor.take(kMagic.size()) != kMagic) cursor.reject("it does not start as a GGUF file does; download it again");
  const auto version = cursor.number<std::uint32_t>();
  if (version == 2 << 24 || version == 3 << 24) cursor.reject("it is big-endian; use the little-endian file");
  if (version != 2 && version != 3) {
    cursor.reject(fmt::format("it has GGUF version {}, but the supported versions are 2 and 3", version));
  }
}

ValueType read_value_type(Cursor& cursor, std::string_view key) {
  const auto type = cursor.number<ValueType>();
  if (type > ValueType::f64) {
    cursor.reject(fmt::format("'{}' has the unknown type {}", shown(key), static_cast<std::uint32_t>(type)));
  }
  return type;
}

void read_key(Cursor& cursor, Metadata& metadata) {
  const std::string_view key = cursor.name();
  Metadata::Stored values{read_value_type(cursor, key)};
  if (values.type == ValueType::array) {
    values.type = read_value_type(cursor, key);
    values.count = cursor.count(kMaxListLength, "values in a list");
  }
  if (values.type == ValueType::array) metadata.reject(shown(key), "is a list of lists, which is not supported");
  const std::size_t start = cursor.position();
  if (values.type == ValueType::string) {
    for (std::size_t index = 0; index < values.count; ++index) cursor.take(cursor.number<std::uint64_t>());
  } else {
    cursor.take(values.count * size_of(values.type));
  }
  values.bytes = cursor.since(start);
  metadata.add(key, values);
}

const TensorType& read_tensor_type(Cursor& cursor, std::string_view tensor) {
  const auto number = cursor.number<std::uint32_t>();
  const auto* type = std::ranges::find(kTensorTypes, number, &TensorType::number);
  if (type != kTensorTypes.end() && type->format) return *type;
  std::vector<std::string_view> supported;
  for (const TensorType& one : kTensorTypes) {
    if (one.format) supported.push_back(one.name);
  }
  cursor.reject(fmt::format("tensor {} has type {}, which is not supported; choose a file of types {}", shown(tensor),
                            type == kTensorTypes.end() ? std::to_string(number) : type->name,
                            fmt::join(supported, ", ")));
}

TensorPlace read_tensor(Cursor& cursor) {
  TensorPlace tensor{cursor.name()};
  const auto reject = [&](std::string_view reason) {
    cursor.reject(fmt::format("tensor {} {}", shown(tensor.name), reason));
  };
  std::int64_t elements = 1;
  for (std::size_t left = cursor.count<std::uint32_t>(kMaxDimensions, "dimensions in a tensor"); left > 0; --left) {
    const auto extent = cursor.number<std::int64_t>();
    if (extent < 1 || extent > kMaxExtent) reject(fmt::format("has a dimension of {}", extent));
    if (extent > kMaxElements / elements) reject(fmt::format("has more than {} elements", kMaxElements));
    elements *= extent;
    tensor.shape.insert(tensor.shape.begin(), extent);
  }
  if (tensor.shape.empty()) tensor.shape = {1};

  const TensorType& type = read_tensor_type(cursor, tensor.name);
  const FormatFacts block = facts_of(*type.format);
  if (tensor.shape.back() % block.columns != 0) {
    reject(fmt::format("has rows of {}, but {} comes in blocks of {}", tensor.shape.back(), type.name, block.columns));
  }
  tensor.type = type.name;
  tensor.bytes = elements / block.columns * block.bytes;
  tensor.offset = cursor.number<std::uint64_t>();
  if (tensor.offset > kMaxOffset) reject(fmt::format("starts at byte {}, which no file reaches", tensor.offset));
  return tensor;
}

/// The file counts offsets from the first aligned byte after its header.
void place_tensors(const Cursor& cursor, Header& header) {
  const int alignment = header.metadata.get("general.alignment", kDefaultAlignment);
  if (alignment < 1 || !std::has_single_bit(static_cast<unsigned>(alignment))) {
    header.metadata.reject("general.alignment", fmt::format("is {}, but must be a power of two", alignment));
  }
  const std::uint64_t data_start = round_up<std::uint64_t>(cursor.position(), alignment);
  std::ranges::sort(header.tensors, {}, &TensorPlace::offset);
  std::uint64_t end = 0;
  for (TensorPlace& tensor : header.tensors) {
    tensor.offset += data_start;
    if (tensor.offset < end) cursor.reject(fmt::format("tensor {} overlaps another", shown(tensor.name)));
    end = tensor.offset + tensor.bytes;
  }
}

}  // namespace

Header parse_header(std::span<const std::byte> start, std::string_view source) {
  Cursor cursor(start, source);
  read_preamble(cursor);
  const std::size_t tensors = cursor.count(kMaxTensors, "tensors");
  const std::size_t keys = cursor.count(kMaxKeys, "keys");
  Header header{Metadata(std::string(source))};
  for (std::size_t key = 0; key < keys; ++key) read_key(cursor, header.metadata);
  for (std::size_t tensor = 0; tensor < tensors; ++tensor) header.tensors.push_back(read_tensor(cursor));
  place_tensors(cursor, header);
  return header;
}

}  // namespace quire::gguf
