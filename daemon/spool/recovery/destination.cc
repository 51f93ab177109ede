#include "spool/recovery/destination.h"

#include "base/text.h"

namespace penstock::spool {
namespace {

Result<> compare(const std::string& directory, const std::optional<std::string>& in_use,
                 const std::string& wanted) {
  if (!in_use || in_use == wanted) return {};
  return fail(
      EINVAL,
      "the spool {} has sent files to {}, and its receipts do not hold for {}. Set `to` back, or give "
      "the mount another spool.",
      printable(directory), printable(*in_use), printable(wanted));
}

}  // namespace

Result<> Destination::check_closed(const std::string& directory, const std::string& wanted) {
  return compare(directory, TRY(LedgerFile::inspect_destination(directory)), wanted);
}

Result<> Destination::check(Transaction& tx, const std::string& wanted) {
  if (tx.meta().destination == wanted) return {};
  return compare(directory_, TRY(file_.destination_in_use()), wanted);
}

Result<> Destination::check(const std::string& wanted) {
  return ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) { return check(tx, wanted); });
}

Result<> Destination::change(const std::string& wanted) {
  // The dispatcher syncs this before it sends anything.
  return ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    TRY(check(tx, wanted));
    tx.change_meta().destination = wanted;
    return {};
  });
}

}  // namespace penstock::spool
