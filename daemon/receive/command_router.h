#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "base/result.h"
#include "base/task.h"
#include "receive/export/guard.h"
#include "receive/export/operations.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "receive/served_fetch.h"
#include "receive/small_files.h"
#include "receive/stream.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Hands the commands of one admitted link to the streams, fetches and threads that carry them out, and
/// bounds how many there are. It belongs to the receiver's loop, and must last until is_over().
class CommandRouter {
 public:
  explicit CommandRouter(LinkContext& context);

  /// An error is a breach of the protocol, and should end the link.
  Result<> route(std::vector<wire::Command> commands, const SharedPayload& payload);
  /// Call it whenever the context wakes, or has more credits or buffers.
  void advance();
  /// Cuts fetches short, these and all that follow.
  void stop_fetches();
  /// The link has ended; with `park`, by the sender's goodbye.
  void abandon(bool park);

  bool has_fetches() const { return !fetches_.empty(); }
  bool is_over() const {
    return streams_.empty() && fetches_.empty() && unconfirmed_.empty() && small_files_.count() == 0 &&
           context_.is_quiet();
  }

 private:
  /// An operation that waits to hear whether its sender is still there.
  struct Unconfirmed {
    uint64_t ping = 0;
    Callback<void(Presence)> then;
  };

  void take(wire::Request& request, std::vector<wire::Request>& files);
  void take(wire::Begin& begin);
  void take(wire::Drop& drop);
  void forward(uint64_t version, Stream::Step step);
  bool admit(wire::Request& request, bool is_stream);
  void start_browsing(wire::Request request);
  void start_operation(wire::Request request);
  void guard_operation(const std::shared_ptr<const wire::Request>& request);
  void perform_operation(const std::shared_ptr<const wire::Request>& request, Guard guard);
  void finish_operation(const wire::Request& request, const Performed& performed);
  void await_presence(Callback<void(Presence)> then);
  void resume_confirmed();

  LinkContext& context_;
  SmallFiles small_files_;
  std::map<uint64_t, Stream> streams_;  ///< By version.
  std::list<ServedFetch> fetches_;
  std::deque<Unconfirmed> unconfirmed_;  ///< By ascending ping.
  /// The versions whose temporaries small files and links are using.
  std::unordered_set<uint64_t> versions_in_use_;
  size_t operations_ = 0;
  bool fetches_stopped_ = false;
};

}  // namespace penstock::receive
