#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "spool/content/call_waiter.h"
#include "spool/dispatch/inquiries.h"
#include "spool/view/creations.h"
#include "spool/view/foreign_nodes.h"
#include "spool/view/link_counts.h"
#include "spool/view/overlay.h"

namespace penstock::spool {

class RemoteQuestion;

/// What a parked call has asked the destination, and learnt from it.
struct Looks {
  /// All that an answer depends on. If the mount changes that meanwhile, the answer may be of an earlier
  /// state.
  struct Subject {
    std::string path;
    Id name = 0;
    Id receipt = 0;
    Attributes attributes;

    bool operator==(const Subject&) const = default;
  };

  static Looks& of(Call& call);

  Subject subject;
  int64_t ctime_ns = 0;  ///< Of its node, when the look was sent.
  std::unique_ptr<Inquiry> inquiry;
  std::set<Id> prepared;  ///< The nodes and names that the call is done with.
  std::unique_ptr<Listing> listing;
  std::shared_ptr<RemoteQuestion> question;
  std::vector<Block> digests;
  uint64_t digested_bytes = 0;
};

/// What has a name in the mount.
struct Found {
  Id node = 0;                   ///< 0 if nothing has.
  std::optional<Sighting> seen;  ///< If the destination has just told of it.
  /// If the destination should have been asked, and could not be: why. `node` is then the last that was
  /// known.
  std::optional<Error> doubt;
  // From what the kernel may have been told.
  bool has_changed_rights = false;
  bool has_changed_content = false;
};

/// Looks names up in the destination's tree, with the ledger's on top. Thread-safe. It waits as
/// Inquiry::await() does.
class Lookups {
 public:
  struct Parts {
    Ledger& ledger;
    CallWaiter& waiter;
    Inquiries& inquiries;
    ForeignNodes& foreign;
    Overlay& overlay;
    Creations& creations;
    LinkCounts& links;
  };

  explicit Lookups(const Parts& parts) : parts_(parts) {}

  Result<Found> find(Call& call, Id parent, std::string_view text) EXCLUDES(spool_lock);
  /// The same for the name that a node has. ESTALE if that leads elsewhere now.
  Result<Found> confirm(Call& call, Id node) EXCLUDES(spool_lock);

 private:
  /// Either the answer, or what must be asked for it.
  struct Plan {
    std::optional<Found> found;
    std::optional<Name> name;
    Looks::Subject subject;
    int64_t ctime_ns = 0;
    bool must_wait = false;
  };

  Result<Plan> plan_for(Transaction& tx, const Call& call, Id parent, std::string_view text)
      REQUIRES(spool_lock);
  Result<Found> conclude(Transaction& tx, const Call& call, Id parent, std::string_view text,
                         const Plan& plan, const Result<Outcome>& answer, bool is_unchanged)
      REQUIRES(spool_lock);

  Result<std::vector<Name>> names_to_confirm(Transaction& tx, Id node) REQUIRES(spool_lock);
  Result<> check_still_there(Transaction& tx, Id directory) REQUIRES(spool_lock);

  const Parts parts_;
};

}  // namespace penstock::spool
