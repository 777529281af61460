#pragma once

#include <map>
#include <string>
#include <string_view>

#include "text/reply/input.h"
#include "text/reply/output.h"
#include "text/reply/spec.h"

namespace quire::reply {

/// What the steps of one reply's parser share.
struct Context {
  /// How a marker appears in the input.
  std::string_view spelled(std::string_view marker) const {
    const auto found = special.find(marker);
    return found == special.end() ? marker : found->second;
  }

  /// Whether the text has ended where the model did not mean it to.
  bool was_cut() const { return cut && input.ran_out(); }

  ReplySpec spec;
  std::map<std::string, std::string, std::less<>> special;
  Input input;
  Output output{input};
  bool thinking = false;
  bool cut = false;
};

/// Whether a call opens at a distance from the cursor.
Step<bool> sees_call(Context& context, std::size_t ahead);

/// Reads the calls that one opening marker leads to. Throws Malformed, but only once it has passed something.
Step<> read_calls(Context& context);

/// Reads a JSON object as the open call's arguments.
Step<> read_json_arguments(Context& context);

/// Reads one call of Gemma 4, from its opening marker.
Step<> read_gemma_call(Context& context);

/// Passes the marker that ends a call. A model that ends its turn has ended its call too, with or without it.
Step<> read_closing(Context& context, std::string_view marker);

/// Stops the reply if it may make no further call.
void stop_after_last_call(Context& context);

/// Reads a whole reply of GPT-OSS.
Step<> read_harmony(Context& context);

}  // namespace quire::reply
