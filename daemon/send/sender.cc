#include "send/sender.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/detached.h"
#include "base/thread_pool.h"
#include "disk/isolated_engine.h"
#include "link/adapters.h"
#include "send/connection.h"
#include "wire/messages.h"

namespace penstock::send {
namespace {

Result<std::unique_ptr<Connection>> make_connection(EventLoop& loop, link::Endpoint& endpoint,
                                                    Options options, spool::Outbox& outbox) {
  TRY(check_target(options));
  const link::Settings& link = endpoint.settings();
  const disk::EngineSettings settings{
      .method = options.disk,
      .pools = {&endpoint.send_pool(), &endpoint.receive_pool()},
      .depth = std::max(endpoint.send_pool().count(), disk::EngineSettings().depth),
      .rings = link.workers,
      .numa_nodes = link.numa_nodes};
  // A cached read is copied by the thread that submits it.
  std::unique_ptr<disk::Engine> engine = link.workers == 1 ? disk::Engine::create(loop, settings) : nullptr;
  if (!engine) engine = TRY(disk::create_isolated_engine(loop, settings));
  return std::make_unique<Connection>(loop, endpoint, std::move(engine), std::move(options), outbox);
}

/// A Connection with its own loop, endpoint and thread.
class ThreadedSender final : public Sender {
 public:
  Result<> launch(Options options, spool::Outbox& outbox) {
    loop_ = TRY(EventLoop::create());
    options.link.numa_nodes = link::numa_nodes_toward(options.peers);
    endpoint_ = TRY(link::create_endpoint(*loop_, options.link, link::Role::sending, options.keys));
    connection_ = TRY(make_connection(*loop_, *endpoint_, std::move(options), outbox));
    thread_ = std::thread([this] {
      name_this_thread("send");
      run_on(endpoint_->settings().numa_nodes);
      loop_->run();
      // The kernel cancels the io_uring requests of a thread that ends, so they are collected here.
      const bool pool_is_free = connection_->stop();
      connection_.reset();
      loop_->run_once(Duration(0));  // Lets the goodbye leave.
      if (!pool_is_free) {
        keep_for_ever(loop_);
        keep_for_ever(std::move(endpoint_));
      }
      endpoint_.reset();
    });
    return {};
  }

  ~ThreadedSender() override {
    if (!thread_.joinable()) return;
    loop_->stop();
    thread_.join();
  }

  SenderStatus status() const override { return connection_->status(); }
  void set_rate_limit(uint64_t bytes_per_second) override { connection_->set_rate_limit(bytes_per_second); }
  void set_keys(std::vector<link::Key> keys) override { connection_->set_keys(std::move(keys)); }
  void disconnect(Task on_done) override { connection_->disconnect(std::move(on_done)); }
  void connect_to(Options target) override { connection_->connect_to(std::move(target)); }

 private:
  std::shared_ptr<EventLoop> loop_;
  std::unique_ptr<link::Endpoint> endpoint_;
  std::unique_ptr<Connection> connection_;
  std::thread thread_;
};

}  // namespace

Result<> check_target(const Options& options) {
  const Result<> checked = wire::check_path(options.subdirectory);
  if (checked) return {};
  return fail(checked.error().code, "the subdirectory in `to` cannot be used: {}", checked.error().message);
}

Result<std::unique_ptr<Sender>> Sender::attach(EventLoop& loop, link::Endpoint& endpoint, Options options,
                                               spool::Outbox& outbox) {
  return TRY(make_connection(loop, endpoint, std::move(options), outbox));
}

Result<std::unique_ptr<Sender>> Sender::start(Options options, spool::Outbox& outbox) {
  auto sender = std::make_unique<ThreadedSender>();
  TRY(sender->launch(std::move(options), outbox));
  return sender;
}

}  // namespace penstock::send
