#include "kv_transfer/tiers/peer.h"

#include <algorithm>

#include <curl/curl.h>

#include "base/clock.h"
#include "base/error.h"

namespace quire::tiers {
namespace {

/// What libcurl's callbacks share.
struct PeerCall {
  CURL* curl;
  const std::function<bool(std::string_view)>& receive;
  Duration last_heard = system_clock().elapsed();
  bool had_enough = false;

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static std::size_t on_body(char* bytes, std::size_t /*one*/, std::size_t count, void* context) {
    auto& call = *static_cast<PeerCall*>(context);
    call.had_enough = call.status() != 200 || !call.receive({bytes, count});
    call.last_heard = system_clock().elapsed();
    return call.had_enough ? CURL_WRITEFUNC_ERROR : count;
  }

  static int on_progress(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
                         curl_off_t /*sent*/) {
    return system_clock().elapsed() - static_cast<PeerCall*>(context)->last_heard > kLongestSilence ? 1 : 0;
  }
};

}  // namespace

class Peer::Handover final : public Source {
 public:
  Handover(Peer& peer, const HandoverName& name, bool expected) : peer_(peer), name_(name), expected_(expected) {}

  std::vector<bool> find(std::span<const Key> keys) override {
    std::string names;
    for (const Key& key : keys) names += key.name() + '\n';
    std::vector<bool> found;
    const bool held = peer_.post(name_, "find", names, [&](std::string_view digits) {
      for (const char digit : digits) found.push_back(digit == '1');
      return found.size() <= keys.size();
    });
    if (!held && expected_) fail_as_gone();
    if (!held) found.resize(keys.size());
    if (found.size() != keys.size()) fail(ErrorKind::io, "its answer is not a digit for each key");
    return found;
  }

  void read(std::span<const ReadRequest> wanted, const Take& take) override {
    std::string names;
    for (const ReadRequest& one : wanted) names += one.key.name() + '\n';
    bool goes_on = true;
    record_.clear();
    const bool held = peer_.post(name_, "read", names, [&](std::string_view piece) {
      while (goes_on && !piece.empty() && !wanted.empty()) {
        const std::size_t count = std::min(piece.size(), wanted.front().bytes - record_.size());
        record_.append(piece.substr(0, count));
        piece.remove_prefix(count);
        if (record_.size() < wanted.front().bytes) break;
        goes_on = take(record_);
        record_.clear();
        wanted = wanted.subspan(1);
      }
      return goes_on && piece.empty();
    });
    if (!held) fail_as_gone();
    if (goes_on && !wanted.empty()) fail(ErrorKind::io, "its answer ends too soon");
  }

  void discard(const Key& /*key*/) override {}

 private:
  [[noreturn]] static void fail_as_gone() {
    fail(ErrorKind::io, "it does not hold the prompt's state, which may have expired or been evicted");
  }

  Peer& peer_;
  HandoverName name_;
  bool expected_;
  std::string record_;  ///< As far as it has come. One thread reads a handover.
};

Peer::Peer(Address address, const std::string& secret)
    : address_(std::move(address)), authorization_("Authorization: Bearer " + secret) {}

std::unique_ptr<Source> Peer::handover(const HandoverName& name, bool expected) {
  return std::make_unique<Handover>(*this, name, expected);
}

void Peer::release(const HandoverName& name) {
  post(name, "release", "", [](std::string_view /*piece*/) { return false; });
}

bool Peer::post(const HandoverName& name, std::string_view verb, std::string_view keys, const Receive& receive) {
  Handle handle = idle_.take();
  if (!handle) handle.reset(curl_easy_init(), curl_easy_cleanup);
  if (!handle) fail(ErrorKind::io, "libcurl cannot start");
  CURL* curl = handle.get();

  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(curl_slist_append(nullptr, authorization_.c_str()),
                                                                   curl_slist_free_all);
  curl_slist_append(headers.get(), "Content-Type: text/plain");
  curl_slist_append(headers.get(), "Expect:");
  const std::string url = fmt::format("http://{}/v1/handovers/{}/{}", address_.text(), to_hex(name.prompt), verb);
  const std::string body = fmt::format("{}\n{}", to_hex(name.model), keys);
  PeerCall call{curl, receive};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROXY, "");  // The secret goes to the peer alone, whatever the environment says.
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, PeerCall::on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &call);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, PeerCall::on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &call);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  const long status = call.status();
  curl_easy_reset(curl);  // It keeps the connection, and drops what points at these locals.
  idle_.put(std::move(handle));

  if (code == CURLE_ABORTED_BY_CALLBACK) fail(ErrorKind::io, "no answer for {} s", kLongestSilence.count());
  if (code != CURLE_OK && !call.had_enough) throw Error(ErrorKind::io, curl_easy_strerror(code));
  if (status == 401) fail(ErrorKind::io, "it has no QUIRE_PEER_KEY, or another one");
  if (status == 409) fail(ErrorKind::io, "its weights, device or numeric settings differ from this worker's");
  if (status == 503) fail(ErrorKind::io, "it has yet to hash its weights, or is not serving");
  if (status != 200 && status != 404) fail(ErrorKind::io, "it answers with status {}", status);
  return status == 200;
}

}  // namespace quire::tiers
