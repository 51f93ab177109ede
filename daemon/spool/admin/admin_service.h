#pragma once

#include "spool/admin/discard_log.h"
#include "spool/admin/reporter.h"

namespace penstock::spool {

/// Answers the control socket's requests.
class AdminService final : public Admin {
 public:
  explicit AdminService(Core& core) : core_(core) {}

  Result<Summary> summary(const Caller& caller) override;
  Result<> list(const Caller& caller, const std::string& path, std::optional<FileState> state,
                const std::function<bool(const FileReport&)>& visit) override;
  Result<std::unique_ptr<Wait>> wait(const Caller& caller, const std::vector<std::string>& paths) override;
  Result<std::unique_ptr<Wait>> wait_strictly(const Caller& caller,
                                              const std::vector<std::string>& paths) override;
  Result<uint64_t> publish(const Caller& caller, const std::string& path) override;
  Result<uint64_t> discard(const Caller& caller, const std::string& path) override;
  Result<uint64_t> forget(const Caller& caller, const std::string& path) override;
  Result<uint64_t> retry(const Caller& caller, const std::string& path) override;
  Result<> set_paused(const Caller& caller, bool paused) override;
  Result<> acknowledge_power_cut(const Caller& caller) override;
  std::unique_ptr<Jobs> jobs(const Caller& caller) override;
  void probe_lock() override;
  void probe_round() override;

 private:
  /// Called outside the lock; returns whether to go on.
  using NameVisitor =
      std::function<Result<bool>(const Name& name, const std::string& path, bool is_directory)>;
  using Verdict = std::function<Result<bool>(const Name& name)>;

  /// Visits the caller's names at and below `path`, each directory after its content.
  Result<> walk(Reporter& reporter, const std::string& path, const NameVisitor& visit);
  Result<bool> walk_below(Reporter& reporter, Id directory, const std::string& path,
                          const NameVisitor& visit);
  Result<uint64_t> judge(Reporter& reporter, const std::string& path, std::string_view applies_to,
                         const Verdict& verdict);
  Result<uint64_t> judge_nameless(Reporter& reporter, const std::string& path,
                                  const std::function<bool(const Step&)>& verdict);
  /// In the transaction that discards it.
  void note_discard(std::string path, const Attributes& attributes);
  Result<> change_meta(const Caller& caller, const std::function<void(Meta&)>& change);

  Core& core_;
  DiscardLog withdrawals_;
};

}  // namespace penstock::spool
