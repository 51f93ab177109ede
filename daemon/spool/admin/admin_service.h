#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/admin/comparison.h"
#include "spool/admin/delivery_wait.h"
#include "spool/admin/file_commands.h"
#include "spool/admin/get.h"
#include "spool/admin/jobs.h"
#include "spool/admin/old_names.h"
#include "spool/admin/summary.h"
#include "spool/api/admin.h"

namespace penstock::spool {

/// Answers the control socket's requests.
class AdminService final : public Admin {
 public:
  struct Parts {
    Ledger& ledger;
    Alarm& dispatcher_alarm;
    Tree& tree;
    KernelView& kernel;
    const Rounds& rounds;
    SenderState& sender;
    const Reporter& reporter;
    FileCommands& commands;
    Summarizer::Parts summary;
    DeliveryWait::Parts waits;
    ClientJobs::Parts jobs;
    NameClaims& claims;
    OldNames::Parts old_names;
    GetParts gets;
    ComparisonParts comparisons;
  };

  explicit AdminService(const Parts& parts) : parts_(parts) {}

  Result<Summary> summary(const Caller& caller) override;
  Result<> list(const Caller& caller, const std::string& path, std::optional<FileState> state,
                const std::function<bool(const FileReport&)>& visit) override;
  Result<std::unique_ptr<Wait>> wait(const Caller& caller, const std::vector<std::string>& paths) override;
  Result<std::unique_ptr<Wait>> wait_strictly(const Caller& caller,
                                              const std::vector<std::string>& paths) override;
  Result<uint64_t> publish(const Caller& caller, const std::string& path) override;
  Result<uint64_t> discard(const Caller& caller, const std::string& path) override;
  Result<uint64_t> forget(const Caller& caller, const std::string& path) override;
  Result<uint64_t> forget_older_than(const Caller& caller, const std::string& path, Duration age) override;
  Result<uint64_t> retry(const Caller& caller, const std::string& path) override;
  Result<> set_paused(const Caller& caller, bool paused) override;
  Result<> acknowledge_power_cut(const Caller& caller) override;
  std::unique_ptr<Jobs> jobs(const Caller& caller) override;
  Result<std::unique_ptr<Get>> get(const Caller& caller, const std::string& path) override {
    return begin_get(parts_.gets, caller, path);
  }
  Result<std::unique_ptr<Comparison>> compare(const Caller& caller, std::vector<Stamp> stamps) override {
    return begin_comparison(parts_.comparisons, caller, std::move(stamps));
  }
  void probe_lock() override;
  void probe_round() override;

 private:
  /// Each returns whether the file or step was in a state for it.
  using FileCommand = std::function<Result<bool>(const Name&)>;
  using StepCommand = std::function<bool(Transaction&, const Step&)>;

  Result<uint64_t> apply_to_files(const Rights& rights, const std::string& path, std::string_view applies_to,
                                  const FileCommand& command);
  Result<uint64_t> apply_to_nameless_steps(const Rights& rights, const std::string& path,
                                           const StepCommand& command);
  Result<> change_meta(const Caller& caller, const std::function<void(Transaction&)>& change);

  const Parts parts_;
};

}  // namespace penstock::spool
