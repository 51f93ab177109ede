#include "bench/rehearsal.h"

#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/capabilities.h"
#include "base/mutex.h"
#include "base/page_cache.h"
#include "base/text.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::bench {
namespace {

/// Hands out one operation, once.
class OneFile final : public spool::Outbox {
 public:
  OneFile(Fd source, const struct stat& status)
      : content_{.data = std::make_shared<const Fd>(std::move(source)), .device = status.st_dev},
        size_bytes_(static_cast<uint64_t>(status.st_size)) {}

  Result<Duration> await(const GoOn& go_on) {
    const Lock lock(mutex_);
    while (!outcome_) {
      TRY(check_wanted(go_on));
      ended_.wait_until(mutex_, steady_time() + std::chrono::milliseconds(100));
    }
    return *outcome_;
  }

  std::string spool_id() const override { return id_; }
  spool::Writer writer(const std::string& /*address*/) override { return {.id = id_}; }
  void meet(const spool::Peer& peer) override {
    // It would publish the file.
    if (!peer.capabilities.has(Capability::bench)) end(too_old(peer.address));
  }
  spool::Peer last_peer() override { return {}; }
  std::string known_storage() override { return ""; }
  void set_known_storage(std::string /*text*/) override {}
  void set_listener(std::function<void()> /*listener*/) override {}
  bool wants_link() override {
    const Lock lock(mutex_);
    return !outcome_;
  }
  bool paused() override { return false; }
  uint64_t retries() override { return 0; }
  void set_peer_state(spool::PeerState /*state*/, std::string cause) override {
    if (!cause.empty()) end(broken_off({EHOSTUNREACH, cause.substr(0, cause.rfind(" Connecting again."))}));
  }

  std::vector<spool::Operation> take() override {
    const Lock lock(mutex_);
    if (outcome_ || began_) return {};
    began_ = steady_time();
    const User user{::geteuid(), ::getegid()};
    return {{.id = 1,
             .path = "penstock-bench-" + to_hex(id_),
             .attributes = {S_IFREG | 0600, user.uid, user.gid},
             .user = user,
             .version = 1,
             .size_bytes = size_bytes_,
             .rehearsal = true,
             .progress = std::make_shared<spool::Progress>()}};
  }
  Result<spool::Content> open(const spool::Operation& /*operation*/) override {
    spool::Content content = content_;
    content.open_past_cache = [data = content.data, size_bytes = size_bytes_] {
      Fd direct = open_if_uncached(data->get(), size_bytes);
      return direct ? std::make_shared<const Fd>(std::move(direct)) : nullptr;
    };
    return content;
  }
  void finish(spool::Id /*operation*/, spool::Outcome outcome) override {
    if (outcome.kind != spool::Outcome::Kind::done) {
      end(fail(EIO, "the trial file did not arrive: {}", outcome.error.message));
      return;
    }
    Lock lock(mutex_);
    const Duration taken = steady_time() - *began_;
    lock.unlock();
    end(taken);
  }

 private:
  void end(Result<Duration> outcome) {
    const Lock lock(mutex_);
    if (!outcome_) outcome_ = std::move(outcome);
    ended_.notify_all();
  }

  const std::string id_ = random_bytes(wire::kSpoolIdBytes);
  const spool::Content content_;
  const uint64_t size_bytes_;
  Mutex mutex_;
  Condition ended_;
  std::optional<Instant> began_ GUARDED_BY(mutex_);
  std::optional<Result<Duration>> outcome_ GUARDED_BY(mutex_);
};

}  // namespace

Failure broken_off(const Error& cause) {
  return fail(cause.code, "the measurement has no link: {}{} Run it again when `penstock doctor` passes.",
              cause.message, cause.message.ends_with('.') ? "" : ".");
}

Failure too_old(const std::string& address) {
  return fail(ENOTSUP, "the receiver at {} is too old for `bench`. Upgrade it.", address);
}

Result<Duration> rehearse(send::Options options, Fd source, const GoOn& go_on) {
  struct stat status{};
  if (::fstat(source.get(), &status) != 0) return fail_errno("cannot examine the trial file");
  OneFile outbox(std::move(source), status);
  options.rate_limit_bytes_per_second = 0;
  const std::unique_ptr<send::Sender> sender = TRY(send::Sender::start(std::move(options), outbox));
  return outbox.await(go_on);
}

}  // namespace penstock::bench
