#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>

#include "base/clock.h"
#include "chance.h"
#include "files.h"
#include "link/endpoint.h"
#include "link_support/memory_network.h"
#include "process.h"
#include "send/sender.h"
#include "spool/api/spool.h"
#include "spool/api/types.h"
#include "story.h"

namespace penstock::simulation {

/// The sending daemon: a real spool and a real sender. What passes between the two goes into the story.
class SendingNode {
 public:
  struct Options {
    spool::Options spool;
    send::Options sender;
  };

  SendingNode(Story& story, Chance& chance, testing::MemoryNetwork& network, const Scratch& scratch,
              Options options);
  ~SendingNode();

  void start();
  /// `let_go` must destroy all that refers to the spool.
  void stop(const std::function<void()>& let_go);
  /// The same, but the disk stays as it was before the call, as after kill -9.
  void kill(const std::function<void()>& let_go);

  /// Null while it is down.
  Process* process() { return process_.get(); }
  spool::Spool& spool() { return *spool_; }
  const send::Sender& sender() const { return *sender_; }
  size_t operations_out() const;
  size_t operations_out(spool::OperationKind kind) const;
  /// Whether a version was sent ahead, or a transfer of it got no answer.
  bool may_have_left_temporary(spool::Id version) const { return unanswered_.contains(version); }
  /// What the blobs take on the disk.
  uint64_t data_bytes() const;
  /// Of those, what a kill has left for the sweep, which runs beside the first seconds of the next start.
  uint64_t unswept_bytes() const { return story_.now() < swept_by_ ? unswept_bytes_ : 0; }
  /// Grows whenever a call or a wait may be able to go on.
  uint64_t progress() const { return progress_; }
  const spool::Options& spool_options() const { return options_.spool; }

 private:
  class NarratedOutbox;

  Story& story_;
  Chance& chance_;
  testing::MemoryNetwork& network_;
  const Scratch& scratch_;
  Options options_;
  uint64_t progress_ = 0;
  uint64_t unswept_bytes_ = 0;
  Instant swept_by_;
  std::multiset<spool::Id> unanswered_;  ///< A version for each batch and transfer of it.
  std::unique_ptr<Process> process_;
  std::unique_ptr<spool::Spool> spool_;
  std::unique_ptr<NarratedOutbox> outbox_;
  std::unique_ptr<link::Endpoint> endpoint_;
  std::unique_ptr<send::Sender> sender_;
};

}  // namespace penstock::simulation
