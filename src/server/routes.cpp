#include "server/routes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/interrupts.h"
#include "base/json_writer.h"
#include "base/log.h"
#include "chat/media/data_url.h"
#include "dialects/anthropic/request.h"
#include "dialects/fields/field.h"
#include "dialects/fields/handover.h"
#include "dialects/openai/reply.h"
#include "dialects/openai/request.h"
#include "dialects/responses/request.h"
#include "engine/validate.h"
#include "server/service.h"
#include "server/status_routes.h"

namespace quire {
namespace {

/// Clients hard-code the names of models, so every name means the one that is loaded.
Field read_body(Service& service, const Call& call) {
  Field body = Field::parse(call.body);
  const std::string& served = service.options.model_name;
  const std::string asked = body["model"].optional_string().value_or(served);
  if (asked != served && !service.warned_of_model_name.exchange(true)) {
    log::warning("a request asked for the model '{:.100}'; {} answers to every name", asked, served);
  }
  return body;
}

ReplySetup reply_setup(Service& service, const Call& call, const Request& request) {
  const bool has_key = !service.options.peer_key.empty();
  if ((request.hands_over || request.prefilled_by) && !has_key && !service.warned_of_peer_key.exchange(true)) {
    log::warning("a request has kv_transfer_params, but without QUIRE_PEER_KEY no state is handed over or pulled");
  }
  return {call.id, service.options.model_name, service.engine.tokenizer(),
          request.hands_over ? describe_handover(call.id, call.host, has_key) : ""};
}

/// Throws Error(context_length), in the words that a dialect's clients look for.
using LengthCheck = void (*)(std::size_t prompt_tokens, const EngineInfo& info);

/// Calls `encode` with the most tokens that a prompt may have, and refuses a longer one.
auto within_context(const EngineInfo& info, LengthCheck check_length, const auto& encode) {
  std::size_t counted = 0;
  try {
    auto prompt = encode(info.max_context);
    check_length(prompt.tokens.size(), info);
    return prompt;
  } catch (const TooManyTokens& many) {
    counted = many.at_least;
  }
  try {
    check_length(counted, info);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{} (The rest of the prompt was not counted.)", error.what()), error.field());
  }
  panic("a tokenizer gives up only past the context");
}

using PictureFiles = std::vector<media::PictureFile>;

/// Calls `finish` with a conversation and the files of its pictures: at once, unless some must be downloaded.
Answer with_pictures(Service& service, Conversation conversation, auto finish) {
  service.pictures.admit(conversation.pictures);
  const auto is_data = [](const PicturePart& part) { return media::is_data_url(*part.url); };
  if (std::ranges::all_of(conversation.pictures, is_data)) {
    return finish(conversation, service.pictures.fetch(conversation.pictures, {}));
  }
  return Deferred{Pool::downloads,
                  [&service, chat = std::move(conversation),
                   finish = std::move(finish)](const std::stop_token& stop) mutable -> Answer {
                    PictureFiles fetched = service.pictures.fetch(chat.pictures, stop);
                    return Deferred{Pool::compute,
                                    [whole = std::move(chat), files = std::move(fetched), rest = std::move(finish)](
                                        const std::stop_token&) mutable { return rest(whole, std::move(files)); }};
                  }};
}

/// The stage that adds the pixels to a plan's one prompt.
Deferred decode_pictures(Service& service, ReplyPlan plan, PictureFiles files, const std::string& tenant) {
  media::PictureOwner owner{tenant, plan.options.request.cache_salt};
  return {Pool::decoding,
          [&service, plan = std::make_shared<ReplyPlan>(std::move(plan)), files = std::move(files),
           owner = std::move(owner)](const std::stop_token& stop) -> Answer {
            plan->prompts.back().pictures = service.pictures.prepare(files, owner, stop);
            return std::move(*plan);
          }};
}

Answer reply_to(Service& service, const Call& call, ChatRequest request,
                LengthCheck check_length = require_within_context) {
  std::optional<int>& budget = request.conversation.thinking.budget;
  if (!budget) budget = service.options.reasoning_budget;
  const ReplySetup setup = reply_setup(service, call, request.generation.request);
  auto make_plan = [&service, tenant = call.tenant, check_length, setup, options = std::move(request.generation),
                    make_writer = std::move(request.make_writer)](const Conversation& conversation,
                                                                  PictureFiles files) -> Answer {
    ChatPrompt prompt = within_context(service.engine.info(), check_length, [&](std::size_t most_tokens) {
      return service.prompter.prepare(conversation, media::shapes_of(files), most_tokens);
    });
    ReplyPlan plan{{}, options, make_writer(setup)};
    plan.options.text.continues_text = conversation.continue_final_message;
    plan.prompts.push_back(std::move(prompt).open(plan.options));
    if (files.empty()) return plan;
    return decode_pictures(service, std::move(plan), std::move(files), tenant);
  };
  return with_pictures(service, std::move(request.conversation), std::move(make_plan));
}

/// Calls `describe` with the tokens of a conversation's prompt.
Answer with_tokens(Service& service, Conversation conversation, auto describe) {
  const auto finish = [&service, describe](const Conversation& whole, const PictureFiles& files) -> Answer {
    return describe(service.prompter.encode(whole, media::shapes_of(files)).tokens);
  };
  return with_pictures(service, std::move(conversation), finish);
}

Answer chat(Service& service, const Call& call) {
  return reply_to(service, call, openai::read_chat_request(read_body(service, call), service.sampling));
}

Answer create_message(Service& service, const Call& call) {
  return reply_to(service, call, anthropic::read_request(read_body(service, call), service.sampling),
                  anthropic::check_length);
}

Answer count_message(Service& service, const Call& call) {
  return with_tokens(service, anthropic::read_conversation(read_body(service, call)), [](const auto& tokens) {
    return json_object([&](JsonWriter& json) { json.member("input_tokens", tokens.size()); });
  });
}

Answer create_response(Service& service, const Call& call) {
  return reply_to(service, call, responses::read_request(read_body(service, call), service.sampling));
}

Answer count_response(Service& service, const Call& call) {
  return with_tokens(service, responses::read_conversation(read_body(service, call)), [](const auto& tokens) {
    return json_object([&](JsonWriter& json) {
      json.member("object", "response.input_tokens").member("input_tokens", tokens.size());
    });
  });
}

Answer complete(Service& service, const Call& call) {
  openai::CompletionRequest request = openai::read_completion_request(read_body(service, call), service.sampling);
  const ReplySetup setup = reply_setup(service, call, request.generation.request);
  ReplyPlan plan{{}, std::move(request.generation), openai::completion_writer(setup, request.reply)};
  const EngineInfo& info = service.engine.info();
  for (auto& given : request.prompts) {
    Prompt& prompt = plan.prompts.emplace_back();
    if (auto* text = std::get_if<std::string>(&given)) {
      prompt = within_context(info, require_within_context, [&](std::size_t most_tokens) {
        return Prompt{service.prompter.encode(*text, request.add_special_tokens, most_tokens)};
      });
      if (plan.options.echo) prompt.echo = std::move(*text);
    } else {
      prompt.tokens = std::move(std::get<std::vector<TokenId>>(given));
      if (plan.options.echo) prompt.echo = service.engine.tokenizer().decode(prompt.tokens);
    }
  }
  return plan;
}

http::Response list_tokens(const Service& service, const std::vector<TokenId>& tokens, bool spelled) {
  return json_object([&](JsonWriter& json) {
    json.member("count", tokens.size()).member("max_model_len", service.engine.info().max_context);
    json.key("tokens").array_of(tokens);
    if (!spelled) return;
    json.key("token_strs").array([&] {
      for (const TokenId token : tokens) {
        check_interrupts();
        json.value(service.engine.tokenizer().bytes(token));
      }
    });
  });
}

Answer tokenize(Service& service, const Call& call) {
  const Field body = read_body(service, call);
  if (body["messages"] && body["prompt"]) body["prompt"].reject("cannot be given together with 'messages'");
  const bool add_special_tokens = body["add_special_tokens"].boolean().value_or(true);
  const bool spelled = body["return_token_strs"].boolean().value_or(false);
  if (!body["messages"]) {
    return list_tokens(service, service.prompter.encode(body["prompt"].string(), add_special_tokens), spelled);
  }
  return with_tokens(service, openai::read_conversation(body),
                     [&service, spelled](const auto& tokens) { return list_tokens(service, tokens, spelled); });
}

Answer detokenize(Service& service, const Call& call) {
  const Field field = read_body(service, call)["tokens"];
  const std::vector<TokenId> tokens = field.required().token_ids();
  const Tokenizer& tokenizer = service.engine.tokenizer();
  const int vocabulary = std::max(service.engine.info().vocabulary_size, tokenizer.size());
  std::size_t bytes = 0;
  for (const TokenId token : tokens) {
    if (token >= vocabulary) field.reject(fmt::format("holds {}, but token ids are below {}", token, vocabulary));
    bytes += tokenizer.bytes(token).size();
  }
  if (bytes > service.options.limits.max_reply_size) field.reject("spells more text than --max-reply-size allows");
  return json_object([&](JsonWriter& json) { json.member("prompt", tokenizer.decode(tokens)); });
}

Answer tokenizer_info(Service& service, const Call& /*call*/) {
  const EngineInfo& info = service.engine.info();
  std::map<std::string, std::string> members = info.generation.named_tokens;
  if (!info.generation.end_tokens.empty()) {
    members.emplace("eos_token", service.engine.tokenizer().bytes(info.generation.end_tokens.front()));
  }
  if (const auto& chat_template = service.prompter.chat_template()) members["chat_template"] = chat_template->source();
  return json_object([&](JsonWriter& json) {
    json.member("tokenizer_class", "PreTrainedTokenizerFast").member("model_max_length", info.max_context);
    for (const auto& [name, text] : members) json.member(name, text);
  });
}

template <HandoverQuery kQuery>
Answer answer_peer(Service& service, const Call& call) {
  std::optional<std::string> answer = service.engine.answer_peer(kQuery, call.argument, call.body);
  if (!answer) return Failure{404, "this worker holds no such handover", "id", "handover_not_found"};
  return http::Response{.content_type = "application/octet-stream", .body = *std::move(answer)};
}

using Handler = Answer (*)(Service&, const Call&);

constexpr Route status_route(std::string_view method, std::string_view pattern, Handler handle,
                             Pool pool = Pool::none) {
  return {.method = method, .pattern = pattern, .handle = handle, .pool = pool};
}

constexpr Route open_route(std::string_view pattern, Handler handle) {
  return {.method = "GET", .pattern = pattern, .handle = handle, .access = Access::anyone, .pool = Pool::none};
}

constexpr Route peer_route(std::string_view pattern, Handler handle) {
  return {.method = "POST", .pattern = pattern, .handle = handle, .access = Access::peers, .pool = Pool::engine};
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", chat, "chatcmpl-", "messages"},
    {"POST", "/v1/completions", complete, "cmpl-"},
    {"POST", "/v1/messages", create_message, "msg_", "messages", Vendor::anthropic},
    {"POST", "/v1/messages/count_tokens", count_message, "req_", "messages", Vendor::anthropic},
    {"POST", "/v1/responses", create_response, "resp_", "input"},
    {"POST", "/v1/responses/input_tokens", count_response, "req_", "input"},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/tokenizer_info", tokenizer_info},
    status_route("GET", "/v1/models", status_routes::models),
    status_route("GET", "/v1/models/{id}", status_routes::model),
    open_route("/health", status_routes::health),
    open_route("/", status_routes::page),
    open_route("/page/{id}", status_routes::page),
    open_route("/openapi.json", status_routes::openapi),
    status_route("GET", "/version", status_routes::version),
    status_route("GET", "/metrics", status_routes::metrics),
    status_route("GET", "/v1/cache/stats", status_routes::cache_stats),
    status_route("GET", "/v1/cache/view", status_routes::cache_view, Pool::engine),
    status_route("DELETE", "/v1/cache", status_routes::clear_cache, Pool::engine),
    status_route("POST", "/v1/requests/{id}/cancel", status_routes::cancel),
    peer_route("/v1/handovers/{id}/find", answer_peer<HandoverQuery::find>),
    peer_route("/v1/handovers/{id}/read", answer_peer<HandoverQuery::read>),
    peer_route("/v1/handovers/{id}/release", answer_peer<HandoverQuery::release>),
});

}  // namespace

RouteMatch find_route(std::string_view path) {
  constexpr std::string_view kArgument = "{id}";
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  for (const Route& route : kRoutes) {
    const std::size_t at = route.pattern.find(kArgument);
    if (at == std::string_view::npos) {
      if (path == route.pattern) return {&route};
      continue;
    }
    const std::string_view tail = route.pattern.substr(at + kArgument.size());
    if (path.size() > at + tail.size() && path.starts_with(route.pattern.substr(0, at)) && path.ends_with(tail)) {
      return {&route, path.substr(at, path.size() - at - tail.size())};
    }
  }
  return {};
}

}  // namespace quire
