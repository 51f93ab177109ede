#pragma once

#include <map>
#include <mutex>

#include "spool/core.h"

namespace penstock::spool {

/// An operation on its way to the sender, with what open() will need.
struct Handoff {
  Operation operation;
  Id blob = 0;
  Content content;
};

using Answer = std::pair<Id, Outcome>;

/// The counter between the pump and the sender. It has a lock of its own, so that the sender's event loop
/// never waits for the ledger.
class SenderMailbox final : public Outbox {
 public:
  SenderMailbox(Core& core, const Meta& meta);

  struct Mail {
    std::vector<Answer> answers;
    PeerState peer = PeerState::absent;
    std::string peer_cause;
    uint64_t peer_as_of_retry = 0;
    Peer met;
    std::string writer_id;
  };

  // For the pump.
  Mail collect();
  /// The ledger has the parcels as out under `writer_id`. They come back unsent if that is no longer the one.
  void hand_over(std::vector<Handoff> parcels, const std::string& writer_id, bool wants_link, bool has_news);
  void notify();

  std::string spool_id() const override { return core_.spool_id; }
  Writer writer(const std::string& address) override;
  void meet(const Peer& peer) override;
  void set_listener(std::function<void()> listener) override;
  bool wants_link() override { return wants_link_; }
  bool paused() override { return core_.traffic.paused; }
  uint64_t retries() override { return core_.traffic.retries; }
  void set_peer_state(PeerState state, std::string cause) override;
  std::vector<Operation> take() override;
  Result<Content> open(const Operation& operation) override;
  void finish(Id operation, Outcome outcome) override;
  std::vector<Preview> previews() override { return core_.previews.listed(); }
  std::vector<Block> preview_blocks(Id version, uint64_t first_index, size_t most) override {
    return core_.previews.blocks(version, first_index, most);
  }

 private:
  std::string last_receiver_for(const std::string& address) const;
  void return_untaken();

  Core& core_;
  std::atomic<bool> wants_link_ = false;
  std::mutex mutex_;
  Mail mail_;
  std::string next_writer_id_;
  std::map<Id, Handoff> parcels_;
  std::vector<Id> untaken_;
  std::mutex listener_mutex_;
  std::function<void()> listener_;
};

}  // namespace penstock::spool
