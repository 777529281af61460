#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/text.h"

namespace quire::jinja {

/// Wide enough for every signed and unsigned integer of a request.
using Integer = __int128_t;

/// How deep lists and dicts may lie in each other. It bounds the recursion that compares and frees them.
inline constexpr int kMaxValueDepth = 256;

/// What a missing variable, attribute or item gives. It prints as nothing, is false, and iterates as empty; most other
/// uses are errors.
struct Undefined {
  Text name;
};

struct None {};

class List;
class Dict;
class Object;

/// A Python value. Copies share their content, which is immutable but for an Object's.
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> Bool>
  Value(Bool boolean) : data_(boolean) {}
  Value(int integer) : data_(Integer{integer}) {}
  Value(std::int64_t integer) : data_(Integer{integer}) {}
  Value(std::size_t integer) : data_(Integer{integer}) {}
  Value(Integer integer) : data_(integer) {}
  Value(double real) : data_(real) {}
  Value(Text text) : data_(std::move(text)) {}
  Value(List list);
  Value(Dict dict);
  template <std::derived_from<Object> Derived>
  Value(std::shared_ptr<Derived> object) : data_(std::shared_ptr<Object>(std::move(object))) {}

  /// For Undefined, None, bool, Integer, double and Text.
  template <typename Type>
  bool is() const {
    return std::holds_alternative<Type>(data_);
  }

  /// Each is null for a value of another type.
  const Text* text() const { return std::get_if<Text>(&data_); }
  const List* list() const { return shared<const List>(); }
  const Dict* dict() const { return shared<const Dict>(); }
  Object* object() const { return shared<Object>(); }

  /// As in Python, a bool is an integer, and an integer is a number.
  std::optional<Integer> integer() const;
  std::optional<double> number() const;

  /// Each stops the rendering for a value of another type.
  const Text& as_text() const;
  const Dict& as_dict() const;
  double as_number() const;
  /// Saturates far beyond any size, and far enough from overflow for sums.
  std::int64_t as_index() const;

  void require_defined() const;
  [[noreturn]] void reject(std::string_view expected) const;

  bool truthy() const;
  std::string_view type_name() const;
  int depth() const;

 private:
  template <typename Type>
  Type* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<Type>>(&data_);
    return pointer ? pointer->get() : nullptr;
  }

  std::variant<Undefined, None, bool, Integer, double, Text, std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<Object>>
      data_;
};

/// Any of Python's sequences and iterators. They differ in how they print and in what they allow.
class List {
 public:
  enum class Kind { list, tuple, range, dict_keys, dict_values, dict_items, generator };

  explicit List(Budget& budget, Kind kind = Kind::list);
  List(Budget& budget, Kind kind, std::span<const Value> items);

  void push(Value item);

  Kind kind() const { return kind_; }
  bool is_indexable() const { return kind_ <= Kind::range; }
  int depth() const { return depth_; }
  std::span<const Value> items() const { return items_; }

  /// At most `count` items. A generator gives each of its items only once.
  std::span<const Value> take(std::size_t count = SIZE_MAX) const;

 private:
  MemoryCharge charge_;
  Kind kind_;
  int depth_ = 1;
  std::vector<Value> items_;
  mutable std::size_t taken_ = 0;
};

/// Keeps its keys in the order of their first insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  explicit Dict(Budget& budget);

  void set(Value key, Value value);

  /// Null if the key is absent.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;

  int depth() const { return depth_; }
  std::span<const Entry> entries() const { return entries_; }

  /// One of the three `dict_` kinds of list.
  List view(List::Kind kind) const;

 private:
  template <typename Matches, typename Hash>
  const Value* search(Matches matches, Hash hash) const;

  MemoryCharge charge_;
  int depth_ = 1;
  std::vector<Entry> entries_;
  std::multimap<std::size_t, std::size_t> by_hash_;  ///< Empty while a linear search is quicker.
};

struct Builtin;
class Call;

/// A value with behaviour: a function, a macro, a namespace or a loop.
class Object {
 public:
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(std::string_view /*name*/) { return std::nullopt; }
  virtual const Builtin* method(std::string_view /*name*/) const { return nullptr; }
  virtual bool is_callable() const { return false; }
  virtual Value call(Call& call);

  /// Not below the depth of any value that the object owns.
  virtual int depth() const { return 0; }
};

/// What a `for` loop over a value sees: a list's items, a dict's keys or a string's characters.
class Items {
 public:
  Items(const Value& iterable, Budget& budget, std::size_t max_count = SIZE_MAX);

  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  std::size_t size() const { return items_.size(); }
  const Value& operator[](std::size_t index) const { return items_[index]; }
  int depth() const { return owner_.depth(); }

 private:
  Value owner_;
  std::span<const Value> items_;
};

Value make_pair(Value first, Value second, Budget& budget);

/// Python's `==`.
bool equal(const Value& left, const Value& right, Budget& budget);

/// Python's `<` and its kin. Stops the rendering for values that have no order.
std::partial_ordering compare(const Value& left, const Value& right, Budget& budget);

}  // namespace quire::jinja
