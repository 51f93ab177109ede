#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/result.h"
#include "link/endpoint.h"
#include "send/known_storage.h"
#include "send/sender.h"
#include "send/transfers/question.h"
#include "send/visit.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

/// How long it may go unnoticed that a standby has come, gone or changed its storage.
inline Duration time_between_looks(const Options& options) {
  return 6 * options.link.timeouts.longest_backoff;
}

/// Decides which of the receivers in `to` may have files, and keeps finding that out ahead of need for those
/// that stand by. It belongs to the sender's loop.
///
/// Two receivers export the same storage if they give the same storage id, which only those of one node do,
/// or if one sees a *witness*: a file that the other keeps in the export's root for the length of a visit.
class Standbys {
 public:
  struct Hooks {
    std::function<void(wire::Request, OnAnswer)> ask;  ///< The receiver in use.
    /// That one is held up, and this standby is ready. Called from the loop.
    std::function<void(const std::string& address)> take_over;
    std::function<void()> changed;  ///< What status_of() says has.
  };

  /// `options` must outlive it, and may change while there is no link.
  Standbys(EventLoop& loop, link::Endpoint& endpoint, const Options& options, spool::Outbox& outbox,
           Hooks hooks);

  /// With each welcome, before the outbox hears of it. After an error, nothing may be sent to that receiver.
  Result<> admit(const std::string& address, const wire::Welcome& welcome);
  /// Whenever they change.
  void note_ways(const std::vector<link::Way>& ways);
  /// Whether the receiver in use has stopped answering for its export, though its link lives.
  void set_held_up(bool is_held_up);
  void end_link();

  /// Adds what the visits have shown. The dialer does not return to a standby while its link lasts.
  AddressStatus status_of(link::Way way) const;

 private:
  struct Verdict {
    std::string refusal;
    bool is_fresh = false;  ///< It need not be asked again yet.
    std::string outage;     ///< Why it could not be reached.
    std::string proven_id;  ///< While it gives this storage id, it needs no further witness.
  };

  Verdict verdict_on(const std::string& address) const;
  std::string refusal_of(const std::string& address) const { return verdict_on(address).refusal; }
  KnownStorage::Claim claim_of(const std::string& address, const wire::Welcome& welcome) const;
  bool admits(const KnownStorage::Claim& claim) const;
  void advance();
  void start_visit();
  void judge(const wire::Welcome& welcome);
  void on_visit_failed(const Error& cause);
  void on_witness_sought(const KnownStorage::Claim& claim, const wire::Answer& answer);
  void end_visit(const Verdict& verdict);
  void record(const std::string& address, const Verdict& verdict);
  void expire_verdicts();

  EventLoop& loop_;
  link::Endpoint& endpoint_;
  const Options& options_;
  spool::Outbox& outbox_;
  const Hooks hooks_;
  KnownStorage known_;
  std::map<std::string, Verdict> verdicts_;  ///< By address.
  Timer expiry_;

  // Of the present link.
  std::string address_in_use_;
  std::optional<wire::Welcome> welcome_;
  bool is_held_up_ = false;
  std::vector<link::Address> standbys_;
  size_t next_standby_ = 0;
  std::string visited_;
  std::shared_ptr<Visit> visit_;
  bool has_asked_ = false;
  Timer advance_;
  Timer pause_;
};

}  // namespace penstock::send
