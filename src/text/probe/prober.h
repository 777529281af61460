#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "text/chat_template.h"
#include "text/template_traits.h"

/// Finds out what a chat template does, by rendering small chats and looking for their words.
namespace quire::template_probe {

// Each starts with a digit and holds no capital, so that a template's `capitalize` or `trim` leaves it alone.
inline constexpr std::string_view kAsked = "0 is a probe";
inline constexpr std::string_view kAskedAgain = "1 is a probe";
inline constexpr std::string_view kTold = "2 is a probe";
inline constexpr std::string_view kToldAgain = "3 is a probe";
inline constexpr std::string_view kThought = "4 is a probe";
inline constexpr std::string_view kAnswered = "5 is a probe";
inline constexpr std::string_view kReturned = "6 is a probe";
inline constexpr std::string_view kPassed = "7 is a probe";
inline constexpr std::string_view kPassedAgain = "8 is a probe";
inline constexpr std::string_view kUnread = "9 is a probe";

/// A message's calls go to these in turn.
inline constexpr std::string_view kTools[] = {"probe_tool", "probe_other"};

// Their parameters, in the order of the alphabet: a string, an integer, an array and a boolean.
inline constexpr const char* kTextKey = "key_a";
inline constexpr const char* kNumberKey = "key_b";
inline constexpr const char* kListKey = "key_c";
inline constexpr const char* kFlagKey = "key_d";

inline constexpr int kNumber = 7001;
inline constexpr std::string_view kNumberText = "7001";

/// Whether `text` holds all of `parts`, in that order.
bool shows(std::string_view text, const std::vector<std::string_view>& parts);

/// The text before the first `mark`, which is all if there is none; and that after it, which is then empty.
std::string_view text_before(std::string_view text, std::string_view mark);
std::string_view text_after(std::string_view text, std::string_view mark);

Json parse(std::string_view text);

/// Arguments of which there is one.
Json argument(const char* key, Json value);

/// Renders small chats, in the form that `traits` say so far that the template needs. One that it refuses gives no
/// text.
class Prober {
 public:
  Prober(const ChatTemplate& chat_template, const Json* variables, const TemplateTraits& traits);

  /// The same, with a variable set. A null value leaves it out.
  Prober with(std::string_view variable, Json value) const;
  Prober thinking(bool on) const;
  Prober offering(Json tools) const;

  /// `kTools`, with all that a template might need filled in but for what `needs` leave out.
  static Json tools(const ToolNeeds& needs = ToolNeeds::all());

  Json message(const char* role, std::string_view text) const;
  Json user(std::string_view text = kAsked) const { return message("user", text); }
  Json system(std::string_view text = kTold) const { return message("system", text); }
  Json assistant(std::string_view text = kAnswered) const { return message("assistant", text); }
  Json with_thoughts(Json reply) const;

  /// A call for each object of arguments. The chat has had `earlier` calls.
  Json calls(const std::vector<Json>& arguments, std::string_view text = "", int earlier = 0) const;
  Json call(std::string_view text = "") const { return calls({argument(kTextKey, kPassed)}, text); }

  /// A question and each reply, with the results of its calls.
  std::vector<Json> chat(const std::vector<Json>& replies) const;

  std::string render(std::vector<Json> messages, bool add_generation_prompt = true) const;

  /// What follows the first question.
  std::string render_rest(std::vector<Json> messages, bool add_generation_prompt = true) const;

  const std::string& source() const { return template_.source(); }

 private:
  const ChatTemplate& template_;
  const TemplateTraits& traits_;
  Json variables_;
  Json tools_;
};

}  // namespace quire::template_probe
