#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/input.h"
#include "text/reply/literals.h"
#include "text/reply/output.h"
#include "text/reply/spec.h"

namespace quire::reply {

/// What the steps of one reply's parser share.
struct Context {
  /// One of the format's layouts, with what follows from it.
  struct Layout {
    const CallLayout& markup;
    std::string trigger;
    bool is_doubtful = false;
    bool is_bare = false;
  };

  Context(ReplySpec given, const std::set<std::string>& special_markers);

  /// How a marker that is one token appears in the input.
  std::string_view spelled(std::string_view marker) const {
    const auto found = special.find(marker);
    return found == special.end() ? marker : found->second;
  }

  /// Whether the text has ended where the model did not mean it to.
  bool was_cut() const { return cut && input.ran_out(); }

  ReplySpec spec;               ///< Its markup is spelled as in the input.
  std::vector<Layout> layouts;  ///< None without tools.
  std::map<std::string, std::string, std::less<>> special;
  Input input;
  Output output{input};
  const JsonSink arguments = [this](std::string_view text) { output.add_arguments(text); };
  bool thinking = false;
  bool cut = false;
};

/// Whether calls may open at a distance from the cursor.
Step<bool> sees_call(Context& context, std::size_t ahead);

/// Reads the calls that open at the cursor, in the first layout that fits them. If none does, or if they break off, it
/// gives false, and what it has passed is content.
Step<bool> read_calls(Context& context);

/// Both read the open call's arguments, and throw Malformed. The second leaves their object open.
Step<> read_json_arguments(Context& context);
Step<> read_listed_arguments(Context& context, const CallLayout& layout);

/// Stops the reply if it may make no further call.
void stop_after_last_call(Context& context);

/// Reads a whole reply of GPT-OSS.
Step<> read_harmony(Context& context);

}  // namespace quire::reply
