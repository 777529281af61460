#include "dialects/responses/reply.h"

#include <ctime>
#include <utility>

#include "base/clock.h"
#include "base/random.h"
#include "dialects/block_writer.h"
#include "dialects/cache_report.h"
#include "dialects/openai/reply.h"
#include "dialects/responses/history.h"

namespace quire::responses {
namespace {

class ResponseWriter final : public BlockWriter {
 public:
  explicit ResponseWriter(ReplyOptions options) : BlockWriter(options.stream, "call_"), options_(std::move(options)) {}

  void add(const Delta& delta, std::string& out) override {
    for (const ReplyToken& token : delta.tokens) {
      if (!options_.logprobs || token.event.ends_reply) continue;
      openai::write_logprob(token.event, generation().tokenizer(), false, new_logprobs_);
    }
    BlockWriter::add(delta, out);
  }

  void end(std::string& out) override {
    const bool completed = ending().finish == FinishReason::stop;
    const char* status = completed ? "completed" : ending().finish == FinishReason::length ? "incomplete" : "cancelled";
    std::string response = response_json(status, closed_blocks(), options_.settings);
    if (streams()) {
      write_numbered(completed ? "response.completed" : "response.incomplete", out,
                     [&](JsonWriter& json) { json.key("response").splice(response); });
      end_stream(out);
    } else {
      out = response;
    }
    if (options_.store) options_.store(setup().id, std::move(response));
  }

  /// Codex waits for events, and does not count a comment as one.
  void heartbeat(std::string& out) override {
    write_numbered("response.in_progress", out, [&](JsonWriter& json) {
      json.key("response").splice(response_json("in_progress", "", options_.brief_settings));
    });
  }

  /// The SDKs raise on the first of these events, and Codex reads only the second.
  void fail(const Failure& failure, std::string& out) override {
    failure_ = failure;
    write_numbered("error", out, [&](JsonWriter& json) {
      write_failure(json);
      json.member("param", nullptr).key("error").object([&] {
        write_failure(json.member("type", "server_error").member("param", nullptr));
      });
    });
    write_state("response.failed", "failed", out);
    end_stream(out);
  }

  std::size_t held_bytes() const override {
    return BlockWriter::held_bytes() + logprobs_.text().size() + new_logprobs_.text().size();
  }

 private:
  using Kind = ReplyBlock::Kind;

  void write_opening(std::string& out) override {
    write_state("response.created", "in_progress", out);
    write_state("response.in_progress", "in_progress", out);
  }

  void end_stream(std::string& out) const {
    if (options_.open_responses) out += "data: [DONE]\n\n";
  }

  void open(const ReplyBlock& block, std::string& out) override {
    const auto tool = options_.tools.find(block.name);
    tool_ = block.kind == Kind::call && tool != options_.tools.end() ? tool->second : ClientTool{block.name};
    const std::string_view call_prefix = tool_.built_in != nullptr ? tool_.built_in->id_prefix
                                         : tool_.custom            ? "ctc_"
                                                                   : "fc_";
    item_id_ = item_id(block.kind == Kind::thoughts ? "rs_"
                       : block.kind == Kind::text   ? "msg_"
                                                    : call_prefix,
                       setup().id, block.index);
    logprobs_ = {};
    write_item("response.output_item.added", block, true, out);
    if (block.kind == Kind::call) return;
    write_piece("response.content_part.added", block, out,
                [&](JsonWriter& json) { write_part(block, json.key("part")); });
  }

  void extend(const ReplyBlock& block, std::string_view piece, std::string& out) override {
    // Only the answer's text has logprobs: those of the tokens that were read since the last piece.
    const std::string logprobs = new_logprobs_.take();
    if (block.kind == Kind::text) logprobs_.splice(logprobs);
    // A custom tool's text is inside JSON, which is decoded once it is whole.
    if (!tool_.custom) write_text("delta", block, piece, logprobs, out);
  }

  std::string close(const ReplyBlock& block, std::string& out) override {
    const std::string text = text_of(block);
    if (tool_.custom) write_text("delta", block, text, "", out);
    write_text("done", block, text, logprobs_.text(), out);
    if (block.kind != Kind::call) {
      write_piece("response.content_part.done", block, out,
                  [&](JsonWriter& json) { write_part(block, json.key("part")); });
    }
    return write_item("response.output_item.done", block, false, out);
  }

  std::string text_of(const ReplyBlock& block) const { return tool_.custom ? custom_input(block.text) : block.text; }

  /// What a block's text is called: in the types of its events, and as a member.
  std::pair<std::string_view, std::string_view> names_of(const ReplyBlock& block) const {
    if (block.kind == Kind::thoughts) return {"reasoning_text", "text"};
    if (block.kind == Kind::text) return {"output_text", "text"};
    if (tool_.custom) return {"custom_tool_call_input", "input"};
    return {"function_call_arguments", "arguments"};
  }

  void write_numbered(std::string_view type, std::string& out, const auto& fill) {
    write_event(type, out, [&](JsonWriter& json) { fill(json.member("sequence_number", sequence_number_++)); });
  }

