#pragma once

#include <string_view>

#include "text/jinja/runtime.h"

/// What templates can call, by name. Each lookup gives null for a name that it lacks.
namespace quire::jinja {

const Builtin* find_filter(std::string_view name);

/// The part of find_filter that works on the items of a sequence.
const Builtin* find_sequence_filter(std::string_view name);

const Builtin* find_test(std::string_view name);

const Builtin* find_method(const Value& subject, std::string_view name);

const Builtin* find_global(std::string_view name);

/// Whether this is a Python method that changes a list or dict, which the sandbox of `transformers` hides.
bool is_mutating_method(const Value& subject, std::string_view name);

struct ListChange {
  Value list;
  Value result;
};

/// What `append` and `pop` make of a list, which itself stays as it is.
ListChange append_item(const List& list, Call& call);
ListChange pop_item(const List& list, Call& call);

}  // namespace quire::jinja
