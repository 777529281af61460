#include "server/server.h"

#include <array>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "support/support.h"

namespace quire {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

/// Under the fixture's KV bound this reply outlasts any test.
constexpr std::string_view kEndless = R"({"prompt": "a", "max_tokens": 900000, "ignore_eos": true, "stream": true})";

/// One request, on a connection of its own.
class Client {
 public:
  Client(int port, std::string_view request_line, std::string_view body = "")
      : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    const std::string request =
        fmt::format("{} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", request_line, body.size(), body);
    EXPECT_EQ(send(socket_, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  }

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  /// All that has come by the time `text` has, or the connection has ended.
  const std::string& read_until(std::string_view text) {
    std::array<char, 4096> buffer{};
    while (received_.find(text) == std::string::npos) {
      const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
      if (size <= 0) break;
      received_.append(buffer.data(), size);
    }
    return received_;
  }

  const std::string& read_all() { return read_until("<never>"); }

 private:
  int socket_;
  std::string received_;
};

std::string between(const std::string& text, std::string_view before, std::string_view after) {
  const std::size_t start = text.find(before) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

void in_parallel(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
}

class ServerTest : public ::testing::Test {
 protected:
  explicit ServerTest(std::string_view name = "models/llama") : folder(testing::fixture(name)) {
    log::set_level(log::Level::warning);
  }

  void TearDown() override { server.stop(); }

  /// The text and logprobs of a seeded chat.
  std::string chat(int seed) const {
    const std::string body = fmt::format(R"({{"messages": [{{"role": "user", "content": "Hello {0}"}}], "seed": {0},
        "n": 2, "max_tokens": 12, "ignore_eos": true, "logprobs": true}})",
                                         seed);
    const std::string response = Client(listener.port(), "POST /v1/chat/completions", body).read_all();
    EXPECT_THAT(response, StartsWith("HTTP/1.1 200"));
    return between(response, R"("choices":)", R"("usage":)");
  }

  void expect_all_pages_back() const {
    while (engine.stats().running + engine.stats().waiting > 0) std::this_thread::yield();
    EXPECT_EQ(engine.stats().used_bytes, 0);
  }

  std::filesystem::path folder;
  ModelRegistry models{
      "tiny",
      std::make_unique<ChatModel>(
          folder, EngineOptions{.threads = 2, .max_context = 1'000'000, .cache_memory = 4 << 20, .max_kv_size = 64},
          ChatFormat::load(folder, {}))};
  Engine& engine = models.observe().front()->model().engine;
  http::Listener listener{"127.0.0.1", 0};
  Server server{models, listener, {}};
  std::jthread serving{[this] { server.run(); }};
};

TEST_F(ServerTest, RepliesAreUndisturbedByDisconnectsCancelsAndScrapes) {
  const std::array alone{chat(0), chat(1), chat(2)};
  const int port = listener.port();
  in_parallel(7, [&](int client) {
    for (int round = 0; round < 5; ++round) {
      if (client < 3) {
        EXPECT_EQ(chat(client), alone.at(client));
      } else if (client == 3) {
        const Client leaves_at_once(port, "POST /v1/completions", kEndless);
      } else if (client == 4) {
        EXPECT_THAT(Client(port, "POST /v1/completions", kEndless).read_until("data:"), HasSubstr("data:"));
      } else if (client == 5) {
        Client stream(port, "POST /v1/completions", kEndless);
        const std::string id = between(stream.read_until("data:"), "X-Request-Id: ", "\r");
        EXPECT_THAT(Client(port, fmt::format("POST /v1/requests/{}/cancel", id)).read_all(), HasSubstr("200 OK"));
        EXPECT_THAT(stream.read_all(), HasSubstr(R"("finish_reason":"abort")"));
      } else {
        for (const char* line : {"GET /metrics", "GET /v1/cache/stats", "DELETE /v1/cache", "GET /health"}) {
          EXPECT_THAT(Client(port, line).read_all(), StartsWith("HTTP/1.1 200"));
        }
      }
    }
  });
  expect_all_pages_back();
}

TEST_F(ServerTest, StoppingEndsEveryOpenStream) {
  constexpr int kStreams = 6;
  std::latch streaming(kStreams);
  const std::jthread stopper([&] {
    streaming.wait();
    server.stop();
  });
  in_parallel(kStreams, [&](int /*client*/) {
    Client stream(listener.port(), "POST /v1/completions", kEndless);
    stream.read_until("data:");
    streaming.count_down();
    EXPECT_THAT(stream.read_all(), HasSubstr("shutting down"));
  });
  serving.join();
  expect_all_pages_back();
}

class VisionServerTest : public ServerTest {
 protected:
  VisionServerTest() : ServerTest("models/qwen3_5_vision") {}
};

TEST_F(VisionServerTest, RepliesAreUndisturbedByClientsThatLeaveWhileTheirImagesLoad) {
  std::string url = "data:,";
  const Mapping file = map_file(testing::fixture("images/plain.png"));
  for (const unsigned char byte : std::span(file.as<const char>(), file.size())) url += fmt::format("%{:02x}", byte);
  const std::string body = fmt::format(R"({{"seed": 1, "max_tokens": 4, "logprobs": true,
      "messages": [{{"role": "user", "content": [{{"type": "image_url", "image_url": "{}"}}]}}]}})",
                                       url);
  const int port = listener.port();
  const auto ask = [&] {
    const std::string response = Client(port, "POST /v1/chat/completions", body).read_all();
    EXPECT_THAT(response, StartsWith("HTTP/1.1 200"));
    return between(response, R"("choices":)", R"("usage":)");
  };
  const std::string alone = ask();
  in_parallel(5, [&](int client) {
    for (int round = 0; round < 10; ++round) {
      if (client < 2) {
        EXPECT_EQ(ask(), alone);
      } else if (client < 4) {
        const Client leaves_at_once(port, "POST /v1/chat/completions", body);
      } else {
        for (const char* line : {"GET /metrics", "DELETE /v1/cache"}) Client(port, line).read_all();
      }
    }
  });
}

}  // namespace
}  // namespace quire
