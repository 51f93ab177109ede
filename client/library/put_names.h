#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "library/copy_plan.h"
#include "library/name_writers.h"
#include "library/put_tally.h"
#include "library/source_remover.h"

namespace penstock::client {

/// The directories and symbolic links of one put, from their making to their delivery. For one thread.
class PutNames {
 public:
  PutNames(NameWriter& writer, const std::vector<CopyItem>& items, PutTally& tally)
      : writer_(writer), items_(items), tally_(tally) {}

  Result<> make_directory(const Source& source, bool takes_attributes);
  Result<> make_link(const Source& source, const std::string& text);

  /// Gives the directories below these their attributes, and waits until all that has been made is delivered.
  void complete_below(const std::set<std::string, std::less<>>& directories);
  /// The same for all directories.
  void complete();
  /// Removes the sources of the links, unless a wait has failed.
  void remove_link_sources(SourceRemover& remover);

 private:
  void set_attributes(const std::function<bool(const Source&)>& is_due);
  void await_delivery();
  void take_failures(const WaitResult& waited, const std::vector<std::string>& trees);

  NameWriter& writer_;
  const std::vector<CopyItem>& items_;
  PutTally& tally_;

  std::set<std::string> made_;
  std::vector<Source> directories_;  ///< That lack their attributes, parents first.
  std::vector<Source> links_;
  bool has_unconfirmed_ = false;
  std::set<std::string> reported_;  ///< Each later wait tells of them again.
  bool has_unnamed_failures_ = false;
};

}  // namespace penstock::client
