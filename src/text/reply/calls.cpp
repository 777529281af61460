#include <algorithm>
#include <utility>

#include "text/reply/context.h"
#include "text/reply/signatures.h"

namespace quire::reply {
namespace {

/// Reads calls in one layout. Its steps throw Malformed.
class CallReader {
 public:
  CallReader(Context& context, const Context::Layout& layout)
      : context_(context),
        input_(context.input),
        output_(context.output),
        layout_(layout.markup),
        is_doubtful_(layout.is_doubtful),
        envelope_(layout_.envelope()) {}

  /// Reads all that one trigger leads to.
  Step<> read() {
    const bool is_enclosed = !layout_.opening.empty() || !layout_.closing.empty();
    co_await read_slots(layout_.opening);
    while (true) {
      co_await read_call();
      const bool is_separated = co_await input_.take_markup(layout_.separator);
      // Such calls each have their trigger.
      if (!is_enclosed) co_return;
      if (!is_separated && !trimmed(layout_.separator).empty()) break;
      if (!co_await sees_further_call()) break;
      stop_after_last_call(context_);
    }
    co_await read_ending(layout_.closing);
  }

 private:
  Step<> read_call() {
    const bool is_json = layout_.shape == ArgumentShape::json;
    co_await read_slots(envelope_ ? envelope_->before : layout_.head);
    if (envelope_) {
      co_await read_envelope();
    } else if (is_json) {
      co_await read_json_arguments(context_);
    } else {
      co_await read_listed_arguments(context_, layout_);
    }
    const std::string_view tail = envelope_ ? envelope_->after : layout_.tail;
    if (before_slots(tail) == tail) {
      co_await read_ending(tail);
    } else {
      co_await read_slots(tail);
    }
    if (output_.call_name().empty()) throw Malformed();
    if (!is_json) output_.add_arguments("}");
    output_.end_call();
  }

  Step<bool> sees_further_call() {
    const std::string_view start = envelope_ ? first_unit(layout_.head) : trimmed(before_slots(layout_.head));
    if (co_await input_.measure(layout_.closing) > 0) co_return false;
    if (!start.empty() && !is_slot(start)) co_return co_await input_.measure(start) > 0;
    co_return !co_await input_.sees_end();
  }

  /// Passes markup, and takes the call's name and id from it.
  Step<> read_slots(std::string_view markup) {
    std::string_view rest = markup;
    while (!rest.empty()) {
      const std::string_view unit = take_unit(rest);
      if (is_slot(unit)) {
        const std::string ends = ends_of_slot(rest);
        std::string word = co_await input_.name(ends);
        fill(unit, std::move(word));
      } else if (!is_space(unit.front())) {
        co_await input_.expect(unit);
      }
    }
  }

  /// The bytes that end the word in a slot, which `rest` follows. It may hold spaces only if it has a delimiter.
  std::string ends_of_slot(std::string_view rest) const {
    std::string ends = "<{[\"";
    if (!rest.empty() && !is_space(rest.front())) return ends + rest.front();
    ends += " \t(";
    for (const std::string_view next : {first_unit(layout_.before_value), first_unit(layout_.tail)}) {
      if (!next.empty() && !holds(kShortIdCharacters, next.substr(0, 1))) ends += next.front();
    }
    return ends;
  }

  void fill(std::string_view slot, std::string word) {
    if (slot == kNameSlot)
      name_call(std::move(word));
    else if (slot == kIdSlot)
      output_.label_call(std::move(word));
    else if (word.find_first_not_of("0123456789") != std::string::npos)
      throw Malformed();
  }

  void name_call(std::string name) {
    const bool is_renamed = !output_.call_name().empty() && output_.call_name() != name;
    if (is_renamed || (is_doubtful_ && context_.spec.tools->find(name) == nullptr)) throw Malformed();
    output_.name_call(std::move(name));
  }

  /// Passes the markup that ends a call, or all calls. Models leave out some of its tags, and all if their turn ends.
  Step<> read_ending(std::string_view markup) {
    bool has_tag = false;
    bool lacks_tag = false;
    while (!markup.empty()) {
      const std::string_view unit = take_unit(markup);
      if (is_space(unit.front())) continue;
      if (co_await input_.take_markup(unit)) {
        has_tag |= is_tag(unit);
        continue;
      }
      const bool has_ended = co_await input_.sees_end();
      const bool is_in_call = !output_.call_name().empty();
      if (context_.was_cut() || (!is_tag(unit) && (is_in_call || !has_ended))) throw Malformed();
      if (has_ended) co_return;
      lacks_tag = true;
    }
    if (lacks_tag && !has_tag) throw Malformed();
  }

