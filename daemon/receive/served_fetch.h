#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "base/buffer_pool.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/link_context.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Sends the data of a file back, in ascending order and without its holes. It belongs to the receiver's
/// loop, and must last until is_over().
///
/// The sender has the digests of what it has delivered. Any other file is named by its fingerprint: then
/// every byte is read and hashed, and the answer vouches that the file did not change meanwhile.
class ServedFetch {
 public:
  ServedFetch(LinkContext& context, wire::Request request);
  ServedFetch(const ServedFetch&) = delete;
  ServedFetch& operator=(const ServedFetch&) = delete;

  uint64_t id() const { return request_.id; }
  /// Starts reading at most one more piece, and returns whether it did. Call it whenever the context wakes.
  bool advance();
  /// Answers with AnswerKind::stopped, behind the pieces that have been begun.
  void stop() { stopped_ = true; }
  bool is_over() const { return answered_; }

 private:
  struct Piece {
    Extent range;
    Buffer buffer;
    std::optional<Result<>> read;
    std::optional<HashedBlock> block;

    MutableBytes bytes() { return buffer.payload().first(range.length); }
  };

  Result<RegularFile> open() const;
  void limit_to_range(const RegularFile& file);
  void find_data();
  bool read_piece();
  void read_and_hash(Piece& piece);
  void send_pieces();
  void conclude(wire::AnswerKind kind);

  LinkContext& context_;
  const wire::Request request_;
  Fd file_;
  uint64_t end_;
  bool busy_ = true;
  uint64_t searched_ = 0;       ///< The data before this offset is sent or in `extents_`.
  std::deque<Extent> extents_;  ///< Not yet begun.
  std::deque<Piece> pieces_;
  Result<> result_;
  FileHasher hasher_;
  bool stopped_ = false;
  bool answered_ = false;
};

}  // namespace penstock::receive
