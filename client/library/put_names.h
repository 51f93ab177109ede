#pragma once

#include <sys/stat.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "library/call.h"
#include "library/put_plan.h"
#include "library/put_stream.h"

namespace penstock::client {

/// The directories and symbolic links of one put, which are made through the mount as any program would make
/// them. It keeps its score in the stream. For one thread.
class PutNames {
 public:
  PutNames(const std::string& socket, Deadline deadline, const std::vector<Mount>& mounts,
           const std::vector<CopyItem>& items, PutStream& stream)
      : socket_(socket), deadline_(deadline), mounts_(mounts), items_(items), stream_(stream) {}

  Result<> make_directory(const Source& source);
  Result<> make_link(const Source& source, const std::string& text);
  bool has_made(const std::string& target) const { return made_.contains(target); }

  /// Gives the directories below these their attributes, and waits until all that has been made is delivered.
  void complete_below(const std::set<std::string, std::less<>>& directories);
  /// The same for all directories.
  void complete();
  /// Removes the sources of the links, unless a wait has failed.
  void remove_link_sources();

 private:
  void set_attributes(const std::function<bool(const Source&)>& is_due);
  void await_delivery();
  void take_failures(const WaitResult& waited, const std::vector<std::string>& trees);

  const std::string& socket_;
  const Deadline deadline_;
  const std::vector<Mount>& mounts_;
  const std::vector<CopyItem>& items_;
  PutStream& stream_;

  std::set<std::string> made_;
  std::vector<Source> directories_;  ///< That lack their attributes, parents first.
  std::vector<Source> links_;
  bool has_unconfirmed_ = false;
  std::set<std::string> reported_;  ///< Each later wait tells of them again.
  bool has_unnamed_failures_ = false;
};

}  // namespace penstock::client
