#include "spool/admin/receipt_expiry.h"

#include <unistd.h>

#include <algorithm>

namespace penstock::spool {
namespace {

/// So a delivered name is looked at no more often than this, and stays for at most this share too long.
constexpr int kPassesPerLifetime = 100;
constexpr Duration kShortestRest = std::chrono::milliseconds(250);
/// A look takes a few microseconds, so passes take a small share of the time however long the backlog is.
constexpr Duration kRestPerName = std::chrono::microseconds(100);

}  // namespace

ReceiptExpiry::ReceiptExpiry(EventLoop& loop, const OldNames::Parts& parts, Duration lifetime)
    : parts_(parts), lifetime_(lifetime), alarm_(loop), executor_(loop.runtime().make_executor("expiry", 1)) {
  alarm_.on_ring([this] {
    // After a failure the ledger has logged the cause, and shows it in the status.
    executor_->submit([this] { alarm_.ring_within(rest_after(run_pass().value_or(0))); });
  });
  alarm_.ring_within(kShortestRest);
}

Result<uint64_t> ReceiptExpiry::run_pass() {
  OldNames pass(parts_, {.user = {::geteuid(), ::getegid()}}, lifetime_, OldNames::Reason::lifetime);
  TRY(pass.begin(""));
  for (bool has_more = true; has_more && !is_stopping_;) has_more = TRY(pass.advance());
  return pass.counts().kept;
}

Duration ReceiptExpiry::rest_after(uint64_t kept_names) const {
  return std::max(
      {lifetime_ / kPassesPerLifetime, kShortestRest, kRestPerName * static_cast<int64_t>(kept_names)});
}

}  // namespace penstock::spool
