#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

#include "base/clock.h"
#include "chance.h"
#include "files.h"
#include "link/settings.h"
#include "link_support/memory_network.h"
#include "receiving_node.h"
#include "sending_node.h"
#include "spool/api/options.h"
#include "story.h"

namespace penstock::simulation {

/// One sender, two receivers of one export, and the network between them, with settings that a seed picks.
/// The sender dials one or two addresses that lead to the receiver that is serving; or it has the addresses
/// of both, and the one that it has chosen counts as serving.
class Cluster {
 public:
  struct Observers {
    /// A receiver has run a task, so the export may have changed. It is left behind once the sender has had a
    /// link to its successor.
    std::function<void(bool is_left_behind)> after_task;
    std::function<void()> after_turn;
  };

  /// `spool` has the settings that are not left to the seed.
  Cluster(Story& story, const Scratch& scratch, uint64_t seed, spool::Options spool);

  /// Returns whether `done` came true within `longest`.
  bool run_until(const std::function<bool()>& done, Duration longest);
  void run_for(Duration duration);

  testing::MemoryNetwork& network() { return network_; }
  SendingNode& sender() { return sender_; }
  std::array<ReceivingNode, 2>& receivers() { return receivers_; }
  ReceivingNode& serving() { return receivers_.at(serving_); }
  ReceivingNode& standby() { return receivers_.at(1 - serving_); }
  /// Links that are made from now on reach the standby, unless the sender chooses.
  void move_address();

  /// Where the export's files are now. While they are away, the receivers do not find their export.
  std::string export_root() const { return scratch_ / (is_export_away_ ? "export.away" : "export"); }
  void set_export_away(bool away);

  Observers observers;

 private:
  /// Lets a little time pass, in which each daemon runs at most one task and one round of its loop.
  void turn_by(Instant latest);
  void redirect();
  void follow_sender();

  Story& story_;
  const Scratch& scratch_;
  Chance chance_;
  testing::MemoryNetwork network_;
  const link::Settings link_;
  const bool lists_both_;
  std::array<ReceivingNode, 2> receivers_;
  SendingNode sender_;
  size_t serving_ = 0;
  bool has_sender_followed_ = true;  ///< To the serving receiver.
  bool is_export_away_ = false;
  Duration stride_{0};
};

}  // namespace penstock::simulation
