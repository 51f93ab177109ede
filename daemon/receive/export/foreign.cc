#include "receive/export/foreign.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/precondition.h"
#include "base/result.h"
#include "receive/export/occupant.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

bool is_newer(const Precondition& precondition, const struct stat& there) {
  // Where whole seconds are kept, the change may have come at any time in that second.
  const int64_t latest_ns = to_ns(there.st_ctim) + (there.st_ctim.tv_nsec == 0 ? 999'999'999 : 0);
  return precondition.newer_from_ns != 0 && latest_ns >= precondition.newer_from_ns;
}

bool is_small_enough(const Precondition& precondition, const struct stat& there) {
  const std::optional<uint64_t> limit = precondition.foreign_up_to_bytes;
  return limit == Precondition::kAnySize ||
         (limit && S_ISREG(there.st_mode) && static_cast<uint64_t>(there.st_size) <= *limit);
}

/// Whether `there` is something that the sender sent, or the very content that the request brings.
Result<bool> is_known(const wire::Request& request, Occupant& there, bool trusts_stamp) {
  const std::vector<SentContent>& own = request.precondition->own;
  const auto has_stamp = [&](const SentContent& sent) { return there.has_stamp(sent); };
  if ((trusts_stamp || !there.is_readable()) && std::ranges::any_of(own, has_stamp)) return true;
  // It may be somebody else's, so it is not lent a mode.
  if (!there.is_readable()) return there.has_stamp(request.size_bytes, request.attributes.mtime_ns);
  for (const SentContent& sent : own) {
    if (TRY(there.has_content(sent.size_bytes, sent.digest))) return true;
  }
  return there.has_content();
}

}  // namespace

bool spares_foreign(const wire::Request& request) {
  return request.precondition && (request.precondition->foreign_up_to_bytes != Precondition::kAnySize ||
                                  request.precondition->newer_from_ns != 0);
}

Result<> check_precondition(const wire::Request& request, Occupant& there) {
  if (!request.precondition || S_ISDIR(there.status().st_mode)) return {};
  const bool newer = is_newer(*request.precondition, there.status());
  if (!newer && is_small_enough(*request.precondition, there.status())) return {};
  // A later version from the same program may well have the same size and, through `cp -p`, the same time.
  if (TRY(is_known(request, there, !newer))) return {};

  if (request.action == wire::Action::remove || S_ISDIR(request.attributes.mode)) {
    return fail(
        EEXIST,
        "what has that name there is not what was delivered, and somebody else may need it. Remove it "
        "on the receiver or with `penstock publish`, or keep it with `penstock discard`.");
  }
  const char* const cause =
      newer ? "it was changed there after this change was made, and the spool has since been restarted from "
              "a copy or after a reboot, so what is there may be newer"
            : "it has other content there, which the writer never saw and may have meant to keep, as `touch` "
              "and `>>` do";
  return fail(
      EEXIST,
      "{}. Replace that with `penstock publish`, keep it with `penstock discard`, or rename the file.",
      cause);
}

Result<> foresee_precondition(const wire::Request& request, Occupant& there, bool may_read) {
  if (!request.precondition) return {};
  // A `put` has no digest until its end.
  if (there.is_file_of(request.size_bytes) && !(may_read && request.digest)) return {};
  const auto has_size = [&](const SentContent& sent) { return there.is_file_of(sent.size_bytes); };
  if (!may_read && std::ranges::any_of(request.precondition->own, has_size)) return {};
  return check_precondition(request, there);
}

}  // namespace penstock::receive
