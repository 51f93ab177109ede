#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "disk/workers.h"
#include "receive/export/guard.h"
#include "receive/export/partial_file.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "receive/sum_feeder.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Carries out the commands for one version, in order: writes run side by side, and any other step waits for
/// them and runs alone. It belongs to the receiver's loop, and must last until is_over().
class Stream {
 public:
  struct Write {
    wire::Data data;
    SharedPayload payload;
  };
  struct Clear {
    Extent range;
    SharedPayload payload;  ///< Only so that the window bounds these as well.
  };
  using Step = std::variant<wire::Begin, Write, Clear, wire::Borrow, wire::End, wire::EndBatch, wire::Drop>;

  Stream(LinkContext& context, uint64_t version) : context_(context), version_(version) {}

  void push(Step step);
  /// Takes the steps that can be taken now. Call it whenever the context wakes.
  void advance();
  /// The link has ended. With `park`, the sender means to come back for this stream soon.
  void abandon(bool park);

  bool is_over() const {
    return !busy_ && !is_writing() && !file_ && !guard_ && !inventory_ && steps_.empty() && !error_;
  }
  /// Queued steps that hold no credit, and itself.
  size_t load() const { return 1 + free_steps_; }

 private:
  /// Each returns whether the step has been taken; if not, it is tried again later.
  bool take(wire::Begin& begin);
  bool take(Write& write);
  bool take(Clear& clear);
  bool take(wire::Borrow& borrow);
  bool take(wire::End& end);
  bool take(wire::EndBatch& end);
  bool take(wire::Drop& drop);

  template <class Work, class Done>
  void run_alone(disk::Workers& workers, Work work, Done done);
  bool is_writing() const { return writes_ > 0 || !sums_.is_idle(); }
  std::unique_ptr<PartialFile> take_file();
  /// Sets about getting a guard and the sender's word after it. Returns false once it has both.
  bool awaits_guard();
  Result<Guard> take_guard();
  void on_opened(Result<PartialFile::Opened> opened);
  bool send_inventory();
  void start_write(Write write);
  void on_written(uint64_t bytes);
  void note(Result<> result);
  void give_up();
  void leave();
  void put_aside(bool park);

  LinkContext& context_;
  const uint64_t version_;
  std::deque<Step> steps_;
  size_t free_steps_ = 0;
  bool busy_ = false;  ///< A step that runs alone is out, and has `file_`.
  size_t writes_ = 0;
  SumFeeder sums_{context_};

  std::optional<wire::Begin> begin_;  ///< Of the request that has not been answered.
  std::unique_ptr<PartialFile> file_;
  uint64_t ping_ = 0;                   ///< The first that follows the opening of `file_`.
  bool is_new_ = false;                 ///< `file_` holds nothing from before that.
  std::optional<Result<Guard>> guard_;  ///< For the Begin that is next.
  uint64_t guard_ping_ = 0;
  std::optional<Error> error_;  ///< To be answered once the writes are back and the temporary is gone.
  uint64_t next_offset_ = 0;
  uint64_t unflushed_bytes_ = 0;
  bool flushing_ = false;
  std::optional<std::vector<Block>> inventory_;
  size_t inventory_sent_ = 0;  ///< A batch is answered when all of it is.
  std::optional<bool> park_;   ///< Set once the link has ended.
};

}  // namespace penstock::receive
