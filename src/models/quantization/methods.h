#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/index.h"
#include "models/quantization/stored_matrix.h"

// Each method of quantisation has a file, which reads its part of a config (`describe_`) and its tensors (`read_`).
// Every failure is an Error(bad_file).

namespace quire::quant {

using Form = Quantization::Form;
using Method = Quantization::Method;

void describe_mlx(const Config& section, Quantization& quantization);
void describe_fp8(const Config& section, Quantization& quantization);
void describe_awq(const Config& section, Quantization& quantization);
void describe_gptq(const Config& section, Quantization& quantization);
void describe_compressed_tensors(const Config& section, Quantization& quantization);
void describe_modelopt(const Config& section, Quantization& quantization);

StoredRows read_mlx(const StoredMatrix& matrix, const NamedTensor& codes);
StoredRows read_awq_or_gptq(const StoredMatrix& matrix, const NamedTensor& codes);
StoredRows read_compressed_integers(const StoredMatrix& matrix, const NamedTensor& codes);

/// NVFP4 and MXFP4, as ModelOpt and compressed-tensors both store them.
StoredRows read_fp4(const StoredMatrix& matrix, const NamedTensor& codes);

/// Only the format and scales, as the codes lie like floats.
StoredRows read_fp8(const StoredMatrix& matrix, const NamedTensor& codes);

// What the methods' configs share.

inline constexpr std::string_view kOtherModels =
    "use a GGUF of this model, or the unquantised one with --quantize q8_0 or q4";

/// The side of FP8's blocks, where a config gives none.
inline constexpr int kUsualBlock = 128;

/// Says that `key` is `value`, what is supported in its place, and what to do.
[[noreturn]] void refuse(const Config& section, std::string_view key, std::string_view value,
                         std::string_view supported);

/// The first of these keys' strings, in lower case; or nothing.
std::string read_name(const Config& section, std::initializer_list<std::string_view> keys);

/// Each of these keys must be absent, or be one of `names` in any letter case.
void require_name(const Config& section, std::initializer_list<std::string_view> keys,
                  std::initializer_list<std::string_view> names);

/// A multiple of 32, or `Form::kAll` for -1.
int read_group_size(const Config& section, std::string_view key, int fallback);

/// The rows and columns of an FP8 block.
Form read_block_form(const Config& section, std::string_view key);

/// Adds a last rule that leaves these modules as floats, besides embeddings and routers, which are no `nn.Linear`.
void leave_plain(Quantization& quantization, std::initializer_list<std::string_view> modules);

/// The `config_groups` of compressed-tensors, which ModelOpt writes too.
void describe_groups(const Config& section, Quantization& quantization);

// What the integer methods share.

constexpr std::int64_t words_for(std::int64_t codes, std::int64_t bits) {
  return divide_up<std::int64_t>(codes * bits, 32);
}

/// Nothing for a width that is not supported.
std::optional<WeightFormat> integer_format(std::int64_t bits, bool symmetric);

/// The form for the config's width, which is under `key`.
Form read_integer_form(const Config& section, std::string_view key, int fallback, bool symmetric, int group);

/// The bits of each code, if a row's codes take `words`. The width must be supported.
int read_integer_bits(const StoredMatrix& matrix, const NamedTensor& codes, std::int64_t words);

/// Gives `rows` their format. It is a symmetric one if `zeros` is null, or if the config says so and they agree.
void choose_integer_format(const StoredMatrix& matrix, int bits, const NamedTensor* zeros, StoredRows& rows);

/// Reads the group of each column from the tensor `name`, if there is one, and gives `rows` the order that brings each
/// group's columns together.
void read_column_order(const StoredMatrix& matrix, const std::string& name, StoredRows& rows);

}  // namespace quire::quant
