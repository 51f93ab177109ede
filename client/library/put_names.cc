#include "library/put_names.h"

#include <algorithm>
#include <utility>

#include "base/path.h"
#include "base/text.h"

namespace penstock::client {

Result<> PutNames::make_directory(const Source& source, bool takes_attributes) {
  const bool is_own = TRY(writer_.make_directory(source));
  made_.insert(source.target);
  has_unconfirmed_ = true;
  if (is_own && takes_attributes) directories_.push_back(source);
  return {};
}

Result<> PutNames::make_link(const Source& source, const std::string& text) {
  TRY(writer_.make_link(source, text));
  made_.insert(source.target);
  has_unconfirmed_ = true;
  links_.push_back(source);
  return {};
}

void PutNames::complete_below(const std::set<std::string, std::less<>>& directories) {
  set_attributes([&](const Source& directory) {
    std::string_view above = parent_of(directory.target);
    while (!above.empty() && !directories.contains(above)) above = parent_of(above);
    return !above.empty();
  });
  await_delivery();
}

void PutNames::complete() {
  set_attributes([](const Source&) { return true; });
  await_delivery();
}

void PutNames::remove_link_sources(SourceRemover& remover) {
  if (tally_.result.timed_out || !reported_.empty() || has_unnamed_failures_) return;
  for (const Source& link : links_) remover.remove(link);
  remover.finish();
}

void PutNames::set_attributes(const std::function<bool(const Source&)>& is_due) {
  for (auto directory = directories_.rbegin(); directory != directories_.rend(); ++directory) {
    if (!is_due(*directory)) continue;
    has_unconfirmed_ = true;
    const Result<> set = writer_.set_attributes(*directory);
    if (!set) tally_.report_failure(*directory, set.error().message);
  }
  std::erase_if(directories_, is_due);
}

void PutNames::await_delivery() {
  if (!std::exchange(has_unconfirmed_, false)) return;
  std::vector<std::string> trees;
  for (const CopyItem& item : items_) {
    if (made_.contains(item.target)) trees.push_back(item.target);
  }
  const WaitResult waited =
      writer_.await(trees, [&](const Progress& progress) { tally_.report_wait(progress); });
  tally_.end_wait(waited);
  take_failures(waited, trees);
}

/// A held file that merely lies in the same tree is no failure of this put. What lies in none of the trees
/// has been moved out of one, and so, like a failure that is not named, may be missing from any.
void PutNames::take_failures(const WaitResult& waited, const std::vector<std::string>& trees) {
  bool is_anywhere = false;
  for (const File& failure : waited.failures) {
    const bool is_moved =
        std::ranges::none_of(trees, [&](const std::string& tree) { return is_within(failure.path, tree); });
    if ((!is_moved && !made_.contains(failure.path)) || !reported_.insert(failure.path).second) continue;
    tally_.report_failure({failure.path, failure.path}, printable(failure.path) + ": " + failure.cause);
    is_anywhere |= is_moved;
  }
  if (waited.failure_count > waited.failures.size() && !std::exchange(has_unnamed_failures_, true)) {
    tally_.report_failure(
        {trees.front(), trees.front()},
        fmt::format("{} names at the destination are blocked, held or lost. See `penstock ls`.",
                    waited.failure_count));
    is_anywhere = true;
  }
  if (!is_anywhere) return;
  for (const std::string& tree : trees) tally_.failed.add(tree);
}

}  // namespace penstock::client
