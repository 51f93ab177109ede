#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "library/copy_plan.h"
#include "library/exclusions.h"
#include "library/put_sources.h"

namespace penstock::client {

/// A directory of the source. It stays open for as long as anything in it is kept.
struct Folder {
  enum class AtDestination { untouched, made, failed };

  Source source;
  std::shared_ptr<Folder> parent;
  Fd fd;
  AtDestination state = AtDestination::untouched;
};

/// What a walk has come to.
struct Found {
  Entry entry;
  Source source;
  bool is_marker = false;
  std::string link_text;
  std::shared_ptr<Folder> parent;
  std::shared_ptr<Folder> folder;  ///< If it is a directory.
};

/// Goes through the sources of a put, each directory before what is in it, and leaves out what is excluded or
/// not selected.
class PutWalk {
 public:
  struct Visitor {
    /// For a directory, it returns whether to go in.
    std::function<bool(Found)> take;
    /// For what cannot be sent, or a directory that cannot be read.
    std::function<void(const Source&, const penstock::Error&)> fail;
    std::function<bool()> goes_on = [] { return true; };
  };

  /// With a selection, `options.recursive` says only whether a listed directory goes with all in it.
  PutWalk(const FullPutOptions& options, const std::vector<Mount>& mounts, const Selection* selection);

  const PutSources& sources() const { return sources_; }

  void walk(const CopyItem& item, const Visitor& visitor) const;
  /// What is in a directory that `take` has declined.
  void descend(const Entry& entry, const std::shared_ptr<Folder>& folder, const Visitor& visitor) const;

  /// Visits in order to count the regular files. What cannot be read counts for nothing.
  static Visitor counting(Tally& tally);

 private:
  void visit(Found found, const Visitor& visitor) const;
  Result<> check(Found& found) const;
  Found child_of(const std::shared_ptr<Folder>& folder, std::string name, const Selection* selection) const;

  const bool is_recursive_;
  const std::vector<Mount>& mounts_;
  const Selection* const selection_;
  const Exclusions exclusions_;
  const PutSources sources_;
};

}  // namespace penstock::client
