#pragma once

#include <deque>

#include "rig.h"

namespace penstock::testing {

/// Says what a test tells it to, in the place of a sender or a receiver.
class ScriptedPeer : public Rig,
                     private link::Dialer::Handler,
                     private link::Listener::Handler,
                     link::Link::Handler {
 protected:
  void dial() {
    receiver();
    if (!endpoint_) endpoint_ = must(network.create_endpoint(sending.link, link::Role::sending));
    link_.reset();
    heard.clear();
    closed = false;
    dialer_ = endpoint_->dial(sending.peers, *this);
    dialer_->connect();
  }
  wire::Welcome say_hello(char spool_id = 'z', Capabilities capabilities = {}) {
    dial();
    say({wire::Hello{
        .writer_id = std::string(16, spool_id), .export_name = "data", .capabilities = capabilities}});
    return hear<wire::Welcome>();
  }
  /// Has the rig's sender connect to this peer, and welcomes it.
  void serve() {
    endpoint_ = must(network.create_endpoint(receiving.link, link::Role::receiving));
    listener_ = must(endpoint_->listen({"127.0.0.1", 1}, *this));
    sending.peers[0].port = 1;
    source();
    hear<wire::Hello>();
    say({wire::Welcome{}});
  }

  void say_raw(std::string commands, std::string_view payload = "") {
    run_until(
        [&] { return closed || (link_ && link_->credits() > 0 && endpoint_->send_pool().available() > 0); });
    if (closed) return;
    link::Message message{std::move(commands), endpoint_->send_pool().try_acquire(), payload.size()};
    std::ranges::copy(bytes_of(payload), message.buffer.payload().begin());
    link_->send(std::move(message));
  }
  void say(const std::vector<wire::Command>& commands, std::string_view payload = "") {
    std::string encoded;
    for (const wire::Command& command : commands) encoded += wire::encode(command);
    say_raw(std::move(encoded), payload);
  }
  template <class Command>
  Command hear() {
    run_until([&] { return !heard.empty() || closed; });
    const wire::Command next = heard.at(0);
    heard.pop_front();
    return std::get<Command>(next);
  }

  static wire::Begin begin(uint64_t size_bytes) {
    return {{.id = 1, .path = "f", .attributes = {S_IFREG | 0644}, .version = 9, .size_bytes = size_bytes}};
  }

  std::deque<wire::Command> heard;
  bool closed = false;

 private:
  void on_link(std::unique_ptr<link::Link> link) override {
    link_ = std::move(link);
    link_->start(*this);
  }
  void on_dial_failed(Error /*cause*/) override {}
  void on_waiting() override {}
  void on_message(link::Message message) override {
    std::ranges::move(must(wire::decode(message.commands, message.payload_bytes)), std::back_inserter(heard));
  }
  void on_credit() override {}
  void on_closed(Error /*cause*/) override { closed = true; }

  std::unique_ptr<link::Endpoint> endpoint_;
  std::unique_ptr<link::Dialer> dialer_;
  std::unique_ptr<link::Listener> listener_;
  std::unique_ptr<link::Link> link_;
};

}  // namespace penstock::testing
