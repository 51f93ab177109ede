#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.h"
#include "library/call.h"
#include "library/put_tally.h"

namespace penstock::client {

/// `--remove-source`: removes what is delivered, if it is still the same and nobody is writing to it, and
/// otherwise reports a failure. For one thread.
///
/// In a watched directory, writers may come back at any moment. So there a file first gets a hidden name, and
/// is removed only if nobody turns out to have opened it just before that.
class SourceRemover {
 public:
  SourceRemover(PutTally& tally, Deadline deadline) : tally_(tally), deadline_(deadline) {}
  SourceRemover(const SourceRemover&) = delete;
  SourceRemover& operator=(const SourceRemover&) = delete;
  ~SourceRemover();

  /// `unproven_receipt` is the digest with which it was delivered, if that rests on holes that nobody has
  /// read.
  void remove(Source source, std::optional<std::string> unproven_receipt = {});
  /// Call it now and then.
  void advance();
  /// Call it when no file is being read.
  void finish();

  /// The name that a file had, if `name` is the hidden one under which a killed watch has left it.
  static std::optional<std::string_view> former_name(std::string_view name);

 private:
  struct Delivered {
    Source source;
    std::optional<std::string> unproven_receipt;
  };
  struct Hidden {
    Source source;
    std::string path;
    Instant due;
  };

  void attempt(const Delivered& file);
  Result<> compare_with_receipt(const Delivered& file);
  Result<> remove_if_unchanged(const Delivered& file);
  static Result<> remove_or_restore(const Hidden& file);

  PutTally& tally_;
  const Deadline deadline_;
  /// Removing one name of a file changes its ctime, which would fail the put of another. So these go last.
  std::vector<Delivered> hard_links_;
  std::set<std::pair<dev_t, ino_t>> unlinked_inodes_;
  std::deque<Hidden> hidden_;
};

}  // namespace penstock::client
