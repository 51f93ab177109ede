#include "spool/admin/comparison.h"

#include <algorithm>

#include "base/path.h"
#include "spool/admin/rights.h"
#include "spool/queue/route.h"

namespace penstock::spool {
namespace {

/// What the ledger says of a name.
enum class Record {
  barred,     ///< It lies where the caller may not look.
  none,       ///< No receipt speaks for the stamp.
  changing,   ///< The receiver's answer is about to be outdated.
  delivered,  ///< With this stamp, and with the sums that the mount wants.
};

Likeness weigh(Record record, Likeness there) {
  if (record == Record::barred) return Likeness::unknown;
  if (record == Record::changing) return Likeness::changing;
  return record == Record::delivered ? there : std::min(there, Likeness::alike);
}

/// Looks stamps up in the ledger. It is quickest if those of a directory come together.
class Records {
 public:
  Records(const ComparisonParts& parts, const Rights& rights, Transaction& tx)
      : parts_(parts), rights_(rights), tx_(tx) {}

  Record of(const Stamp& stamp) REQUIRES(spool_lock) {
    if (stamp.path.empty()) return Record::none;
    if (parent_path_ != parent_of(stamp.path)) enter(parent_path_.emplace(parent_of(stamp.path)));
    if (is_barred_) return Record::barred;
    const std::optional<Name> name =
        parent_ == 0 ? std::nullopt : tx_.names.child(parent_, name_of(stamp.path));
    if (!name) return Record::none;
    if (is_moving_ || !parts_.overlay.is_settled(tx_, *name)) return Record::changing;
    return !name->is_supplanted() && has_stamp(tx_.nodes.get(name->node), stamp) ? Record::delivered
                                                                                 : Record::none;
  }

 private:
  void enter(const std::string& path) {
    parent_ = kRoot;
    is_moving_ = false;
    for (std::string_view rest = path;;) {
      const Node directory = tx_.nodes.get(parent_);
      is_barred_ = directory.is_directory() && !rights_.may(directory.attributes, X_OK);
      if (is_barred_ || rest.empty()) break;
      const Name name = tx_.names.child(parent_, pop_component(rest)).value_or(Name());
      parent_ = name.node;
      if (parent_ == 0) return;
      is_moving_ |= name.is_hidden() || !name.state.is_promised();
    }
    const Route route(tx_, path);
    is_moving_ |= !route.leads_anywhere() || route.is_moving() || route.path() != path;
  }

  bool has_stamp(const Node& node, const Stamp& stamp) {
    if ((node.attributes.mode & S_IFMT) != (stamp.mode & S_IFMT)) return false;
    if (node.is_directory()) return true;
    if (node.is_foreign || !rights_.owns(node.attributes)) return false;
    if (!node.is_regular()) return node.target == stamp.target;
    if (node.size_bytes != stamp.size_bytes || node.attributes.mtime_ns != stamp.mtime_ns) return false;
    return parts_.options.sums.empty() ||
           tx_.versions.get(node.sealed).sums().kinds().covers(parts_.options.sums);
  }

  const ComparisonParts& parts_;
  const Rights& rights_;
  Transaction& tx_;
  std::optional<std::string> parent_path_;
  Id parent_ = 0;  ///< 0 if the ledger lacks it.
  bool is_barred_ = false;
  bool is_moving_ = false;
};

class LedgerComparison final : public Comparison {
 public:
  LedgerComparison(const ComparisonParts& parts, std::vector<Record> records, Operation question)
      : parts_(parts), records_(std::move(records)), inquiry_(parts.inquiries.post(std::move(question))) {}

  Result<std::optional<std::vector<Likeness>>> collect(Duration longest) override {
    std::optional<Outcome> answer = inquiry_->await_until(steady_time() + longest);
    if (!answer) {
      if (longest > Duration()) TRY(check_not_refused());
      return std::nullopt;
    }
    if (answer->kind != Outcome::Kind::done) return fail(EIO, "{}", answer->error.message);
    std::vector<Likeness>& likenesses = answer->findings.likenesses;
    CHECK(likenesses.size() == records_.size());  // The sender refuses any other answer.
    std::ranges::transform(records_, likenesses, likenesses.begin(), weigh);
    return std::move(likenesses);
  }

 private:
  Result<> check_not_refused() {
    if (retry_ == 0) retry_ = parts_.sender.ask_to_retry();
    const SpoolLock lock(parts_.ledger.mutex());
    if (parts_.sender.is_refused_since(retry_)) return fail(EACCES, "{}", parts_.sender.report().cause);
    return {};
  }

  const ComparisonParts& parts_;
  const std::vector<Record> records_;
  const std::unique_ptr<Inquiry> inquiry_;
  uint64_t retry_ = 0;
};

}  // namespace

Result<std::unique_ptr<Comparison>> begin_comparison(const ComparisonParts& parts, const Caller& caller,
                                                     std::vector<Stamp> stamps) {
  const Rights rights(caller);
  std::vector<Record> records = TRY(parts.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    Records ledger(parts, rights, tx);
    std::vector<Record> found;
    found.reserve(stamps.size());
    for (const Stamp& stamp : stamps) found.push_back(ledger.of(stamp));
    return found;
  }));
  return std::make_unique<LedgerComparison>(
      parts, std::move(records),
      Operation{.kind = OperationKind::compare, .user = caller.user, .stamps = std::move(stamps)});
}

}  // namespace penstock::spool
