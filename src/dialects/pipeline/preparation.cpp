#include "dialects/pipeline/preparation.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "chat/media/data_url.h"
#include "chat/truncation.h"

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

/// It can only help, so what is too long for that is left out.
std::vector<TokenId> prediction_tokens(std::string_view text, const Engine& engine) {
  const std::size_t most = engine.info().max_context;
  try {
    std::vector<TokenId> tokens = engine.tokenizer().encode(text, {.most_tokens = most});
    tokens.resize(std::min(tokens.size(), most));
    std::erase_if(tokens, [&](TokenId token) { return token >= engine.info().vocabulary_size; });
    return tokens;
  } catch (const TooManyTokens&) {
    return {};
  }
}

std::vector<TokenId> tokens_of(ParsedRequest& request, std::span<const media::ImageFile> files,
                               const PromptBuilder& builder) {
  if (request.conversation) return builder.encode(*request.conversation, media::shapes_of(files)).tokens;
  if (request.raw_prompts.empty()) return {};
  RawPrompt& raw = request.raw_prompts.front();
  return raw.text ? builder.encode(*raw.text, raw.add_special_tokens) : std::move(raw.tokens);
}

std::optional<std::string> fingerprint_of(const ModelLease& lease, const PipelineOptions& options) {
  const std::optional<Digest> model = lease.model().fingerprint(lease.adapter());
  if (!model) return std::nullopt;
  const std::array defaults{options.max_tokens.value_or(-1), options.reasoning_budget.value_or(-1)};
  const Digest whole = TaggedHasher().add("model", *model).add("defaults", defaults).finish();
  return "fp_" + to_hex(std::span(whole).first(8));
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

bool Preparation::is_ready() const {
  if (draft_.pin) return draft_.pin->poll();
  return draft_.batch ? draft_.batch->poll() : !reply_.lease || reply_.lease->is_ready();
}

OpenReply Preparation::take_reply() {
  reply_.memory = std::move(submission_.memory);
  return std::move(reply_);
}

void Preparation::find_model(Draft& draft, const std::stop_token& stop) {
  const Field& body = draft.body.emplace(Field::parse(submission_.body));
  {
    const UncountedScope charged_as_a_buffer;
    std::string().swap(submission_.body);
    submission_.memory->set_buffers(0);
  }
  reply_.lease =
      pipeline_.models.acquire({body["model"].optional_string().value_or(""), endpoint_.task}, submission_.wake);
  setup_.model = reply_.lease->name();
  *submission_.model_name = &reply_.lease->model_name();
  if (reply_.lease->is_ready()) return read(draft, stop);
  next_ = Stage{Pool::compute, &Preparation::read};
}

void Preparation::read(Draft& draft, const std::stop_token& stop) {
  setup_.waited_for_model = system_clock().elapsed() - setup_.received;
  const PipelineOptions& options = pipeline_.options;
  const ReadContext context{model().default_sampling, submission_.tenant,
                            options.stored.size > 0 ? &pipeline_.responses : nullptr, options.open_responses};
  if (const std::optional<Field> body = std::exchange(draft.body, std::nullopt))
    draft.request = endpoint_.read(*body, context);
  if (std::optional<PooledTexts> texts = std::exchange(draft.request.pooled, std::nullopt))
    return start_pooling(draft, *texts);

  if (!draft.request.pin_name.empty()) return start_pin(draft);
  std::optional<int>& max_tokens = draft.request.generation.request.max_tokens;
  if (!max_tokens) max_tokens = options.max_tokens;
  if (std::optional<Conversation>& conversation = draft.request.conversation) {
    if (!conversation->thinking.budget) conversation->thinking.budget = pipeline_.options.reasoning_budget;
    const std::vector<ImagePart>& images = conversation->images;
    model().images.admit(images);
    if (!std::ranges::all_of(images, [](const ImagePart& image) { return media::is_data_url(*image.url); })) {
      next_ = Stage{Pool::downloads, &Preparation::download_images};
      return;
    }
    draft.files = model().images.fetch(images, stop);
  }
  build_prompts(draft, stop);
}

void Preparation::download_images(Draft& draft, const std::stop_token& stop) {
  draft.files = model().images.fetch(draft.request.conversation->images, stop);
  next_ = Stage{Pool::compute, &Preparation::build_prompts};
}

void Preparation::build_prompts(Draft& draft, const std::stop_token& /*stop*/) {
  const ChatModel& model = this->model();
  auto& [body, request, files, prompts, batch, pin] = draft;
  EngineRequest& generated = request.generation.request;
  if (request.conversation && request.conversation->drops_oldest_turns) {
    drop_oldest_turns(*request.conversation, files, model.prompt_builder,
                      {model.engine.info().max_context, generated.max_tokens});
  }
  if (request.write_tokens) {
    const std::vector<TokenId> tokens = tokens_of(request, files, model.prompt_builder);
    reply_.text = request.write_tokens({tokens, model.engine, pipeline_.options.max_reply_size, setup_.model});
    return;
  }
  const std::optional<Conversation> conversation = std::exchange(request.conversation, std::nullopt);
  if (conversation)
    prompts.push_back(model.build_prompt(*conversation, files, request.generation, endpoint_.check_length));
  std::string text = conversation ? "" : request.raw_prompts.front().text.value_or("");
  for (RawPrompt& raw : request.raw_prompts) prompts.push_back(model.build_prompt(std::move(raw), request.generation));
  identify(generated);
  request.generation.miss_finder = std::make_shared<MissFinder>(
      pipeline_.history, MissFinder::Subject{reply_.lease->model_name(), model.engine, generated, prompts.front(),
                                             conversation ? &*conversation : nullptr, files, std::move(text),
                                             request.generation.echo && generated.logprobs});
  if (request.wants_fingerprint) setup_.fingerprint = fingerprint_of(*reply_.lease, pipeline_.options);
  generated.prediction = prediction_tokens(std::exchange(request.prediction, {}), model.engine);
  if (files.empty()) return submit(draft);
  next_ = Stage{Pool::decoding, &Preparation::decode_images};
}

void Preparation::decode_images(Draft& draft, const std::stop_token& stop) {
  const media::ImageOwner owner{submission_.tenant, draft.request.generation.request.cache_salt};
  draft.prompts.front().images = model().images.prepare(std::exchange(draft.files, {}), owner, stop);
  submit(draft);
}

void Preparation::identify(EngineRequest& request) const {
  request.adapter = reply_.lease->adapter();
  request.tenant = submission_.tenant;
  request.label = submission_.id;
  request.charge = submission_.memory;
}

void Preparation::start_pooling(Draft& draft, PooledTexts& texts) {
  identify(texts.request);
  draft.batch = std::make_unique<PooledBatch>(model().engine, requests_for(texts, model().engine), submission_.wake);
  next_ = Stage{Pool::compute, &Preparation::write_pooled};
}

void Preparation::write_pooled(Draft& draft, const std::stop_token& /*stop*/) {
  std::vector<std::vector<float>> outputs = draft.batch->take_outputs();
  reply_.usage = draft.batch->usage();
  reply_.text = draft.request.write_pooled({outputs, draft.batch->usage(), setup_, model().engine.info()});
}

void Preparation::start_pin(Draft& draft) {
  const bool is_chat = draft.request.conversation.has_value();
  try {
    draft.pin = pipeline_.pins.begin(*reply_.lease, submission_.tenant, std::move(draft.request), submission_.wake);
  } catch (const Error& error) {
    throw with_prompt_field(error, is_chat ? "messages" : "prompt");
  }
  next_ = Stage{Pool::engine, &Preparation::commit_pin};
}

void Preparation::commit_pin(Draft& draft, const std::stop_token& /*stop*/) {
  reply_.usage = draft.pin->usage();
  reply_.text = pipeline_.pins.commit(*draft.pin).json();
}

void Preparation::submit(Draft& draft) {
  const EngineRequest& request = draft.request.generation.request;
  const bool has_key = pipeline_.options.has_peer_key;
  if ((request.hands_over || request.prefilled_by) && !has_key && !pipeline_.warned_of_peer_key.exchange(true)) {
    log::warning("a request has kv_transfer_params, but without QUIRE_PEER_KEY no state is handed over or pulled");
  }
  if (request.hands_over) setup_.handover = describe_handover(submission_.id, submission_.host, has_key);
  reply_.generation = std::make_unique<Generation>(model().engine, std::move(draft.prompts),
                                                   std::move(draft.request.generation), submission_.wake);
  reply_.writer = std::move(draft.request.writer);
  reply_.writer->begin(*reply_.generation, std::move(setup_), reply_.text);
}

}  // namespace quire
