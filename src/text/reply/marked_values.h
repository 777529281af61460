#pragma once

#include <string>
#include <string_view>

#include "text/reply/literals.h"

/// Reads values as Gemma writes them: `{a:<|"|>text<|"|>,b:[1,{c:true}]}`. Keys have no quotes, and a string has no
/// escapes, since its `quote` is a token. The readers throw Malformed.
namespace quire::reply {

/// Writes the value as JSON, as `copy_value` does.
Step<> copy_marked_value(Input& input, std::string_view quote, const JsonSink& sink, int depth);

/// Passes the colon too. One that no value follows is part of the key, as in `xml:lang`.
Step<std::string> read_marked_key(Input& input, std::string_view quote);

}  // namespace quire::reply
