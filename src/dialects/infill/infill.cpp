// llama.cpp's /infill, which editors' plug-ins call.

#include <chrono>

#include "base/clock.h"
#include "dialects/endpoints.h"
#include "dialects/fields/common_fields.h"
#include "dialects/openai/reply.h"

namespace quire::infill {
namespace {

struct InfillLimits {
  std::size_t least_indent = 0;       ///< The middle ends before a further line with less.
  std::optional<Duration> most_time;  ///< After that, it ends with its line.
};

/// Passes a middle's text on, until one of its limits is met.
class LineLimiter {
 public:
  explicit LineLimiter(InfillLimits limits) : limits_(limits) {}

  bool has_ended() const { return has_ended_; }

  std::string push(std::string_view text, Duration elapsed) {
    std::string passed;
    for (const char letter : text) {
      if (has_ended_) break;
      if (is_in_indent_ && (letter == ' ' || letter == '\t')) {
        indent_ += letter;
      } else if (is_in_indent_ && letter != '\n' && letter != '\r' && indent_.size() < limits_.least_indent) {
        has_ended_ = true;
      } else {
        passed.append(std::exchange(indent_, {})) += letter;
        is_in_indent_ = letter == '\n' && limits_.least_indent > 0;
        has_ended_ = letter == '\n' && limits_.most_time && elapsed > *limits_.most_time;
      }
    }
    return passed;
  }

 private:
  InfillLimits limits_;
  bool is_in_indent_ = false;
  std::string indent_;
  bool has_ended_ = false;
};

class InfillWriter final : public ReplyWriter {
 public:
  InfillWriter(bool stream, InfillLimits limits) : ReplyWriter(stream), limiter_(limits) {}

  void add(const Delta& delta, std::string& out) override {
    timing_.note_delta();
    for (const ReplyEvent& event : delta.events) content_ += limiter_.push(event.text, timing_.generating());
    if (limiter_.has_ended()) generation().cancel();
    if (delta.finish) ending_ = delta;
    if (streams() && !content_.empty()) write_part(out, [](JsonWriter& json) { json.member("stop", false); });
  }

  void end(std::string& out) override {
    const Usage usage = generation().usage();
    const bool is_cut = limiter_.has_ended() || ending_.finish != FinishReason::stop;
    write_part(out, [&](JsonWriter& json) {
      json.member("stop", true).member("model", setup().model).member("truncated", false);
      json.member("stop_type", is_cut ? "limit" : ending_.stop_string ? "word" : "eos");
      json.member("stopping_word", ending_.stop_string.value_or(""));
      json.member("tokens_evaluated", usage.prompt_tokens).member("tokens_cached", usage.cached_tokens);
      json.member("tokens_predicted", usage.generated_tokens).key("timings").object([&] {
        json.member("cache_n", usage.cached_tokens);
        write_timing("prompt", usage.prompt_tokens - usage.cached_tokens, timing_.prompting(), json);
        write_timing("predicted", usage.generated_tokens, timing_.generating(), json);
      });
    });
  }

  void heartbeat(std::string& out) override { out += ": keep-alive\n\n"; }
  void fail(const Failure& failure, std::string& out) override {
    out += "data: " + openai::error_body(failure) + "\n\n";
  }
  std::size_t held_bytes() const override { return content_.size(); }

 private:
  void write_part(std::string& out, const auto& fill) {
    const std::string part =
        json_object([&](JsonWriter& json) { fill(json.member("content", std::exchange(content_, {}))); });
    out += streams() ? "data: " + part + "\n\n" : part;
  }

  static void write_timing(const std::string& stage, std::int64_t tokens, Duration time, JsonWriter& json) {
    const double seconds = to_seconds(time);
    json.member(stage + "_n", tokens).member(stage + "_ms", static_cast<float>(1000 * seconds));
    json.member(stage + "_per_second", static_cast<float>(static_cast<double>(tokens) / seconds));
  }

  LineLimiter limiter_;
  ReplyTiming timing_;
  std::string content_;
  Delta ending_;
};

/// The samplers that editors list are ours, in our order, and llama.cpp's own for ending a middle.
void check_samplers(const Field& samplers) {
  for (const Field& sampler : samplers.items()) {
    const std::string& name = sampler.string();
    if (name != "top_k" && name != "top_p" && name != "min_p" && name != "temperature" && name != "infill") {
      sampler.reject_unsupported("top_k, top_p, min_p, temperature or infill");
    }
  }
}

ParsedRequest read_infill(const Field& body, const ReadContext& context) {
  Infill infill{.suffix = body["input_suffix"].string(), .field = "input_suffix"};
  for (const Field& file : body["input_extra"].items()) {
    infill.context.push_back({file["filename"].optional_string().value_or(""), file["text"].string()});
  }
  std::string prefix = body["input_prefix"].string() + body["prompt"].optional_string().value_or("");

  check_samplers(body["samplers"]);
  GenerationOptions options =
      read_generation(body.without({"n_indent", "samplers", "t_max_predict_ms"}), context.sampling);
  if (options.choices != 1) body.first_of({"n", "n_cmpl"}).reject("must be 1");
  options.request.max_tokens = read_max_tokens(max_tokens_field(body), 0);
  InfillLimits limits{static_cast<std::size_t>(body["n_indent"].integer(0).value_or(0))};
  if (const int most = body["t_max_predict_ms"].ceiling(-1).value_or(0); most > 0)
    limits.most_time = std::chrono::milliseconds(most);

  ParsedRequest request{.generation = std::move(options),
                        .writer = std::make_unique<InfillWriter>(body["stream"].boolean().value_or(false), limits)};
  request.raw_prompts.push_back({.text = std::move(prefix), .infill = std::move(infill)});
  return request;
}

}  // namespace

const Endpoint kInfill{read_infill, "infill-", "input_prefix"};

}  // namespace quire::infill
