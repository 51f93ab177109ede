#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/admin/discard_log.h"
#include "spool/admin/remaining_uploads.h"
#include "spool/admin/rights.h"
#include "spool/admin/survey.h"
#include "spool/api/admin.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/rounds.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// Follows the changes that were made to some paths before it began, until each is delivered or stuck.
class DeliveryWait final : public Wait, private Ledger::Observer {
 public:
  struct Parts {
    Ledger& ledger;
    const Rounds& rounds;
    const InFlight& in_flight;
    const DiscardLog& discards;
    Survey::Parts survey;
  };

  static Result<std::unique_ptr<DeliveryWait>> of_paths(const Parts& parts, const Caller& caller,
                                                        const std::vector<std::string>& paths)
      EXCLUDES(spool_lock);
  /// Of the version of one file that was sealed last, though the file be open.
  static Result<std::unique_ptr<DeliveryWait>> of_node(const Parts& parts, Id node) EXCLUDES(spool_lock);
  ~DeliveryWait() override EXCLUDES(spool_lock);

  Result<WaitReport> poll(Duration longest) override EXCLUDES(spool_lock);

  /// In place of poll(), for a caller with its own way of waiting. For one file only, since it takes no
  /// slices.
  bool is_over(Transaction& tx) REQUIRES(spool_lock);
  /// Once it is over.
  Result<> first_failure() const { return survey_->failures().first(); }

  /// Makes it cover all that has been done until now.
  Result<> renew(Unclosed unclosed) EXCLUDES(spool_lock);
  const Scopes& scopes() const { return survey_->scopes(); }

 private:
  DeliveryWait(const Parts& parts, const Caller& caller) : parts_(parts), rights_(caller) {}

  using Start = std::function<Result<>(Transaction&)>;
  Result<> begin(const Start& start) EXCLUDES(spool_lock);
  Result<> hurry() EXCLUDES(spool_lock);
  void on_commit(const Changes& changes) override REQUIRES(spool_lock);

  Result<bool> advance_until(Instant deadline) REQUIRES(spool_lock);
  Result<FileCount> remaining() REQUIRES(spool_lock);
  FileCount remaining_in_spool(Transaction& tx) REQUIRES(spool_lock);
  void list_barriers(Transaction& tx, WaitReport& report);
  void list_open_files(Transaction& tx, size_t most, WaitReport& report) REQUIRES(spool_lock);
  bool await_round(Instant deadline) REQUIRES(spool_lock);

  const Parts parts_;
  const Rights rights_;
  std::optional<Survey> survey_;
  std::optional<RemainingUploads> remaining_;
  uint64_t remaining_revision_ = 0;
};

}  // namespace penstock::spool
