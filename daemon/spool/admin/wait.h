#pragma once

#include <map>
#include <set>

#include "spool/admin/discard_log.h"
#include "spool/admin/name_snapshot.h"

namespace penstock::spool {

/// Follows the changes that were made to some paths before it began, until each is delivered or stuck.
///
/// Every change carries the id `since` from the name that waits to the step that is queued, and back if that
/// is withdrawn. So "before it began" is a comparison with one id, the ticket, whatever is renamed meanwhile.
class Delivery final : public Wait {
 public:
  /// What becomes of a file that is open for writing at the beginning, and is not sealed meanwhile.
  enum class OpenFiles { name, await };

  static Result<std::unique_ptr<Delivery>> of_paths(Core& core, const Caller& caller,
                                                    const std::vector<std::string>& paths,
                                                    const DiscardLog& withdrawals);
  /// Of the version of one file that was sealed last, though the file be open.
  static Result<std::unique_ptr<Delivery>> of_node(Core& core, Id node);

  Result<WaitReport> poll(Duration longest) override;

  /// In a transaction: hurries the work along, and returns whether none of it can advance.
  Result<bool> is_over();
  /// Once it is over.
  Result<> first_failure() const;

  /// In a transaction: makes it cover all that has been done until now.
  void renew(OpenFiles open_files);
  /// In a transaction: the names that it was asked about, as far as they still exist.
  std::vector<NameSnapshot::Top> tops();
  /// What stands for `path` where the caller may not learn of that.
  std::string scope_of(std::string_view path) const;

 private:
  struct Scope {
    Id name = 0;  ///< 0 for the mount's root.
    Id node = 0;
    std::string path;        ///< Follows renames.
    std::string first_path;  ///< Steps keep the path that they were queued with.
    bool is_directory = false;
    bool every_owner = false;
    bool awaits_close = false;
    bool removed = false;
    Id ticket = 0;
  };

  /// A file in scope that was open for writing at the beginning. It is followed wherever it is moved.
  struct Latecomer {
    size_t scope = 0;
    Id sealed = 0;  ///< As its node had these two when the ticket was taken, or else at the beginning.
    Id receipt = 0;
    Id ticket = 0;  ///< Taken once it is seen to have been sealed or closed.
  };

  Delivery(Core& core, const Caller& caller);
  void add_scope(const Name& name, const std::string& path, bool await_close);
  void begin();
  void follow(Scope& scope);
  bool covers(const Scope& scope, const Name& name);
  bool awaits_files(Scope& scope);
  void note_latecomers();
  bool awaits_latecomer(Id node_id, Latecomer& latecomer);
  void hurry(const Name& name);
  bool hurry_names(const Scope& scope);
  void each_step(const Scope& scope, const Visitor<Step>& visit);
  bool is_stuck(const Step& step);
  void collect_failures();
  void collect_discards();
  void collect_open_files(size_t most);
  Result<bool> await_round(std::unique_lock<std::mutex>& lock, Instant deadline);
  void add_failure(const Scope& scope, FileReport file, Id key, int code);
  FileCount remaining();

  Core& core_;
  Reporter reporter_;
  std::vector<Scope> scopes_;
  std::map<Id, Latecomer> latecomers_;  ///< By node.
  OpenFiles open_files_ = OpenFiles::name;
  const DiscardLog* withdrawals_ = nullptr;
  const Id created_ = core_.ledger->next_id();
  uint64_t retry_ = 0;
  Id began_ = 0;
  Id pending_step_ =
      0;  ///< One that was seen to be on its way; while it is, there is no need to look further.
  WaitReport report_;
  Instant next_count_;
  std::set<Id> failed_;
  int first_errno_ = 0;
};

}  // namespace penstock::spool
