#include "spool/admin/step_sweep.h"

#include <utility>

#include "base/path.h"

namespace penstock::spool {

StepSweep::StepSweep(const Scope& scope) : is_directory_(scope.is_directory()), paths_(scope.paths()) {
  begin_path();
}

void StepSweep::begin_path() {
  is_below_ = is_directory_;
  begin_range();
}

void StepSweep::begin_range() {
  PathRange range = is_below_ ? PathRange::below(paths_.back()) : PathRange::only(paths_.back());
  low_ = std::move(range.low);
  before_ = {std::move(range.high)};
  range_has_ended_ = false;
}

void StepSweep::next_range() {
  end_ = end_ == StepEnd::path ? StepEnd::source : StepEnd::path;
  if (end_ == StepEnd::source) {
    begin_range();
    return;
  }
  std::string& path = paths_.back();
  if (!is_below_) path.resize(parent_of(path).size());
  is_below_ = false;
  if (!path.empty()) {
    begin_range();
    return;
  }
  paths_.pop_back();
  if (!paths_.empty()) begin_path();
}

std::vector<Step> StepSweep::next_page(Transaction& tx) {
  constexpr size_t kPage = 32;
  if (range_has_ended_) next_range();
  if (has_ended()) return {};
  std::vector<Step> page = tx.steps.descending(end_, low_, before_, kPage);
  range_has_ended_ = page.size() < kPage;
  if (!page.empty()) before_ = {key_of(page.back()), page.back().id};
  return page;
}

void StepSweep::rewind_to(const Step& step) {
  before_ = {key_of(step), step.id + 1};
  range_has_ended_ = false;
}

}  // namespace penstock::spool
