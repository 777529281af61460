#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/description.h"
#include "text/grammar/speller.h"

namespace quire::grammar {

/// The routines for the rules of an ArgumentSyntax.
struct ArgumentRoutines {
  NodeId before_name;
  NodeId after_name;
  NodeId after_value;
  NodeId separator;
  std::optional<NodeId> quote;
  std::optional<NodeId> after_closing_name;
  ByType<NodeId> before_type;
};

/// Writes the punctuation, strings and constants of a schema's values: as JSON, or as its ArgumentSyntax has them.
/// Openings and keys are shared routines, so the readings of many cases that start alike run as one.
class Notation {
 public:
  struct Strings {
    Automaton texts;
    std::optional<int> most;
  };

  Notation(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines, NetworkBuilder& network,
           Speller& speller, Allowance& allowance);

  bool has_json_strings() const { return !quote_; }

  // These give routines, which take the white space after them. A key has its colon.
  NodeId gap() const { return gap_; }
  NodeId comma() const { return comma_; }
  NodeId comma_after_new_item() { return network_.after_new_item(',', after_comma_); }
  NodeId array_opening() const { return array_opening_; }
  NodeId object_opening() const { return object_opening_; }
  NodeId key(std::string_view name);
  NodeId key(const Strings& names);

  // These give a node from which the value is read, before going on at `next`.
  NodeId constant(const Json& value, NodeId next, bool is_argument = false);
  NodeId string(const Strings& strings, NodeId next, bool is_argument = false);

 private:
  LiteralStyle style(bool is_argument) const;
  NodeId raw_string(const Strings& strings, NodeId next);
  NodeId gap_routine();
  Strings only(std::string_view text);

  const Description::Schema& schema_;
  NetworkBuilder& network_;
  Speller& speller_;
  Allowance& allowance_;
  std::optional<NodeId> quote_;
  bool tracks_items_;  ///< The tracker of unique items reads only JSON's strings.
  NodeId gap_;
  NodeId after_comma_;
  NodeId comma_;
  NodeId colon_;
  NodeId array_opening_;
  NodeId object_opening_;
  std::map<std::string, NodeId, std::less<>> keys_;
};

}  // namespace quire::grammar
