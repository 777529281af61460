#include "dialects/pipeline/preparation.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/log.h"
#include "chat/media/data_url.h"

namespace quire {
namespace {

/// The engine and the prompt builder each have one name for what they are given, and an endpoint may have another.
Error with_prompt_field(const Error& error, std::string_view name) {
  const std::string& field = error.field();
  if (name == "prompt" || (field != "prompt" && field != "messages")) return error;
  std::string message = error.what();
  if (message.starts_with(fmt::format("'{}'", field))) message.replace(1, field.size(), name);
  return {error.kind(), message, std::string(name)};
}

/// Clients hard-code the names of models, so every name means the one that is loaded.
Field parse_body(std::string_view text, Pipeline& pipeline) {
  Field body = Field::parse(text);
  const std::string& served = pipeline.options.model_name;
  const std::string asked = body["model"].optional_string().value_or(served);
  if (asked != served && !pipeline.warned_of_model_name.exchange(true)) {
    log::warning("a request asked for the model '{:.100}'; {} answers to every name", asked, served);
  }
  return body;
}

std::vector<TokenId> tokens_of(ParsedRequest& request, std::span<const media::ImageFile> files,
                               const PromptBuilder& builder) {
  if (request.conversation) return builder.encode(*request.conversation, media::shapes_of(files)).tokens;
  RawPrompt& raw = request.raw_prompts.front();
  return raw.text ? builder.encode(*raw.text, raw.add_special_tokens) : std::move(raw.tokens);
}

/// The member of a prefiller's reply that a router passes on to the worker that decodes.
std::string describe_handover(std::string_view request_id, std::string_view host, bool is_held) {
  std::uint16_t port = 80;
  if (const std::size_t colon = host.rfind(':'); colon != std::string_view::npos && !host.ends_with(']')) {
    std::from_chars(host.begin() + colon + 1, host.end(), port);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  JsonWriter json;
  json.key("kv_transfer_params").object([&] {
    json.member("do_remote_prefill", is_held).member("do_remote_decode", false);
    json.member("remote_host", host).member("remote_port", port).member("remote_request_id", request_id);
  });
  return json.take();
}

}  // namespace

Preparation::Preparation(Pipeline& pipeline, const Endpoint& endpoint, Submission submission)
    : pipeline_(pipeline), endpoint_(endpoint), submission_(std::move(submission)) {}

void Preparation::run_stage(const std::stop_token& stop) {
  const auto stage = std::exchange(next_, std::nullopt)->run;
  try {
    submission_.memory->measure(stop, [&] {
      Draft draft = std::move(draft_);  // Unless a stage follows, it is freed while the account still measures.
      (this->*stage)(draft, stop);
      if (next_) draft_ = std::move(draft);
    });
  } catch (const Error& error) {
    throw with_prompt_field(error, endpoint_.prompt_field);
  }
}

OpenReply Preparation::take_reply() {
  reply_.memory = std::move(submission_.memory);
  return std::move(reply_);
}

void Preparation::read(Draft& draft, const std::stop_token& stop) {
  draft.request = endpoint_.read(parse_body(submission_.body, pipeline_), pipeline_.model.default_sampling);
  {
    const UncountedScope charged_as_a_buffer;
    std::string().swap(submission_.body);
    submission_.memory->set_buffers(0);
  }
  if (std::optional<Conversation>& conversation = draft.request.conversation) {
    if (!conversation->thinking.budget) conversation->thinking.budget = pipeline_.options.reasoning_budget;
    const std::vector<ImagePart>& images = conversation->images;
    pipeline_.model.images.admit(images);
    if (!std::ranges::all_of(images, [](const ImagePart& image) { return media::is_data_url(*image.url); })) {
      next_ = Stage{Pool::downloads, &Preparation::download_images};
      return;
    }
    draft.files = pipeline_.model.images.fetch(images, stop);
  }
  build_prompts(draft, stop);
}

void Preparation::download_images(Draft& draft, const std::stop_token& stop) {
  draft.files = pipeline_.model.images.fetch(draft.request.conversation->images, stop);
  next_ = Stage{Pool::compute, &Preparation::build_prompts};
}

void Preparation::build_prompts(Draft& draft, const std::stop_token& /*stop*/) {
  const ChatModel& model = pipeline_.model;
  auto& [request, files, prompts] = draft;
  if (request.write_tokens) {
    const std::vector<TokenId> tokens = tokens_of(request, files, model.prompt_builder);
    reply_.text = request.write_tokens({tokens, model.engine, pipeline_.options.max_reply_size});
    return;
  }
  if (const std::optional<Conversation> conversation = std::exchange(request.conversation, std::nullopt)) {
    prompts.push_back(model.build_prompt(*conversation, files, request.generation, endpoint_.check_length));
  }
  for (RawPrompt& raw : request.raw_prompts) prompts.push_back(model.build_prompt(std::move(raw), request.generation));
  if (files.empty()) return submit(draft);
  next_ = Stage{Pool::decoding, &Preparation::decode_images};
}

void Preparation::decode_images(Draft& draft, const std::stop_token& stop) {
  const media::ImageOwner owner{submission_.tenant, draft.request.generation.request.cache_salt};
  draft.prompts.front().images = pipeline_.model.images.prepare(std::exchange(draft.files, {}), owner, stop);
  submit(draft);
}

void Preparation::submit(Draft& draft) {
  EngineRequest& request = draft.request.generation.request;
  request.tenant = submission_.tenant;
  request.label = submission_.id;
  request.charge = submission_.memory;
  const bool has_key = pipeline_.options.has_peer_key;
  if ((request.hands_over || request.prefilled_by) && !has_key && !pipeline_.warned_of_peer_key.exchange(true)) {
    log::warning("a request has kv_transfer_params, but without QUIRE_PEER_KEY no state is handed over or pulled");
  }
  ReplySetup setup{submission_.id, pipeline_.options.model_name,
                   request.hands_over ? describe_handover(submission_.id, submission_.host, has_key) : ""};
  reply_.generation = std::make_unique<Generation>(pipeline_.model.engine, std::move(draft.prompts),
                                                   std::move(draft.request.generation), submission_.wake);
  reply_.writer = std::move(draft.request.writer);
  reply_.writer->begin(*reply_.generation, std::move(setup), reply_.text);
}

}  // namespace quire
