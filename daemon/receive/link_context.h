#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/buffer_pool.h"
#include "base/capabilities.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "disk/workers.h"
#include "link/link.h"
#include "receive/export.h"
#include "receive/export/commit.h"
#include "receive/export/export_binding.h"
#include "receive/pings.h"
#include "receive/stats.h"
#include "wire/messages.h"

namespace penstock::receive {

/// What all links of a receiver share.
struct Services {
  EventLoop& loop;
  BufferPool& send_pool;
  Stats& stats;
  bool direct_io = true;
  bool has_several_exports = false;
  bool has_workers = false;                                            ///< Besides the loop.
  std::function<uint64_t()> dirty_bytes = [] { return uint64_t{0}; };  ///< See Options.
  size_t lendable_buffers = SIZE_MAX;                                  ///< See Payload.
  std::string receiver_id;
};

/// Whether the sender was still on its link after some moment.
enum class Presence { unknown, confirmed, gone };

/// An admitted link as its streams, fetches and operations see it: the way to the disk and the way back.
/// It belongs to the receiver's loop, outlives the link, and must itself last until is_quiet().
class LinkContext {
 public:
  /// `wake` is called after each completion and each reply. It should only schedule work.
  LinkContext(Services& services, Export& destination, const wire::Hello& hello, link::Link& link,
              std::function<void()> wake);
  LinkContext(const LinkContext&) = delete;
  LinkContext& operator=(const LinkContext&) = delete;
  ~LinkContext() { detach(); }

  Services& services() { return services_; }
  Export& destination() { return destination_; }
  const ExportBinding& binding() const { return *binding_; }
  /// Call it before the first request. A sender with other addresses relies on this storage from now on.
  void keep_to(const ExportState& state);

  /// Wraps the callback of a disk operation, which is then counted until it has finished.
  template <class Done>
  auto counted(Done done) {
    ++disk_operations_;
    return [this, done = std::move(done)]<class Value>(Value&& value) mutable {
      --disk_operations_;
      done(std::forward<Value>(value));
      wake_();
    };
  }
  template <class Work, class Done>
  void run(disk::Workers& workers, Work work, Done done) {
    workers.run(std::move(work), counted(std::move(done)));
  }
  /// Destroys `owner` off the loop, because closing a file may wait for its file system.
  template <class Owner>
  void dispose_of(Owner owner) {
    run(destination_.writing(), [owner = std::move(owner)] { return true; }, [](bool) {});
  }
  bool is_quiet() const { return disk_operations_ == 0; }

  bool is_fenced() const { return binding_->capabilities.has(Capability::fence); }
  /// Call it once a change's temporary or guard exists, and make the change only when presence() of the
  /// result is confirmed; see Pings. The answer needs a credit, so hold no SharedPayload meanwhile.
  uint64_t ask_presence();
  /// The context wakes when this changes. A sender that knows no fence counts as present.
  Presence presence(uint64_t ping) const;
  Result<> note(const wire::Pong& pong) { return pings_.note(pong); }

  void reply(const wire::Command& command);
  void answer(const wire::Request& request, const Result<>& result, bool maybe_done = false);
  void answer(const PendingCommit& file);
  /// Gives `success`, or a refusal. That a user may not see something, or that it has changed, is no fault of
  /// the export, and is neither logged nor counted.
  void answer_reader(const wire::Request& request, const Result<>& result, wire::Answer success);
  /// A refusal has been kept back, since it holds only for this link and the sender has another way.
  bool should_leave_to_standby() const { return should_leave_to_standby_; }
  void count_received(size_t payload_bytes);

  /// Whether one more message of bulk could leave at once. Bulk is made only then, so it never piles up.
  bool has_room() const;
  /// Sets aside such room for a piece that is being read; send_reserved() or release() ends that.
  void reserve() { ++reserved_; }
  void release() { --reserved_; }
  void send_reserved(const wire::Data& data, Buffer payload);
  size_t unsent_messages() const { return replies_.size(); }
  void flush();

  /// The link has ended: replies are dropped from now on, and long reads give up.
  void detach();
  size_t max_payload_bytes() const { return max_payload_bytes_; }

 private:
  void refuse(wire::Answer refusal);
  void note_awake();

  Services& services_;
  Export& destination_;
  const std::unique_ptr<ExportBinding> binding_;
  link::Link* link_;
  const size_t max_payload_bytes_;
  bool should_leave_to_standby_ = false;
  const std::function<void()> wake_;
  Timer stay_awake_;
  std::optional<Stats::Sender> listed_;
  Pings pings_;
  std::deque<link::Message> replies_;
  size_t commands_in_last_ = 0;
  size_t reserved_ = 0;
  size_t disk_operations_ = 0;
  size_t refusals_ = 0;
};

}  // namespace penstock::receive
