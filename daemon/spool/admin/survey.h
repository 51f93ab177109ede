#pragma once

#include <optional>
#include <vector>

#include "spool/admin/discard_log.h"
#include "spool/admin/latecomers.h"
#include "spool/admin/reporter.h"
#include "spool/admin/scope.h"
#include "spool/admin/step_sweep.h"
#include "spool/admin/wait_failures.h"
#include "spool/dispatch/hold_ups.h"
#include "spool/dispatch/kept_files.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// The one answer to "how far are these scopes, and what holds them up?".
///
/// It makes passes, in slices, over the names that are settling, the steps, the files that are held or lost,
/// and those that are open. At the first thing that can still advance it stops, and costs nothing until that
/// has moved. It ends only after a pass that met no such thing, and during which no change from before the
/// wait went from a name to a step or back: such a change could have slipped past it.
class Survey {
 public:
  struct Parts {
    Tree& tree;
    const OpenFiles& open_files;
    SenderState& sender;
    const HoldUps& hold_ups;
    const Reporter& reporter;
    const KeptFiles& kept_files;
  };

  enum class State { more, waiting, over };

  /// With `discards`, what is discarded meanwhile counts as a failure.
  Survey(Transaction& tx, const Parts& parts, const Rights& rights, Scopes scopes,
         const DiscardLog* discards);
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  /// Makes it cover all that has been done until now, and what becomes of the files that are open now.
  void renew(Transaction& tx) REQUIRES(spool_lock);
  void add_latecomers(Transaction& tx, Unclosed unclosed) REQUIRES(spool_lock);
  /// Ends the settling and the delays in scope. Call it until it returns false, at first and after renew().
  bool hurry(Transaction& tx) REQUIRES(spool_lock);

  State advance(Transaction& tx) REQUIRES(spool_lock);
  /// Give it every commit.
  void note(const Changes& changes);
  /// After `waiting`: whether advance() may have something new to say. `has_round_ended` is since that call.
  bool is_worth_advancing(bool has_round_ended) const REQUIRES(spool_lock);

  /// After `over`.
  const WaitFailures& failures() const { return *failures_; }
  const Scopes& scopes() const { return scopes_; }
  const Latecomers& latecomers() const { return latecomers_; }
  Unclosed unclosed() const { return unclosed_; }
  /// The latest of the scopes', and a count of the changes to those.
  Id ticket() const { return ticket_; }
  uint64_t revision() const { return revision_; }

 private:
  enum class Phase { named_files, names, steps, held_files, lost_files, open_files };

  struct Pass {
    Phase phase = Phase::named_files;
    bool is_conclusive = true;
    Name last_name;
    Id hurried_name = 0;
    size_t scopes_swept = 0;
    std::optional<StepSweep> sweep;
    Id last_node = 0;
  };

  /// What it stopped at.
  struct Obstacle {
    Id name = 0;
    Id step = 0;
    Id unsealed_file = 0;
  };

  void start_pass();
  void follow_scopes(Transaction& tx) REQUIRES(spool_lock);
  bool obstacle_stands(Transaction& tx) REQUIRES(spool_lock);
  State stop_at(Obstacle obstacle);
  bool has_directory() const;

  State take_page(Transaction& tx) REQUIRES(spool_lock);
  void hurry_named_files(Transaction& tx);
  void hurry_names(Transaction& tx);
  std::vector<Step> next_steps(Transaction& tx);
  State examine_steps(Transaction& tx) REQUIRES(spool_lock);
  void examine_nodes(Transaction& tx, FileState state, Phase next) REQUIRES(spool_lock);
  State conclude(Transaction& tx) REQUIRES(spool_lock);
  void add_last_failures(Transaction& tx) REQUIRES(spool_lock);
  const Scope& swept_scope() const { return scopes_[scopes_.size() - 1 - pass_->scopes_swept]; }

  const Parts parts_;
  const Rights& rights_;
  Scopes scopes_;
  const DiscardLog* const discards_;
  const Id created_;
  Latecomers latecomers_;
  Unclosed unclosed_ = Unclosed::name;
  WaitStart start_;
  Id ticket_;
  uint64_t revision_ = 0;

  std::optional<Pass> pass_;
  std::optional<WaitFailures> failures_;
  Blockers blockers_;
  size_t rows_read_ = 0;  ///< In this slice.
  Obstacle obstacle_;
  bool obstacle_may_have_moved_ = false;
  uint64_t sender_revision_ = 0;
};

}  // namespace penstock::spool
