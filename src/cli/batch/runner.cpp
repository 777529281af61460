#include <algorithm>
#include <list>
#include <map>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/strings.h"
#include "base/wakeup.h"
#include "cli/batch/results.h"
#include "cli/load.h"
#include "cli/signals.h"
#include "dialects/pipeline/responder.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{1} << 30;
constexpr std::size_t kMaxLineBytes = std::size_t{128} << 20;

/// A change to what is hashed needs a new version, so that no old row is taken for another request's.
constexpr std::string_view kRowIdPrefix = "batch_req_v1_";
constexpr std::size_t kRowIdBytes = 16;

/// One for each line that is not blank, broken or not. They point into `text`.
std::vector<BatchRequest> read_batch(std::string_view text) {
  std::vector<BatchRequest> requests;
  std::map<Digest, int> repeats;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    BatchRequest& request = requests.emplace_back(BatchRequest{number, line});
    Digest content{};
    try {
      const Field fields = Field::parse(line);
      request.custom_id = fields["custom_id"].optional_string();
      TaggedHasher hasher;
      for (const char* name : {"custom_id", "method", "url", "body"}) hasher.add(name, fields[name].dump());
      content = hasher.finish();
    } catch (const Error&) {
      content = sha256(line);  // Its row will say what is wrong with it.
    }
    const Digest name =
        TaggedHasher().add("request", content).add("repeat", fmt::to_string(repeats[content]++)).finish();
    request.row_id = fmt::format("{}{}", kRowIdPrefix, to_hex(std::span(name).first(kRowIdBytes)));
  }
  return requests;
}

const Endpoint& find_endpoint(const Field& url) {
  const std::span<const EndpointPath> endpoints = endpoint_paths();
  std::string_view path = url.string();
  if (path.ends_with('/')) path.remove_suffix(1);
  const auto found = std::ranges::find(endpoints, path, &EndpointPath::path);
  if (found == endpoints.end()) url.reject("must be a route that takes a prompt, such as /v1/chat/completions");
  return *found->endpoint;
}

/// One line, from its request to its row.
class BatchLine {
 public:
  BatchLine(std::size_t index, const BatchRequest& request) : index_(index), request_(request) {
    try {
      read();
    } catch (const Error& error) {
      failure_ = to_failure(error);
    }
  }

  std::size_t index() const { return index_; }
  bool is_done() const { return failure_ || reply_; }
  bool has_failed() const { return failure_.has_value(); }
  bool is_open() const { return responder_.has_value(); }

  /// Starts the line, or goes on with it. One that finds no room beside others is closed, to be started again.
  void poll(Pipeline& pipeline, Wakeup& wakeup, bool may_be_crowded) {
    try {
      if (!responder_) {
        is_crowded_ = may_be_crowded;
        auto memory = std::make_unique<MemoryAccount>(pipeline.memory);
        memory->set_buffers(body_.size());
        responder_.emplace(
            pipeline, *endpoint_,
            Submission{.memory = std::move(memory), .body = body_, .id = id_, .wake = [&wakeup] { wakeup.notify(); }});
      }
      reply_ = responder_->poll();
      if (!reply_) return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::queue_full || !is_crowded_) refuse(to_failure(error));
    }
    responder_.reset();
  }

  std::string row() const {
    return json_object([&](JsonWriter& json) {
      json.member("id", request_.row_id).member("custom_id", request_.custom_id).key("response");
      !reply_ ? json.value(nullptr) : json.object([&] {
        json.member("status_code", failure_ ? failure_->status : 200).member("request_id", id_);
        json.key("body").splice(*reply_);
      });
      json.key("error");
      !failure_ ? json.value(nullptr) : json.object([&] {
        json.member("code", failure_->code.empty() ? "invalid_request" : failure_->code);
        json.member("message", failure_->message).member("line", request_.line);
      });
    });
  }

 private:
  void read() {
    if (request_.text.size() > kMaxLineBytes)
      fail(ErrorKind::bad_request, "the request is larger than {} bytes", kMaxLineBytes);
    const Field line = Field::parse(request_.text);
    line["custom_id"].optional_string();
    const std::string method = line["method"].optional_string().value_or("POST");
    endpoint_ = &find_endpoint(line["url"]);
    id_ = random_id(endpoint_->id_prefix);
    // A row holds a whole reply.
    Json body = *line["body"].required().object();
    body["stream"] = false;
    body_ = body.dump();
    if (method != "POST") refuse({405, fmt::format("{} takes POST, not {:.16}", line["url"].string(), method)});
  }

  void refuse(Failure failure) {
    reply_ = error_body(failure, endpoint_->vendor, id_);
    if (endpoint_->vendor == Vendor::anthropic) failure.code.clear();  // Its errors have none.
    failure_ = std::move(failure);
  }

  std::size_t index_;
  const BatchRequest& request_;
  const Endpoint* endpoint_ = nullptr;
  std::string id_;
  std::string body_;
  bool is_crowded_ = false;  ///< Other lines were open when it started, or may be opened before it ends.
  std::optional<Responder> responder_;
  std::optional<std::string> reply_;  ///< None for a line that is broken.
  std::optional<Failure> failure_;
};

