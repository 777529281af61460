#include "text/jinja/print.h"

#include <cmath>
#include <list>

#include "base/json_writer.h"
#include "text/jinja/runtime.h"

namespace quire::jinja {
namespace {

std::string repr_of_number(const Value& number) {
  if (number.integer()) return fmt::format("{}", *number.integer());
  if (std::isnan(*number.number())) return "nan";
  // fmt picks the same digits and notation as Python, but leaves the point off a whole number.
  std::string digits = fmt::format("{}", *number.number());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

void write_string_repr(TextBuilder& out, const Text& text) {
  const auto holds = [&](char quote) { return text.view().find(quote) != std::string_view::npos; };
  const std::string_view quote = holds('\'') && !holds('"') ? "\"" : "'";
  out.append(quote);
  out.append_mapped(text, [&](char32_t character, std::size_t /*offset*/, std::string& mapped) {
    if (const std::size_t at = std::u32string_view(U"\\\n\r\t").find(character); at != std::u32string_view::npos) {
      mapped += {'\\', "\\nrt"[at]};
      return;
    }
    if (character == static_cast<char32_t>(quote.front())) mapped += '\\';
    if (is_printable(character)) return utf8::append(mapped, character);
    const auto number = static_cast<unsigned>(character);
    mapped += number <= 0xFF     ? fmt::format("\\x{:02x}", number)
              : number <= 0xFFFF ? fmt::format("\\u{:04x}", number)
                                 : fmt::format("\\U{:08x}", number);
  });
  out.append(quote);
}

void write_repr(TextBuilder& out, const Value& value);

void write_list_repr(TextBuilder& out, const List& list, std::string_view type_name) {
  const bool tuple = list.kind() == List::Kind::tuple;
  const bool plain = tuple || list.kind() == List::Kind::list;
  if (list.kind() == List::Kind::generator) return out.append("<generator>");
  if (!plain) out.append(std::string(type_name) + "(");
  out.append(tuple ? "(" : "[");
  for (const Value& item : list.items()) {
    if (&item != list.items().data()) out.append(", ");
    write_repr(out, item);
  }
  out.append(!tuple ? "]" : list.items().size() == 1 ? ",)" : ")");
  if (!plain) out.append(")");
}

void write_dict_repr(TextBuilder& out, const Dict& dict) {
  out.append("{");
  for (const Dict::Entry& entry : dict.entries()) {
    if (&entry != dict.entries().data()) out.append(", ");
    write_repr(out, entry.key);
    out.append(": ");
    write_repr(out, entry.value);
  }
  out.append("}");
}

void write_repr(TextBuilder& out, const Value& value) {
  const DepthGuard guard(out.budget());
  if (value.text()) return write_string_repr(out, *value.text());
  if (value.list()) return write_list_repr(out, *value.list(), value.type_name());
  if (value.dict()) return write_dict_repr(out, *value.dict());
  if (value.is<bool>()) return out.append(value.truthy() ? "True" : "False");
  if (value.number()) return out.append(repr_of_number(value));
  if (!value.object()) return out.append(value.is<None>() ? "None" : "Undefined");
  out.append("<");
  out.append(value.type_name());
  if (const auto* space = dynamic_cast<const Namespace*>(value.object())) {
    out.append(" ");
    write_dict_repr(out, space->attributes());
  }
  out.append(">");
}

class JsonPrinter {
 public:
  JsonPrinter(TextBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.text()) return write_string(*value.text());
    if (value.dict()) return write_object(*value.dict());
    if (value.list() && value.list()->kind() <= List::Kind::tuple) {
      return write_members("[", value.list()->items(), "]", [&](const Value& item) { write(item); });
    }
    write_scalar(value);
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is<None>()) return out_.append("null");
    if (value.is<bool>()) return out_.append(value.truthy() ? "true" : "false");
    if (!value.number()) value.reject("something that JSON can hold");
    const double number = *value.number();
    if (std::isfinite(number)) return out_.append(repr_of_number(value));
    out_.append(std::isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
  }

  void write_string(const Text& text) {
    out_.append("\"");
    out_.append_mapped(text, [&](char32_t character, std::size_t /*offset*/, std::string& mapped) {
      if (needs_json_escape(character) || (style_.ensure_ascii && character > '~')) {
        append_json_escape(mapped, character);
      } else if (character < 0x80) {
        mapped += static_cast<char>(character);
      } else {
        utf8::append(mapped, character);
      }
    });
    out_.append("\"");
  }

  void write_object(const Dict& dict) {
    std::list<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      entries.sort([&](const Dict::Entry* left, const Dict::Entry* right) {
        return compare(left->key, right->key, out_.budget()) < 0;
      });
    }
    write_members("{", entries, "}", [&](const Dict::Entry* entry) {
      write_key(entry->key);
      out_.append(style_.key_separator);
      write(entry->value);
    });
  }

  void write_key(const Value& key) {
    if (key.text()) return write_string(*key.text());
    out_.append("\"");
    write_scalar(key);
    out_.append("\"");
  }

  template <typename Members, typename WriteMember>
  void write_members(std::string_view open, const Members& members, std::string_view close, WriteMember write_member) {
    out_.append(open);
    ++level_;
    for (const auto& member : members) {
      if (&member != &members.front()) out_.append(style_.item_separator);
      break_line();
      write_member(member);
    }
    --level_;
    if (!members.empty()) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(*style_.indent, level_);
  }

  TextBuilder& out_;
  const JsonStyle& style_;
  std::size_t level_ = 0;
};

}  // namespace

Text to_text(const Value& value, Budget& budget) {
  if (value.text()) return *value.text();
  return value.is<Undefined>() ? Text() : to_repr(value, budget);
}

Text to_repr(const Value& value, Budget& budget) {
  TextBuilder out(budget);
  write_repr(out, value);
  return std::move(out).finish();
}

Text to_json(const Value& value, const JsonStyle& style, Budget& budget) {
  TextBuilder out(budget);
  JsonPrinter(out, style).write(value);
  return std::move(out).finish();
}

}  // namespace quire::jinja
