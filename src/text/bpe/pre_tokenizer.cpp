#include "text/bpe/pre_tokenizer.h"

#include "text/bpe/byte_alphabet.h"

namespace quire::bpe {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

/// Whether two neighbouring stretches, each a match or not, belong to one piece.
bool joins(Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case Behavior::merged_with_previous:
      return !left_matches && right_matches;
    case Behavior::merged_with_next:
      return left_matches && !right_matches;
    case Behavior::contiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

/// Takes each piece through the remaining steps as soon as it is found, so that no list of pieces is ever held.
class Walk {
 public:
  Walk(const PreTokenizer& pre_tokenizer, const std::function<void(std::string_view)>& visit)
      : pre_tokenizer_(pre_tokenizer), visit_(visit) {}

  void enter(std::size_t step, Piece piece) {
    if (piece.text.empty()) return;
    if (step == pre_tokenizer_.steps.size()) return visit_(piece.text);
    std::visit([&](const auto& kind) { run(kind, step + 1, piece); }, pre_tokenizer_.steps[step]);
  }

 private:
  void run(const PreTokenizer::Split& split, std::size_t next, Piece piece) {
    ByteRange open;
    bool last_matched = false;
    const auto close = [&] {
      if (split.behavior != Behavior::removed || !last_matched) enter(next, piece.slice(open));
      open.begin = open.end;
    };
    const auto extend = [&](std::size_t end, bool matched) {
      if (!joins(split.behavior, last_matched, matched)) close();
      open.end = end;
      last_matched = matched;
    };
    const auto on_match = [&](ByteRange match) {
      if (match.begin > open.end) extend(match.begin, split.invert);
      extend(match.end, !split.invert);
    };
    split.pattern.for_each_match(piece.text, std::cref(on_match));
    if (open.end < piece.text.size()) extend(piece.text.size(), split.invert);
    close();
  }

  void run(const PreTokenizer::MarkSpaces& mark, std::size_t next, Piece piece) {
    using enum PreTokenizer::MarkSpaces::Prepend;
    const bool wanted = mark.prepend == always || (mark.prepend == first && piece.starts_text);
    const bool present = piece.text.starts_with(' ') || piece.text.starts_with(mark.marker);
    std::string marked = wanted && !present ? mark.marker : "";
    for (const char byte : piece.text) {
      if (byte == ' ') {
        marked += mark.marker;
      } else {
        marked += byte;
      }
    }
    enter(next, {marked, piece.starts_text});
  }

  void run(const PreTokenizer::SpellBytes& /*step*/, std::size_t next, Piece piece) {
    std::string spelling;
    append_byte_spelling(spelling, piece.text);
    enter(next, {spelling, piece.starts_text});
  }

  const PreTokenizer& pre_tokenizer_;
  const std::function<void(std::string_view)>& visit_;
};

}  // namespace

void PreTokenizer::for_each_word(Piece piece, const std::function<void(std::string_view)>& visit) const {
  Walk(*this, visit).enter(0, piece);
}

}  // namespace quire::bpe
