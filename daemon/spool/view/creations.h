#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/runtime.h"
#include "spool/api/call.h"
#include "spool/api/types.h"
#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

/// The kernel looks a name up before it creates it, and does not say why. A round trip for each would double
/// the time of `cp -r`. So the destination is not asked while one thread makes name after name in a directory
/// that this mount has just made. Such names are blind, as with the peer down.
class Creations {
 public:
  explicit Creations(const Runtime& runtime) : runtime_(runtime) {}

  /// Whether the call is taken for the start of a creation. A wrong guess ends the thread's run.
  bool guess(const Call& call, Id parent, std::string_view text) REQUIRES(spool_lock);
  /// A lookup has found nothing; `is_certain` if that is known of the destination too.
  void note_absent(const Call& call, std::string_view text, bool is_certain) REQUIRES(spool_lock);
  /// Returns whether the name is blind.
  bool note_creation(const Call& call, Id parent, std::string_view text) REQUIRES(spool_lock);

  void note_new_directory(Id node) REQUIRES(spool_lock);
  /// Somebody else has put a name there.
  void note_shared(Id directory) REQUIRES(spool_lock) { new_directories_.erase(directory); }

 private:
  struct Run {
    size_t creations = 0;
    Instant latest;
    std::string absent;  ///< The name that it has looked up since.
    bool is_certain = false;
  };

  const Runtime& runtime_;
  std::map<pid_t, Run> runs_ GUARDED_BY(spool_lock);
  std::map<Id, Instant> new_directories_ GUARDED_BY(spool_lock);  ///< With the latest creation in each.
};

}  // namespace penstock::spool