struct BatchProgress {
  std::string text() const {
    return fmt::format("{} of {} requests are done, and {} of those failed", done, total, failed);
  }

  std::size_t total = 0;
  std::size_t done = 0;
  std::size_t failed = 0;
};

/// Answers the requests that have no row yet, many at once, until a signal comes. Saves each row as soon as it ends.
void run_batch(Pipeline& pipeline, Wakeup& wakeup, std::span<const BatchRequest> requests, BatchResults& results,
               BatchProgress& progress) {
  // Fewer lines are opened at once after one has found no room, and more again as others end.
  const int most_open = 2 * pipeline.models.observe().front()->model().engine.info().max_num_seqs;
  int room = most_open;
  int open = 0;
  std::list<BatchLine> lines;
  std::size_t shown = progress.done;
  Duration shown_at = system_clock().elapsed();
  for (std::size_t next = 0; (next < requests.size() || !lines.empty()) && !interrupted();) {
    for (; next < requests.size() && std::ssize(lines) < room; ++next) {
      if (!results.has_row(next)) lines.emplace_back(next, requests[next]);
    }
    bool has_changed = lines.empty();
    for (BatchLine& line : lines) {
      if (line.is_done() || (!line.is_open() && (open >= room || has_changed))) continue;
      if (!line.is_open()) ++open;
      line.poll(pipeline, wakeup, room > 1);
      if (line.is_open()) continue;
      --open;
      room = line.is_done() ? std::min(room + 1, most_open) : std::max(open, 1);
      has_changed = true;  // The room goes to the earliest line that waits, in the next round.
    }
    const std::size_t ended = lines.remove_if([&](const BatchLine& line) {
      if (line.is_done()) results.save(line.index(), line.row());
      progress.failed += line.has_failed() ? 1 : 0;
      return line.is_done();
    });
    progress.done += ended;
    if (!has_changed && ended == 0) wakeup.wait_for(std::chrono::milliseconds(100));
    if (progress.done > shown && system_clock().elapsed() - shown_at >= std::chrono::seconds(1)) {
      log::info("{}", progress.text());
      shown = progress.done;
      shown_at = system_clock().elapsed();
    }
  }
}

}  // namespace

void generate_batch(const GenerateSettings& settings) {
  const std::filesystem::path& input = *settings.input;
  const std::string text = read_text_file(input == "-" ? "/dev/stdin" : input, kMaxBatchBytes);
  if (std::error_code ignored; settings.output && std::filesystem::equivalent(input, *settings.output, ignored)) {
    fail(ErrorKind::bad_setting, "--output {} is the input; name another file", settings.output->string());
  }
  const std::vector<BatchRequest> requests = read_batch(text);
  using enum BatchResults::IfNotEmpty;
  BatchResults results(settings.output, settings.resume ? resume : settings.overwrite ? overwrite : refuse, requests);
  return_large_buffers();
  std::unique_ptr<ChatModel> model = load(settings);
  warn_of_placement(settings, model->engine.info());
  ModelRegistry models(settings.name, std::move(model));
  Wakeup wakeup;  // The pipeline's workers ring it until they have gone.
  Pipeline pipeline{models};

  BatchProgress progress{.total = requests.size()};
  for (std::size_t index = 0; index < requests.size(); ++index) progress.done += results.has_row(index) ? 1 : 0;
  if (settings.resume) log::info("{} of {} rows are kept from the earlier run", progress.done, progress.total);
  // A second signal ends the process at once.
  for (const int signal : {SIGINT, SIGTERM}) note_signal(signal, SA_RESTART | SA_RESETHAND);
  results.begin();
  run_batch(pipeline, wakeup, requests, results, progress);
  results.finish();
  if (progress.done < progress.total) {
    fail(ErrorKind::unavailable, "stopped when {}{}", progress.text(),
         settings.output ? "; --resume goes on from there" : "");
  }
  if (progress.failed > 0) fail(ErrorKind::bad_request, "{}; their rows say why", progress.text());
  log::info("{}", progress.text());
}

}  // namespace quire::cli