  /// Its members may come in any order, and under their usual keys too. A doubtful one might be an answer in JSON, so
  /// it must have its arguments.
  Step<> read_envelope() {
    bool has_arguments = false;
    co_await input_.expect("{");
    while (true) {
      const std::string key = co_await read_string(input_, kMaxNameBytes);
      co_await input_.expect(":");
      if (key == envelope_->arguments_key || key == "arguments" || key == "parameters") {
        if (std::exchange(has_arguments, true)) throw Malformed();
        co_await read_wrapped_arguments();
      } else {
        co_await read_other_member(key);
      }
      co_await input_.skip_space();
      if (!co_await input_.take(",")) break;
    }
    co_await input_.expect("}");
    if (output_.call_name().empty() || (is_doubtful_ && !has_arguments)) throw Malformed();
    if (!has_arguments) output_.add_arguments("{}");
  }

  Step<> read_other_member(const std::string& key) {
    const bool is_name = key == envelope_->name_key || key == "name";
    if (is_name || key == "id" || (!key.empty() && key == envelope_->id_key)) {
      std::string word = co_await read_string(input_, kMaxNameBytes);
      co_return fill(is_name ? kNameSlot : kIdSlot, std::move(word));
    }
    if (key != "type" && !holds(envelope_->members, '"' + key + '"')) throw Malformed();
    std::size_t bytes = 0;
    const JsonSink ignore = [&bytes](std::string_view text) {
      bytes += text.size();
      if (bytes > kMaxNameBytes) throw Malformed();
    };
    co_await copy_value(input_, Notation::json, ignore);
  }

  /// Some models write `null` for no arguments, or the object inside a string as OpenAI's API does.
  Step<> read_wrapped_arguments() {
    co_await input_.skip_space();
    if (co_await input_.take("null")) co_return output_.add_arguments("{}");
    if (!co_await input_.sees("\"")) co_return co_await read_json_arguments(context_);
    const std::string text = co_await read_string(input_, kMaxUndecidedBytes);
    const std::optional<std::string> json = json_of_literal(text, Notation::json);
    if (!json || !json->starts_with('{')) throw Malformed();
    output_.add_arguments(*json);
  }

  Context& context_;
  Input& input_;
  Output& output_;
  const CallLayout& layout_;
  bool is_doubtful_;
  std::optional<Envelope> envelope_;
};

bool may_open(const Context& context, const Context::Layout& layout) {
  return !layout.is_bare || (!context.output.has_content() && context.spec.start != ReplyStart::continued);
}

}  // namespace

Step<bool> sees_call(Context& context, std::size_t ahead) {
  Input& input = context.input;
  for (const Context::Layout& layout : context.layouts) {
    if (!may_open(context, layout)) continue;
    if (!co_await input.sees(layout.trigger, ahead)) continue;
    if (!layout.trigger.empty()) co_return true;
    // Such a call starts with its name.
    const int next = co_await input.peek(ahead);
    if (kShortIdCharacters.find(static_cast<char>(next)) != std::string_view::npos) co_return true;
  }
  co_return false;
}

Step<bool> read_calls(Context& context) {
  Input& input = context.input;
  Output& output = context.output;
  const int begun = output.calls_begun();
  const std::size_t start = input.since_mark().size();
  std::size_t furthest = start + 1;
  for (const Context::Layout& layout : context.layouts) {
    input.seek(start);
    if (!may_open(context, layout)) continue;
    if (!co_await input.sees(layout.trigger)) continue;
    CallReader reader(context, layout);
    try {
      co_await reader.read();
      co_return true;
    } catch (const Malformed&) {
      const bool is_reported = output.calls_begun() > begun || output.stopped();
      // What is left of a cut call is a piece of a marker.
      if (is_reported && context.was_cut()) input.mark();
      if (is_reported || (context.was_cut() && !output.call_name().empty())) {
        output.abandon_call(context.was_cut());
        co_return false;
      }
      furthest = std::max(furthest, input.since_mark().size());
      output.forget_call();
    }
  }
  input.seek(furthest);
  output.write(ReplyEvent::Kind::content, input.since_mark());
  co_return false;
}

void stop_after_last_call(Context& context) {
  if (context.spec.single_call && context.output.calls_ended() > 0) context.output.stop();
}

}  // namespace quire::reply
