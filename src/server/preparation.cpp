#include "server/preparation.h"

#include <exception>
#include <utility>

#include "base/log.h"
#include "server/service.h"

namespace quire {

Preparation::Preparation(Service& service, const Route& route, Call call, std::unique_ptr<MemoryAccount> memory,
                         std::stop_token stop, http::Wake wake)
    : service_(service),
      route_(route),
      outcome_{.memory = std::move(memory)},
      call_(std::move(call)),
      queue_(Workers::queue_for(call_.tenant, call_.body.size())),
      stop_(std::move(stop)),
      wake_(std::move(wake)),
      stage_{route.pool, [this](const std::stop_token& /*stop*/) { return route_.handle(service_, call_); }} {}

void Preparation::attempt(const auto& step) {
  try {
    if (step()) return;
  } catch (const Error& error) {
    outcome_.failure = to_failure(error);
    name_prompt_field(*outcome_.failure);
  } catch (const std::exception& error) {
    log::error("{} failed: {}", call_.id, error.what());
    outcome_.failure = {500, "the server could not handle the request; its log says why"};
  }
  if (outcome_.failure) {
    stage_ = {};
    std::string().swap(call_.body);
    outcome_ = {.failure = std::move(outcome_.failure)};
  }
  ready_ = true;
  wake_();
}

void Preparation::start() {
  attempt([this] {
    if (stage_.pool == Pool::none && !accept(stage_.work(stop_))) return false;
    schedule();
    return true;
  });
}

void Preparation::run() {
  attempt([this] {
    if (!run_stage()) return false;
    schedule();  // From here on another thread may have this object.
    return true;
  });
}

bool Preparation::run_stage() {
  bool goes_on = false;
  outcome_.memory->measure(stop_, [&] {
    Answer answer = std::exchange(stage_.work, nullptr)(stop_);
    drop_body();
    goes_on = accept(std::move(answer));
  });
  return goes_on;
}

void Preparation::drop_body() {
  const UncountedScope charged_as_a_buffer;
  std::string().swap(call_.body);
  outcome_.memory->set_buffers(0);
}

bool Preparation::accept(Answer answer) {
  if (auto* deferred = std::get_if<Deferred>(&answer)) stage_ = std::move(*deferred);
  if (auto* response = std::get_if<http::Response>(&answer)) outcome_.response = std::move(*response);
  if (auto* failure = std::get_if<Failure>(&answer)) outcome_.failure = std::move(*failure);
  if (auto* plan = std::get_if<ReplyPlan>(&answer)) generate(std::move(*plan));
  return std::holds_alternative<Deferred>(answer);
}

void Preparation::schedule() {
  service_.workers[stage_.pool].submit(queue_, weak_from_this());
}

void Preparation::generate(ReplyPlan plan) {
  plan.options.request.tenant = call_.tenant;
  plan.options.request.label = call_.id;
  outcome_.generation =
      std::make_unique<Generation>(service_.engine, std::move(plan.prompts), std::move(plan.options), wake_);
  outcome_.writer = std::move(plan.writer);
  outcome_.writer->begin(*outcome_.generation, outcome_.opening);
}

/// The engine and the prompter each have one name for what they are given, and a route may have another.
void Preparation::name_prompt_field(Failure& failure) const {
  if (route_.prompt_field == "prompt" || (failure.field != "prompt" && failure.field != "messages")) return;
  if (failure.message.starts_with(fmt::format("'{}'", failure.field))) {
    failure.message.replace(1, failure.field.size(), route_.prompt_field);
  }
  failure.field = route_.prompt_field;
}

}  // namespace quire
