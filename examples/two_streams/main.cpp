// Streams two replies at once. The engine batches them, and computes their common start once.

#include <array>
#include <exception>
#include <iomanip>
#include <iostream>

#include <quire/quire.h>

int main(int count, char** arguments) try {
  const quire::Llm llm(count > 1 ? arguments[1] : "HuggingFaceTB/SmolLM2-135M-Instruct");
  const auto ask = [&](const char* question) {
    return llm.chat({{"system", "Answer in one sentence."}, {"user", question}},
                    {.max_tokens = 40, .temperature = 0.0F});
  };
  std::array replies{ask("What is the capital of France?"), ask("Why is the sky blue?")};

  for (bool any_open = true; any_open;) {
    any_open = false;
    for (std::size_t number = 0; number < replies.size(); ++number) {
      if (const std::optional<quire::ReplyPiece> piece = replies[number].next()) {
        std::cout << number << ": " << std::quoted(piece->text) << '\n' << std::flush;
        any_open = true;
      }
    }
  }
  for (const quire::ReplyStream& reply : replies) {
    const quire::ReplySummary summary = reply.summary();
    std::cout << summary.generated_tokens << " tokens; " << summary.cached_tokens << " of " << summary.prompt_tokens
              << " in the prompt were reused\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
