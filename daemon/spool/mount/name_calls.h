#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "spool/api/file_system.h"
#include "spool/api/options.h"
#include "spool/content/handles.h"
#include "spool/dispatch/kept_files.h"
#include "spool/ledger/ledger.h"
#include "spool/mount/file_calls.h"
#include "spool/names/kernel_view.h"
#include "spool/queue/rename_planner.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// The mount's calls on names and attributes.
class NameCalls final : public FileSystem {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    Tree& tree;
    KernelView& kernel;
    const SpaceAccount& account;
    Planner& planner;
    RenamePlanner& renames;
    const OpenFiles& open_files;
    Handles& handles;
    KeptFiles& kept_files;
    FileCalls& files;
  };

  explicit NameCalls(const Parts& parts) : parts_(parts) {}

  Files& files() override { return parts_.files; }
  bool holds_on_failed_exit() const override { return parts_.options.hold_on_failed_exit; }
  void on_outside_change(std::function<void(Id)> listener) override {
    parts_.kernel.set_listener(std::move(listener));
  }
  void on_progress(std::function<void()> listener) override;
  void set_kernel(std::shared_ptr<Kernel> kernel) override { parts_.kernel.set_kernel(std::move(kernel)); }
  void forget(Id node, uint64_t lookups) override { parts_.kernel.note_forgotten(node, lookups); }

  Result<NodeStat> lookup(Call& call, Id parent, std::string_view name) override;
  Result<NodeStat> stat(Call& call, Id node) override;
  Result<NodeStat> set_attributes(Call& call, Id id, const AttributeChange& change) override;
  Result<std::string> read_link(Call& call, Id node) override;
  std::unique_ptr<Listing> list(Id directory) override;
  Result<NodeStat> make(Call& call, Id parent, std::string_view text, uint32_t mode,
                        std::string_view target) override;
  Result<NodeStat> link(Call& call, Id id, Id parent, std::string_view text) override;
  Result<> remove(Call& call, Id parent, std::string_view text) override;
  Result<> rename(Call& call, Id parent, std::string_view text, Id new_parent, std::string_view new_text,
                  bool replace) override;
  Result<> sync(Call& call) override;
  Usage usage() override;

  /// Whether names that a rename has released from `hold` may still be marked as withheld.
  bool is_rescheduling() const REQUIRES(spool_lock) { return reschedulings_ > 0; }

 private:
  struct Move {
    Id parent = 0;
    std::string_view text;
    Id new_parent = 0;
    std::string_view new_text;
    bool replace = false;
    Unseen unseen = Unseen::replace;
  };

  Result<NodeStat> status_of(Transaction& tx, Id node) REQUIRES(spool_lock);
  Result<NodeStat> introduce(Transaction& tx, Id node) REQUIRES(spool_lock);
  struct Rescue {
    Id node = 0;
    RemoteBlocks::Wait wait = RemoteBlocks::Wait::briefly;
  };

  Rescue rescue_for(Transaction& tx, const Name& name) REQUIRES(spool_lock);
  Result<> rescue(Call& call, const Rescue& rescue);
  Result<> keep_for_users(Transaction& tx, const Name& name) REQUIRES(spool_lock);
  Result<> keeping_content_of(Call& call, Id node, const std::function<Result<>()>& action);
  Result<> enqueue_below(Call& call, Id directory);
  Result<> move_name(Call& call, const Move& move);
  Result<Id> record_move(Transaction& tx, const Move& move, User user) REQUIRES(spool_lock);
  Result<> reschedule_below(Call& call, Id directory);

  const Parts parts_;
  /// The calls of reschedule_below() that are owed or under way.
  size_t reschedulings_ GUARDED_BY(spool_lock) = 0;
};

}  // namespace penstock::spool
