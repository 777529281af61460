#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/gguf/files.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"
#include "formats/gguf/tokens.h"
#include "models/gguf/model.h"
#include "models/gguf/projector.h"
#include "models/model.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

using Bytes = std::span<const std::byte>;

void expect_bad_file(const auto& read) {
  try {
    read();
  } catch (const Error& error) {
    check(error.kind() == ErrorKind::bad_file, "a bad file gave another kind of error");
  }
}

gguf::Files open(Bytes input, gguf::Files::Extent extent) {
  return gguf::Files("input.gguf", extent, [&](const std::string& /*name*/) {
    Mapping copy = Mapping::anonymous(input.size());
    std::ranges::copy(input, copy.data());
    return copy;
  });
}

/// Reads the input itself, since the sanitizer does not know where a mapping's content ends.
void read_tokenizer(Bytes input) {
  const gguf::Header header = gguf::parse_header(input, "input");
  const Tokenizer tokenizer = Tokenizer::from_gguf(header.metadata);
  const std::vector<TokenId> tokens =
      tokenizer.encode("<|im_start|>Hello  the wörld 123\n▁", {.add_special_tokens = true});
  for (const TokenId token : tokens) check(token >= 0 && token < tokenizer.size(), "a token is outside the vocabulary");
  check(utf8::is_valid(tokenizer.decode(tokens)), "decoding gave invalid UTF-8");
}

void read_generation(Bytes input) {
  gguf::read_generation_config(gguf::parse_header(input, "input").metadata);
}

void read_model(Bytes input) {
  describe_model(gguf::read_config(open(input, gguf::Files::Extent::headers)));
}

void read_tensors(Bytes input) {
  gguf::Tensors(open(input, gguf::Files::Extent::headers)).names();
  const gguf::Files files = open(input, gguf::Files::Extent::whole);
  const gguf::Tensors tensors(files);
  std::size_t total = 0;
  for (const std::string& name : tensors.names()) total += tensors.get(name, {}).tensor.bytes.size();
  check(total <= input.size(), "the tensors are larger than their file");
}

/// Reads the input as the projector of each model that takes one, and as a model that may take one.
void read_projector(Bytes input) {
  const gguf::Files files = open(input, gguf::Files::Extent::headers);
  if (!gguf::is_projector(files.metadata())) gguf::takes_projector(files);
  for (const char* name : {"smolvlm", "qwen3_vl", "qwen3_5_vision"}) {
    const gguf::Files model(fmt::format("{}/gguf/{}.gguf", QUIRE_FIXTURES, name), gguf::Files::Extent::headers);
    expect_bad_file([&] {
      const gguf::Projector projector(model, files);
      describe_model(gguf::read_config(model, &projector), projector.preprocessor());
      gguf::Tensors(model, &projector).names();
    });
  }
}

void read_name(Bytes input) {
  const std::string name(reinterpret_cast<const char*>(input.data()), std::min<std::size_t>(input.size(), 64));
  gguf::projector_among({name, "mmproj-" + name + ".gguf", "a.gguf"}, name);
  gguf::choose(gguf::models_among({name, "a-Q4_K_M.gguf"}), name.substr(name.size() / 2), "input", "");
}

}  // namespace
}  // namespace quire

/// Reads the input as each thing that a GGUF file describes. The headers in tests/fixtures/gguf are the seeds.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  for (const auto read : {read_tokenizer, read_generation, read_model, read_tensors, read_projector, read_name}) {
    expect_bad_file([&] { read(std::as_bytes(std::span(data, size))); });
  }
  return 0;
}
