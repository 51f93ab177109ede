#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "library/call.h"
#include "library/gateway.h"
#include "library/name_writers.h"
#include "library/put_tally.h"
#include "library/source_remover.h"

namespace penstock::client {

/// The regular files of one put. Hands their descriptors to the daemon in batches, with a bounded number
/// unanswered. For one thread.
class PutStream {
 public:
  /// `remover` may be null.
  PutStream(const Gateway& gateway, NameWriter& names, PutTally& tally, SourceRemover* remover)
      : gateway_(gateway), names_(names), tally_(tally), remover_(remover) {}

  /// May first wait for room. Does nothing once the deadline has passed.
  void add(Source source, Fd data);
  /// Waits for every answer, or the deadline. More files may follow.
  void finish();

 private:
  void flush();
  bool take_reply(Deadline deadline);
  uint64_t on_their_way() const;
  void await_reply();
  void take_answer(const protocol::File& answer, bool delivered);

  const Gateway& gateway_;
  NameWriter& names_;
  PutTally& tally_;
  SourceRemover* const remover_;
  bool& timed_out_ = tally_.result.timed_out;
  std::optional<Call> call_;
  Instant last_flush_ = steady_time();

  protocol::Request batch_ = request_for(protocol::Request::PUT);
  std::vector<Fd> batch_data_;
  uint64_t batch_bytes_ = 0;

  uint64_t next_ticket_ = 0;
  uint64_t taken_ = 0;
  std::map<uint64_t, Source> unanswered_;
};

}  // namespace penstock::client
