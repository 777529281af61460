#include "dialects/openai/stored_chat.h"

#include "base/random.h"

namespace quire::openai {
namespace {

class StoringChatWriter final : public ReplyWriter {
 public:
  StoringChatWriter(ReplyOptions options, const ReadContext& context)
      : ReplyWriter(options.stream), store_(*context.store), tenant_(context.tenant) {
    if (std::exchange(options.stream, false)) {
      ReplyOptions streamed = options;
      streamed.stream = true;
      stream_ = chat_writer(std::move(streamed));
    }
    whole_ = chat_writer(std::move(options));
  }

  void add(const Delta& delta, std::string& out) override {
    // Both must give a call the same id.
    Delta named = delta;
    for (ReplyEvent& event : named.events) {
      if (event.kind == ReplyEvent::Kind::call_begin && event.id.empty()) event.id = random_id("call_");
    }
    whole_->add(named, out);
    if (stream_) stream_->add(named, out);
  }

  void end(std::string& out) override {
    std::string reply;
    whole_->end(reply);
    if (stream_) {
      stream_->end(out);
    } else {
      out = reply;
    }
    store_.put(tenant_, setup().id, {.reply = std::move(reply)});
  }

  void heartbeat(std::string& out) override { stream_->heartbeat(out); }
  void fail(const Failure& failure, std::string& out) override { stream_->fail(failure, out); }
  std::size_t held_bytes() const override { return whole_->held_bytes(); }

 private:
  void write_opening(std::string& out) override {
    whole_->begin(generation(), setup(), out);
    if (stream_) stream_->begin(generation(), setup(), out);
  }

  ResponseStore& store_;
  std::string tenant_;
  std::unique_ptr<ReplyWriter> whole_;
  std::unique_ptr<ReplyWriter> stream_;  ///< Or none.
};

}  // namespace

std::unique_ptr<ReplyWriter> storing_chat_writer(const ReplyOptions& options, const ReadContext& context) {
  return std::make_unique<StoringChatWriter>(options, context);
}

}  // namespace quire::openai
