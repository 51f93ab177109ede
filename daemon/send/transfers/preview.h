#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "base/attributes.h"
#include "base/fd.h"
#include "base/result.h"
#include "send/message_packer.h"
#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

/// Streams the finished blocks of a growing file ahead into its temporary. It promises nothing: the `file`
/// operation asks the receiver what is there. So after any failure it simply stops.
class PreviewTransfer final : public Transfer {
 public:
  PreviewTransfer(TransferContext& context, spool::Preview preview);

  Fill fill(MessagePacker& packer) override;
  void on_answer(const wire::Answer& answer) override;
  Result<> on_inventory(const wire::Inventory& inventory) override;
  bool awaits_reply() const override { return state_ == State::comparing; }
  void suspend() override;

  /// There may be more blocks.
  void poke();
  bool shares_directory_with(std::string_view path) const;
  /// Stops, and leaves the temporary to a `file` operation. Returns whether there may be one.
  bool retire();
  /// Stops, and has the temporary removed unless it was left to an operation.
  void drop();

 private:
  enum class State { ready, comparing, sending, stopped };

  bool add_block(MessagePacker& packer);
  User user() const { return {preview_.attributes.uid, preview_.attributes.gid}; }

  const spool::Preview preview_;
  State state_ = State::ready;
  uint64_t request_id_ = 0;
  bool owns_temporary_ = false;
  std::vector<uint64_t> held_;    ///< The receiver's blocks, ascending. Right or wrong, they are left alone.
  std::deque<uint64_t> pending_;  ///< Finished blocks that are yet to be sent.
  uint64_t next_index_ = 0;       ///< The first block that has not been asked for.
  uint64_t position_ = 0;
  Extent data_;  ///< The last stretch of data that was found.
};

}  // namespace penstock::send
