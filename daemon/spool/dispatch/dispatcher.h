#pragma once

#include <thread>

#include "spool/dispatch/fences.h"
#include "spool/dispatch/sender_mailbox.h"

namespace penstock::spool {

/// The thread that moves the queue. Each round applies the sender's answers, announces the names that have
/// settled, picks the steps that are ready, and then syncs the ledger once before any of it takes effect.
///
/// That one sync gives three promises: a step is durable before it is sent; it is sent only after the end of
/// those it depends on is durable; and a blob is deleted only after its receipt or successor is durable.
class Dispatcher {
 public:
  Dispatcher(Core& core, SenderMailbox& courier);
  ~Dispatcher();

 private:
  void run();
  Result<> round();
  Result<> apply_mail();
  Result<> apply_answers(size_t count);
  Result<> apply_last_answer();
  void apply_answer(Answer& answer);
  Result<> record_peer(const Peer& peer, const std::string& writer_id);
  Result<> settle_names();
  Result<> pick_steps();
  std::vector<Step> next_steps(Lane lane, size_t room);
  void pick_lane(Lane lane, size_t room);
  std::optional<Outcome> outcome_without_sending(const Step& step) const;
  Handoff wrap(const Step& step);
  Result<> make_durable();
  Result<bool> plan_next_round();

  Core& core_;
  SenderMailbox& courier_;
  Fences fences_{core_};
  std::string writer_id_;  ///< As the ledger has it.
  // These outlive a round that fails.
  std::vector<Answer> answers_;
  std::vector<std::pair<std::shared_ptr<RemoteCall>, Outcome>> ended_errands_;
  std::vector<Handoff> parcels_;
  bool applied_answers_ = false;
  bool has_news_ = false;
  Instant last_sync_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace penstock::spool
