#include "link/worker_link.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/event_loop.h"
#include "base/numa.h"
#include "link/adapters.h"
#include "link/inbox.h"

namespace penstock::link {
namespace {

class WorkerLink;
class Relay;

/// How the two halves find each other.
struct Halves {
  WorkerLink* near = nullptr;  ///< For the endpoint's thread.
  std::unique_ptr<Relay> far;  ///< For the worker's.
};

/// The half on the worker, which passes the session's news on.
class Relay final : private Link::Handler {
 public:
  Relay(Context& context, std::unique_ptr<Link> link, std::shared_ptr<Halves> halves)
      : context_(context), link_(std::move(link)), halves_(std::move(halves)) {
    link_->start(*this);
  }

  void send(Message message) {
    ++sent_;
    if (link_) link_->send(std::move(message));
  }
  void close() {
    if (link_) link_->close();
  }

 private:
  void on_message(Message message) override;
  void on_credit() override;
  void on_closed(Error cause) override;

  template <class News>
  void tell(News news) {
    context_.mailbox.post([halves = halves_, news = std::move(news)]() mutable {
      if (halves->near != nullptr) news(*halves->near);
    });
  }

  Context& context_;
  std::unique_ptr<Link> link_;
  const std::shared_ptr<Halves> halves_;
  uint64_t sent_ = 0;
};

class WorkerLink final : public Link {
 public:
  WorkerLink(Context& context, Worker& worker, Agreement agreement)
      : worker_(worker),
        max_payload_bytes_(agreement.max_payload_bytes()),
        transport_(agreement.channel->transport()),
        peer_address_(agreement.channel->peer_address()),
        key_name_(agreement.tls->key().name),
        inbox_(context.loop) {
    halves_->near = this;
    ++worker_.links;
    agreement.channel->leave_loop();
    worker_.loop.post([&context, &worker, halves = halves_, agreement = std::move(agreement),
                       keys = context.keys]() mutable {
      halves->far = std::make_unique<Relay>(
          context, Session::open(context, worker, std::move(agreement), keys), halves);
    });
  }

  ~WorkerLink() override {
    halves_->near = nullptr;
    --worker_.links;
    worker_.loop.post([halves = halves_] { halves->far.reset(); });
  }

  void start(Handler& handler) override { inbox_.start(handler); }
  size_t credits() const override { return inbox_.is_open() ? granted_ - sent_ : 0; }
  void send(Message message) override {
    if (!inbox_.is_open()) return;
    CHECK(sent_++ < granted_);
    worker_.loop.post([halves = halves_, message = std::move(message)]() mutable {
      halves->far->send(std::move(message));
    });
  }
  void close() override {
    inbox_.stop();
    worker_.loop.post([halves = halves_] { halves->far->close(); });
  }
  size_t max_payload_bytes() const override { return max_payload_bytes_; }
  Transport transport() const override { return transport_; }
  std::string peer_address() const override { return peer_address_; }
  std::string key_name() const override { return key_name_; }

  /// `granted` is the number of credits since the start of the link.
  void take(Message message, uint64_t granted) {
    note_credits(granted);
    inbox_.add(std::move(message));
    inbox_.deliver();
  }
  void take_credits(uint64_t granted) {
    note_credits(granted);
    inbox_.deliver();
  }
  void take_end(Error cause) {
    inbox_.end(std::move(cause));
    inbox_.deliver();
  }

 private:
  void note_credits(uint64_t granted) {
    if (granted <= granted_) return;
    granted_ = granted;
    inbox_.note_credit();
  }

  Worker& worker_;
  const size_t max_payload_bytes_;
  const Transport transport_;
  const std::string peer_address_;
  const std::string key_name_;
  const std::shared_ptr<Halves> halves_ = std::make_shared<Halves>();
  Inbox inbox_;
  uint64_t granted_ = 0;
  uint64_t sent_ = 0;
};

void Relay::on_message(Message message) {
  // The answer may need the credits that came with it.
  tell([message = std::move(message), granted = sent_ + link_->credits()](WorkerLink& near) mutable {
    near.take(std::move(message), granted);
  });
}

void Relay::on_credit() {
  tell([granted = sent_ + link_->credits()](WorkerLink& near) { near.take_credits(granted); });
}

void Relay::on_closed(Error cause) {
  link_.reset();
  tell([cause = std::move(cause)](WorkerLink& near) { near.take_end(cause); });
}

Worker& choose_worker(Context& context, const Channel& channel) {
  NumaNodes near;
  if (context.settings.numa_nodes.size() > 1) {
    if (const Result<Address> peer = parse_address(channel.peer_address())) near = numa_nodes_toward({*peer});
  }
  return *std::ranges::min_element(context.workers, {}, [&](const Worker& worker) {
    return std::tuple(!near.empty() && worker.node != near, worker.links);
  });
}

}  // namespace

std::unique_ptr<Link> open_on_worker(Context& context, Agreement agreement) {
  if (context.workers.empty()) return Session::open(context, context.own, std::move(agreement), context.keys);
  Worker& worker = choose_worker(context, *agreement.channel);
  return std::make_unique<WorkerLink>(context, worker, std::move(agreement));
}

}  // namespace penstock::link
