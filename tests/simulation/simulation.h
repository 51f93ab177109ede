#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "chance.h"
#include "checkpoints.h"
#include "cluster.h"
#include "export_check.h"
#include "files.h"
#include "live_log.h"
#include "model.h"
#include "mount.h"
#include "order_check.h"
#include "puts.h"
#include "readers.h"
#include "story.h"
#include "support/system_calls.h"
#include "waits.h"
#include "writers.h"

namespace penstock::simulation {

class Simulation;

/// Something that a user or the world may do next.
struct Action {
  std::string_view name;
  unsigned weight = 0;
  /// Returns false, having changed nothing, if it does not apply just now.
  bool (*run)(Simulation&) = nullptr;
  /// Such a fault cannot strike while a call on the mount is parked.
  bool ends_sender = false;
};

/// What programs do to the mount, and what goes wrong. Add to these tables.
std::span<const Action> operations();
std::span<const Action> large_operations();
std::span<const Action> faults();

/// Whether a seed's spool has only 4 to 6 MiB, and it adds large_operations(). Such a run costs as much as
/// several others. From a million on, every seed is of this kind.
bool has_small_spool(uint64_t seed);

/// One run: seeded actions on the real spool, sender, link and receivers, checked against a plain directory.
/// Its parts are public, for the actions.
class Simulation {
 public:
  /// The checks expect markers(), whatever the mount is given.
  Simulation(uint64_t seed, Story& its_story, const std::vector<std::string>& mounts_markers);

  /// Takes `steps` actions, heals all faults, drains, and checks what is left. Throws at a broken promise.
  void run(int steps);

  /// Calls `heal` after `duration`, or when all faults are healed. One fault has each name at a time.
  void keep_fault(const std::string& name, Duration duration, std::function<void()> heal);
  bool has_fault(const std::string& name) const { return faults_.contains(name); }
  /// For a call that may need the destination. If it fails, all faults are healed, and it must succeed.
  void insist(const std::function<Result<>()>& call);
  /// Heals all faults, closes all files and publishes the held ones, so that nothing holds up the queue.
  void settle_down(const Object* stays_held = nullptr);
  /// Ends all that refers to the spool, as the end of the daemon does.
  void drop_clients();
  /// Repeats through the mount what has succeeded in the model's directory. Returns false if it has not.
  bool follow(int plain_result, const std::string& what, const std::function<Result<>()>& call);
  /// `penstock publish`.
  void publish(const std::string& path);

  Story& story;
  Chance chance;  ///< For the actions. The daemons have their own, so that a change to them keeps the script.
  Scratch scratch;
  /// While it is set, one in so many syncs in the export fails.
  std::optional<uint64_t> one_failed_sync_in;
  Model model;
  Cluster cluster;
  Mount mount;
  ExportCheck destination;
  OrderCheck order;
  Checkpoints checkpoints;
  Waits waits;
  Puts puts;
  Writers writers;
  Readers readers;
  LiveLog log;

 private:
  struct Fault {
    Instant until;
    std::function<void()> heal;
  };

  int on_sync(const std::string& path);
  void after_rename() noexcept;
  void after_task(bool is_left_behind);
  void after_turn();
  void while_parked();
  void heal_faults(Instant due_by);
  std::vector<const Action*> pick_actions();
  void drain();
  void check_readers();
  void check_trees();
  void check_sums();
  void check_nothing_is_left();
  void check_temporaries();

  std::map<std::string, Fault> faults_;
  Instant troubled_at_;  ///< When a fault last struck or was healed.
  std::vector<const Action*> faults_under_calls_;
  std::exception_ptr broken_in_task_;
  uint64_t polled_progress_ = 0;
  Instant next_poll_;
  testing::Tap tap_;  ///< Last, since its callbacks use the others.
};

}  // namespace penstock::simulation
