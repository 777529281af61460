#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace quire {

/// What surrounds the text that is to be filled in.
struct Infill {
  /// Another file of the project, or a part of one.
  struct File {
    std::string name;
    std::string text;
  };

  std::string suffix;
  std::vector<File> context;
  std::string field = "suffix";  ///< What errors call it.
};

/// Fill in the middle (FIM): how a model was trained to write the text between a prefix and a suffix.
class InfillFormat {
 public:
  /// Goes by the tokens that the vocabulary has. Nothing if it has none for this.
  static std::optional<InfillFormat> find(const Tokenizer& tokenizer);

  /// No text of the request becomes one of those tokens. Throws as Tokenizer::encode does.
  std::vector<TokenId> encode(std::string_view prefix, const Infill& infill, std::size_t most_tokens) const;

  /// Any of them ends the middle.
  const std::vector<TokenId>& markers() const { return markers_; }

 private:
  struct Spelling;

  InfillFormat(Tokenizer tokenizer, const Spelling& spelling);

  Tokenizer tokenizer_;
  const Spelling* spelling_;
  std::string_view file_separator_;  ///< Or empty.
  std::vector<TokenId> markers_;
};

}  // namespace quire
