#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "export_check.h"
#include "files.h"
#include "model.h"
#include "mount.h"
#include "story.h"

namespace penstock::simulation {

/// The `put` commands that are running while other steps go on. One that fails may have reached the
/// destination all the same, so it is run again until it succeeds, and until then no other step touches its
/// file.
class Puts {
 public:
  Puts(Story& story, const Scratch& scratch, Mount& mount, Model& model, const ExportCheck& destination)
      : story_(story), scratch_(scratch), mount_(mount), model_(model), destination_(destination) {}

  /// Prepares the put of `content` to `path`, which is free or a whole regular file with one name.
  void add(const std::string& path, std::string_view content, int64_t mtime_ns);
  /// Starts, in one batch, those that are new or have failed.
  void start();
  /// Collects those that have ended. The file of one that has succeeded must be at the destination.
  void poll();
  /// The daemon is going away.
  void drop();

  size_t unfinished() const { return puts_.size(); }
  const std::string& last_failure() const { return last_failure_; }

 private:
  struct Put {
    Object* file = nullptr;
    bool is_running = false;
  };

  std::string source_of(uint64_t ticket) const { return scratch_ / fmt::format("source-{}", ticket); }
  void fail_put(uint64_t ticket, const Error& error);

  Story& story_;
  const Scratch& scratch_;
  Mount& mount_;
  Model& model_;
  const ExportCheck& destination_;
  std::map<uint64_t, Put> puts_;  ///< By ticket.
  uint64_t last_ticket_ = 0;
  std::unique_ptr<spool::Jobs> jobs_;
  std::string last_failure_;
};

}  // namespace penstock::simulation
