#pragma once

#include <memory>
#include <vector>

#include "spool/api/admin.h"
#include "spool/api/options.h"
#include "spool/dispatch/inquiries.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/ledger.h"
#include "spool/view/overlay.h"

namespace penstock::spool {

struct ComparisonParts {
  const Options& options;
  Ledger& ledger;
  const Overlay& overlay;
  SenderState& sender;
  Inquiries& inquiries;
};

/// See Admin::compare().
Result<std::unique_ptr<Comparison>> begin_comparison(const ComparisonParts& parts, const Caller& caller,
                                                     std::vector<Stamp> stamps);

}  // namespace penstock::spool
