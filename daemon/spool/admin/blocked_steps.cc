#include "spool/admin/blocked_steps.h"

#include <vector>

namespace penstock::spool {

Result<> each_blocked_step(Ledger& ledger, std::string_view path,
                           const std::function<void(Transaction&, const Step&)>& visit) {
  for (const PathRange& range : {PathRange::only(path), PathRange::below(path)}) {
    StepKey after{range.low};
    TRY(ledger.in_slices([&](Transaction& tx) {
      const std::vector<Step> page = tx.steps.blocked(after, range.high, Ledger::kRowsPerSlice);
      for (const Step& listed : page) {
        if (const std::optional<Step> step = tx.steps.find(listed.id)) visit(tx, *step);
      }
      if (!page.empty())
        tx.after_commit([&after, last = StepKey{page.back().path, page.back().id}] { after = last; });
      return page.size() == Ledger::kRowsPerSlice;
    }));
  }
  return {};
}

}  // namespace penstock::spool
