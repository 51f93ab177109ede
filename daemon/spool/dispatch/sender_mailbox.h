#pragma once

#include <atomic>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/runtime.h"
#include "spool/api/outbox.h"
#include "spool/dispatch/inquiries.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/records.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"

namespace penstock::spool {

/// An operation on its way to the sender, with what open() will need.
struct Handoff {
  Operation operation;
  Id blob = 0;
  PackSlot slot;
  Content content;
};

using Answer = std::pair<Id, Outcome>;

/// Where the dispatcher and the sender meet. It has a lock of its own, so that the sender's event loop never
/// waits for the ledger.
class SenderMailbox final : public Outbox {
 public:
  SenderMailbox(const Meta& meta, Runtime& runtime, Alarm& dispatcher_alarm, SenderState& sender,
                Inquiries& inquiries, const Blobs& blobs, Packs& packs);

  struct Mail {
    std::vector<Answer> answers;
    PeerReport report;
    std::string writer_id;
    std::string known_storage;
  };

  // For the dispatcher.
  Mail collect() EXCLUDES(mutex_);
  /// The ledger has these as in flight under `writer_id`. They come back unsent if that is no longer the one.
  void hand_over(std::vector<Handoff> handoffs, const std::string& writer_id, bool wants_link)
      EXCLUDES(mutex_);

  std::string spool_id() const override { return spool_id_; }
  Writer writer(const std::string& address) override;
  void meet(const Peer& peer) override;
  Peer last_peer() override;
  std::string known_storage() override;
  void set_known_storage(std::string text) override;
  void set_listener(std::function<void()> listener) override { sender_.set_listener(std::move(listener)); }
  bool wants_link() override { return wants_link_ || inquiries_.wants_link(); }
  bool paused() override { return sender_.is_paused(); }
  uint64_t retries() override { return sender_.retries(); }
  void set_peer_state(PeerState state, std::string cause) override;
  std::vector<Operation> take() override;
  Result<Content> open(const Operation& operation) override;
  void finish(Id operation, Outcome outcome) override;

 private:
  std::string last_receiver_for(const std::string& address) const REQUIRES(mutex_);
  void return_untaken() REQUIRES(mutex_);

  const std::string spool_id_;
  Runtime& runtime_;
  Alarm& alarm_;
  SenderState& sender_;
  Inquiries& inquiries_;
  const Blobs& blobs_;
  Packs& packs_;
  std::atomic<bool> wants_link_ = false;
  Mutex mutex_;
  Mail mail_ GUARDED_BY(mutex_);
  std::string next_writer_id_ GUARDED_BY(mutex_);
  std::map<Id, Handoff> handoffs_ GUARDED_BY(mutex_);
  std::vector<Id> untaken_ GUARDED_BY(mutex_);
};

}  // namespace penstock::spool