  /// An event about a part of the open item.
  void write_piece(std::string_view type, const ReplyBlock& block, std::string& out, const auto& fill) {
    write_numbered(type, out, [&](JsonWriter& json) {
      json.member("item_id", item_id_).member("output_index", block.index);
      if (block.kind != Kind::call) json.member("content_index", 0);
      fill(json);
    });
  }

  /// `stage` is "delta" or "done".
  void write_text(std::string_view stage, const ReplyBlock& block, std::string_view text, std::string_view logprobs,
                  std::string& out) {
    if (tool_.built_in != nullptr) return;
    const auto names = names_of(block);
    const std::string_view kind = options_.open_responses && block.kind == Kind::thoughts ? "reasoning" : names.first;
    write_piece(fmt::format("response.{}.{}", kind, stage), block, out, [&](JsonWriter& json) {
      json.member(stage == "delta" ? stage : names.second, text);
      if (block.kind == Kind::text) json.key("logprobs").array([&] { json.splice(logprobs); });
      if (block.kind == Kind::call && stage == "done") json.member("name", tool_.name);
    });
  }

  void write_part(const ReplyBlock& block, JsonWriter& json) const {
    json.object([&] {
      json.member("type", names_of(block).first).member("text", block.text);
      if (block.kind != Kind::text) return;
      json.key("annotations").splice("[]").key("logprobs").array([&] { json.splice(logprobs_.text()); });
    });
  }

  /// Gives the item, after an event that holds it.
  std::string write_item(std::string_view type, const ReplyBlock& block, bool is_open, std::string& out) {
    std::string item = json_object([&](JsonWriter& json) {
      json.member("id", item_id_).member("status", is_open ? "in_progress" : block.whole ? "completed" : "incomplete");
      if (const BuiltInTool* built_in = tool_.built_in) {
        json.member("type", fmt::format("{}_call", built_in->type)).member("call_id", block.call_id);
        json.key(built_in->member)
            .splice(block.whole ? Field::parse(block.text).dump() : std::string(built_in->unfinished));
        return;
      }
      if (block.kind == Kind::call) {
        json.member("type", tool_.custom ? "custom_tool_call" : "function_call").member("call_id", block.call_id);
        json.member("name", tool_.name).member(names_of(block).second, text_of(block));
        if (!tool_.space.empty()) json.member("namespace", tool_.space);
        return;
      }
      if (block.kind == Kind::thoughts) json.member("type", "reasoning").key("summary").splice("[]");
      if (block.kind == Kind::text) json.member("type", "message").member("role", "assistant");
      json.key("content").array([&] {
        if (!is_open) write_part(block, json);
      });
    });
    write_numbered(type, out,
                   [&](JsonWriter& json) { json.member("output_index", block.index).key("item").splice(item); });
    return item;
  }

  void write_state(std::string_view type, std::string_view status, std::string& out) {
    write_numbered(type, out, [&](JsonWriter& json) {
      json.key("response").splice(response_json(status, closed_blocks(), options_.settings));
    });
  }

  std::string response_json(std::string_view status, std::string_view output, std::string_view settings) const {
    return json_object([&](JsonWriter& json) {
      json.member("id", setup().id).member("object", "response").member("created_at", created_);
      json.member("model", setup().model).member("status", status);
      json.member("completed_at", status == "completed" ? std::optional(system_clock().unix_time()) : std::nullopt);
      json.key("error");
      failure_ ? json.object([&] { write_failure(json); }) : json.value(nullptr);
      json.key("incomplete_details").splice(status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
      json.key("output").array([&] { json.splice(output); });
      json.splice(settings).splice(setup().handover).key("usage");
      if (status == "in_progress") {
        json.value(nullptr);
      } else {
        write_usage(generation().usage(), json);
      }
    });
  }

  void write_failure(JsonWriter& json) const {
    json.member("code", failure_->status == 429 ? "rate_limit_exceeded" : "server_error");
    json.member("message", failure_->message);
  }

  ReplyOptions options_;
  std::time_t created_ = system_clock().unix_time();
  std::optional<Failure> failure_;
  int sequence_number_ = 0;

  /// Of the open item.
  std::string item_id_;
  ClientTool tool_;
  JsonWriter logprobs_;
  JsonWriter new_logprobs_;  ///< Of tokens whose text has not come yet.
};

}  // namespace

void write_usage(const Usage& usage, JsonWriter& json) {
  json.object([&] {
    json.member("input_tokens", usage.prompt_tokens).key("input_tokens_details").object([&] {
      json.member("cached_tokens", usage.cached_tokens).member("cache_write_tokens", 0);
      write_cache_miss(usage.cache_miss, json);
      write_unseen_tokens(usage, json);
    });
    json.member("output_tokens", usage.generated_tokens).key("output_tokens_details").object([&] {
      json.member("reasoning_tokens", usage.reasoning_tokens);
    });
    json.member("total_tokens", usage.prompt_tokens + usage.generated_tokens);
  });
}

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options) {
  return std::make_unique<ResponseWriter>(std::move(options));
}

}  // namespace quire::responses
