#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/stamp.h"
#include "library/call.h"
#include "library/gateway.h"

namespace penstock::client {

/// Asks how the destination stands to stamps, in batches, several of which may be out. For one thread.
class Comparer {
 public:
  using OnDelay = std::function<void(const protocol::Reply&)>;

  /// `on_delay` gets the replies that are no answers.
  Comparer(const Gateway& gateway, OnDelay on_delay) : gateway_(gateway), on_delay_(std::move(on_delay)) {}
  explicit Comparer(const Gateway& gateway)
      : Comparer(gateway, [&gateway](const protocol::Reply& reply) { gateway.note(reply); }) {}

  /// Whether the open batch can take it. An empty one can.
  bool has_room(const Stamp& stamp) const;
  void add(Stamp stamp);
  /// Sends the open batch, unless it is empty.
  void send();
  size_t batches_out() const { return sizes_out_.size() + answers_.size(); }
  /// The answer to the oldest batch. Nothing once the deadline has passed.
  std::optional<std::vector<Likeness>> receive();

  /// All three, for any number.
  std::optional<std::vector<Likeness>> compare_all(std::vector<Stamp> stamps);

 private:
  bool await_answer();

  const Gateway& gateway_;
  const OnDelay on_delay_;
  std::optional<Call> call_;
  Instant last_sent_;
  protocol::Request batch_ = request_for(protocol::Request::COMPARE);
  size_t batch_bytes_ = 0;
  std::deque<size_t> sizes_out_;
  std::deque<std::vector<Likeness>> answers_;
};

}  // namespace penstock::client
