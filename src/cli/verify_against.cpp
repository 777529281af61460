// `quire verify --against`: sends the same requests to a server, and to the model on this machine.

#include <cstdlib>

#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "cli/load.h"
#include "dialects/fields/field.h"
#include "dialects/pipeline/local_client.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMostAnswerBytes = std::size_t{16} << 20;

struct Trial {
  const char* name;
  const char* path;
  const char* body;  ///< Sampling is set in full, so that a server's own defaults do not count.
};

constexpr const char* kInEveryTrial = R"({"max_tokens": 24, "ignore_eos": true, "return_token_ids": true, "top_k": 0,
  "top_p": 1, "min_p": 0, "repetition_penalty": 1, "return_tokens_as_token_ids": true})";

constexpr auto kRemoteTrials = std::to_array<Trial>({
    {"greedy", "/v1/completions", R"({"prompt": "A quire is a gathering of", "temperature": 0, "logprobs": 3})"},
    {"sampled", "/v1/completions", R"({"prompt": "The binder counts", "temperature": 1, "seed": 1, "logprobs": 3})"},
    {"scored", "/v1/completions",
     R"({"prompt": "Scribes marked the last page of each quire with the first word of the next, so that any apprentice could set them in order.",
      "temperature": 0, "echo": true, "logprobs": 1})"},
    {"chat", "/v1/chat/completions", R"({"messages": [{"role": "user", "content": "What is a quire?"}],
      "temperature": 0.7, "seed": 2, "logprobs": true, "top_logprobs": 3})"},
});

class RemoteServer {
 public:
  explicit RemoteServer(std::string url) : url_(std::move(url)) {
    for (const std::string_view ending : {"/", "/v1"}) {
      if (url_.ends_with(ending)) url_.resize(url_.size() - ending.size());
    }
  }

  /// A GET, or with a body a POST. Throws Error(io).
  Field ask(std::string_view path, const std::string& body = {}) const {
    const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
    if (const char* key = std::getenv("QUIRE_API_KEY"))
      curl_slist_append(headers.get(), fmt::format("Authorization: Bearer {}", key).c_str());
    const std::string url = url_ + std::string(path);
    std::string answer;
    curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl.get(), CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl.get(), CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 600L);
    curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
    if (!body.empty()) curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &answer);
    if (const CURLcode code = curl_easy_perform(curl.get()); code != CURLE_OK)
      fail(ErrorKind::io, "{}: {}", url, curl_easy_strerror(code));
    long status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status == 401) fail(ErrorKind::io, "{} needs a key that it knows; give it in QUIRE_API_KEY", url);
    if (status != 200 || !answer.starts_with('{')) {
      fail(ErrorKind::io, "{} answered {}: {}", url, status, utf8::escape_controls(answer.substr(0, 300), ""));
    }
    return Field::parse(answer);
  }

 private:
  static std::size_t append(char* bytes, std::size_t /*one*/, std::size_t count, void* answer) {
    return static_cast<std::string*>(answer)->append(bytes, count).size() > kMostAnswerBytes ? CURL_WRITEFUNC_ERROR
                                                                                             : count;
  }

  std::string url_;
};

Field ask_here(LocalClient& client, const char* path, const std::string& body) {
  const LocalEvent event = client.send("POST", path, body)->read().value_or(LocalEvent{500});
  Field reply = Field::parse(event.data);
  if (event.status != 200) fail(ErrorKind::bad_request, "{}", reply["error"]["message"].string());
  return reply;
}

/// Empty if the two are the same. JSON has the fewest digits that give a float back, so equal text means equal bits.
std::string describe_difference(const Field& own, const Field& remote) {
  const Field own_choice = own["choices"].items().front();
  const std::vector<Field> choices = remote["choices"].items();
  if (choices.empty()) return "the server gave no reply";
  const Field& choice = choices.front();
  if (own["prompt_token_ids"].dump() != remote["prompt_token_ids"].dump() ||
      own_choice["prompt_token_ids"].dump() != choice["prompt_token_ids"].dump()) {
    return "the prompt has other tokens, so the template or the tokenizer differs";
  }
  const std::vector<TokenId> tokens = own_choice["token_ids"].token_ids();
  const std::vector<TokenId> others = choice["token_ids"].token_ids();
  if (tokens != others)
    return fmt::format("the reply differs at token {}", std::ranges::mismatch(tokens, others).in1 - tokens.begin() + 1);
  return own_choice["logprobs"].dump() == choice["logprobs"].dump() ? ""
                                                                    : "the tokens are the same, but not their logprobs";
}

void print_fingerprint(std::string_view place, const Field& reply) {
  const std::string fingerprint = reply["system_fingerprint"].optional_string().value_or("not known yet");
  fmt::print("{:<20}{:.64}\n", place, utf8::escape_controls(fingerprint, ""));
}

}  // namespace

void verify_against(const VerifySettings& settings) {
  // The server is asked first, since that fails sooner than loading.
  const RemoteServer server(settings.against.value_or(""));
  Json common = *Field::parse(kInEveryTrial).json();
  for (const Field& model : server.ask("/v1/models")["data"].items()) {
    if (model["id"].string() == settings.name) common["model"] = settings.name;
  }

  std::unique_ptr<ChatModel> model = load(settings);
  require_generation(model->engine.info().task(), settings);
  describe(settings, model->engine.info());
  const bool chats = model->prompt_builder.chat_template().has_value();
  ModelRegistry models(settings.name, std::move(model));
  LocalClient client(models, {});

  int failures = 0;
  std::optional<std::pair<Field, Field>> last;
  fmt::print("{:<10}{}\n", "request", "tokens and logprobs");
  for (const auto& [name, path, members] : kRemoteTrials) {
    Json body = *Field::parse(members).json();
    if (body.contains("messages") && !chats) continue;
    body.update(common);
    last.emplace(ask_here(client, path, body.dump()), server.ask(path, body.dump()));
    const std::string difference = describe_difference(last->first, last->second);
    fmt::print("{:<10}{}\n", name, difference.empty() ? "identical" : "DIFFERENT: " + difference);
    failures += difference.empty() ? 0 : 1;
  }
  if (last) {
    fmt::print("\n");
    print_fingerprint("fingerprint here", last->first);
    print_fingerprint("fingerprint there", last->second);
  }
  if (failures > 0) {
    fail(ErrorKind::conflict,
         "{} of the replies differ from the server's; both need the same weights, --quantize, --kv-bits, --max-kv-size "
         "and --numerics",
         failures);
  }
}

}  // namespace quire::cli
