#pragma once

#include <cstddef>

#include "text/jinja/value.h"

/// Looking into values. What is absent is Undefined, but looking into Undefined stops the rendering.
namespace quire::jinja {

/// `value.name`: a method or attribute, or else the item of that name.
Value get_attribute(const Value& value, const Text& name);

/// `value[key]`: an item, or else the method or attribute of that name.
Value get_item(const Value& value, const Value& key, Budget& budget);

/// Each bound is an integer or None.
struct Slice {
  Value start = None{};
  Value stop = None{};
  Value step = None{};
};

/// `value[start:stop:step]`.
Value get_slice(const Value& value, const Slice& slice, Budget& budget);

/// Python's `len`.
std::size_t length(const Value& value, Budget& budget);

}  // namespace quire::jinja
