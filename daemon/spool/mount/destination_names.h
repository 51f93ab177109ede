#pragma once

#include "spool/mount/destination_files.h"
#include "spool/mount/name_calls.h"
#include "spool/view/lookups.h"

namespace penstock::spool {

/// The calls on names and attributes with view = "destination". It asks the destination, and before a change
/// brings the ledger to where NameCalls can make it.
class DestinationNames final : public FileSystem {
 public:
  struct Parts {
    Lookups::Parts view;
    Tree& tree;
    KernelView& kernel;
    Planner& planner;
    const OpenFiles& open_files;
    Lookups& lookups;
    RemoteFiles& remote;
    DestinationFiles& files;
    NameCalls& own;
  };

  explicit DestinationNames(const Parts& parts) : parts_(parts) {}

  Files& files() override { return parts_.files; }
  bool holds_on_failed_exit() const override { return parts_.own.holds_on_failed_exit(); }
  void on_outside_change(std::function<void(Id)> listener) override {
    parts_.own.on_outside_change(std::move(listener));
  }
  void on_progress(std::function<void()> listener) override { parts_.own.on_progress(std::move(listener)); }
  void set_kernel(std::shared_ptr<Kernel> kernel) override { parts_.own.set_kernel(std::move(kernel)); }
  void forget(Id node, uint64_t lookups) override { parts_.own.forget(node, lookups); }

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
  Result<> sync(Call& call) override { return parts_.own.sync(call); }
  Usage usage() override { return parts_.own.usage(); }

 private:
  Result<NodeStat> status_of(Call& call, const Found& found, bool is_lookup);
  Result<Id> node_at(Id parent, std::string_view text) EXCLUDES(spool_lock);
  Result<> confirm_once(Call& call, Id node);
  Result<> adopt(Id node) EXCLUDES(spool_lock);
  Result<> prepare_removal(Call& call, Id node) EXCLUDES(spool_lock);
  Result<> check_empty(Call& call, Id directory);
  Result<> prepare_withheld(Call& call, Id node, Id parent, std::string_view text) EXCLUDES(spool_lock);
  Result<Id> make_again(Transaction& tx, const Call& call, Id parent, std::string_view text, uint32_t mode)
      REQUIRES(spool_lock);
  bool allows_deleting(Transaction& tx) const;

  const Parts parts_;
  Ledger& ledger_ = parts_.view.ledger;
  ForeignNodes& foreign_ = parts_.view.foreign;
  Overlay& overlay_ = parts_.view.overlay;
};

}  // namespace penstock::spool
