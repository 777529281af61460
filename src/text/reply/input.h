#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>

#include "text/reply/markup.h"
#include "text/reply/step.h"

namespace quire::reply {

inline constexpr int kEnd = -1;
inline constexpr std::size_t kMaxSpaceAhead = 64;
inline constexpr std::size_t kMaxNameBytes = 256;

/// Thrown where the text is not what a call's syntax allows.
struct Malformed : std::exception {};

/// A reply's text, which comes in pieces, and a parser's place in it. Its questions are awaited, and are answered as
/// soon as the text decides them.
class Input {
  struct Question {
    bool await_ready() const { return input.can_answer(*this); }
    void await_suspend(std::coroutine_handle<> asker) const { input.wait(*this, asker); }

    Input& input;
    std::size_t ahead;
    std::string_view text;  ///< If empty, the question is about one byte.
  };

 public:
  struct Byte : Question {
    int await_resume() const;
  };
  struct Match : Question {
    bool await_resume() const;

    bool consumes;
  };

  /// Both run the parser as far as it can go.
  void append(std::string_view text);
  void close();

  /// The byte at a distance from the cursor, or kEnd.
  Byte peek(std::size_t ahead = 0) { return {{*this, ahead, {}}}; }

  /// Whether `text` comes next. `take` then passes it.
  Match sees(std::string_view text, std::size_t ahead = 0) { return {{*this, ahead, text}, false}; }
  Match take(std::string_view text) { return {{*this, 0, text}, true}; }

  /// The next bytes, which must have been seen; `pass` also passes them. They stay valid until more text comes.
  std::string_view upcoming(std::size_t bytes) const { return from(0).substr(0, bytes); }
  std::string_view pass(std::size_t bytes = 1);

  /// Forgets the text before the cursor, or gives what has been passed since then.
  void mark() { mark_ = cursor_; }
  std::string_view since_mark() const { return std::string_view(text_).substr(mark_, cursor_ - mark_); }

  /// Goes back or forth to this many bytes after the mark, which must have been seen.
  void seek(std::size_t bytes);

  /// Whether an answer might have been different had the text gone on.
  bool ran_out() const { return ran_out_; }

  /// The bytes of white space at a distance from the cursor, up to kMaxSpaceAhead.
  Step<std::size_t> space_ahead(std::size_t ahead = 0);
  Step<> skip_space();

  /// Whether nothing but white space is left.
  Step<bool> sees_end();

  /// The length of `markup` at a distance from the cursor, with any white space before each of its units. It is 0 if
  /// that is not there, or is only white space. `take_markup` then passes it.
  Step<std::size_t> measure(std::string_view markup, std::size_t ahead = 0);
  Step<bool> take_markup(std::string_view markup);

  /// Passes white space and `text`, or throws Malformed.
  Step<> expect(std::string_view text);

  /// Passes the bytes before one of `ends`, a line's end or a special token, and gives them without white space around
  /// them. Throws Malformed if there are none or too many, or if the text ends there.
  Step<std::string> name(std::string_view ends);

 private:
  std::string_view from(std::size_t ahead) const { return std::string_view(text_).substr(cursor_ + ahead); }
  bool can_answer(const Question& question);
  void wait(const Question& question, std::coroutine_handle<> asker);
  void wake();

  std::string text_;
  std::size_t mark_ = 0;
  std::size_t cursor_ = 0;
  bool closed_ = false;
  bool ran_out_ = false;
  const Question* question_ = nullptr;
  std::coroutine_handle<> asker_;
};

}  // namespace quire::reply
