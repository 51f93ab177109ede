#pragma once

#include <cstdint>
#include <utility>

#include "base/result.h"
#include "link/frame.h"

namespace penstock::link {

/// The flow control of one end: what it may send, and what it owes. Every frame spends a credit, since on
/// RDMA every frame uses up a posted buffer. Control frames have credits of their own, so heartbeats go on
/// while all messages are held. Plain arithmetic, with no I/O and no clock.
class Credits {
 public:
  /// The dialer posts its buffers last. So it starts out owing all its credits, and the listener with none.
  Credits(const Terms& ours, const Terms& theirs) : ours_(ours), theirs_(theirs) {
    if (ours.step == Terms::Step::request) {
      messages_ = theirs.window;
      control_ = theirs.control_credits;
      owed_messages_ = ours.window;
      owed_control_ = ours.control_credits;
    }
  }

  size_t messages() const { return messages_; }
  bool can_say_goodbye() const { return control_ > 0; }

  /// Whether to send a control frame now.
  bool should_send_control(bool heartbeat_due) const {
    // The last credit goes only on a frame that gives the peer one to answer with.
    if (control_ == 0 || (control_ == 1 && owed_control_ == 0)) return false;
    if (heartbeat_due || owed_control_ + 1 >= ours_.control_credits) return true;
    // Control credits come back behind all the data that the peer has queued. While they are scarce, wait
    // until the peer is down to no more message credits than it is owed.
    const size_t left_to_peer = ours_.window - held_ - owed_messages_;
    return owed_messages_ > 0 && (control_ >= kMinControlCredits || owed_messages_ >= left_to_peer);
  }

  /// Pays for a frame and loads it with all that is owed.
  Envelope spend(Envelope::Type type) {
    size_t& credits = type == Envelope::Type::message ? messages_ : control_;
    CHECK(credits > 0);
    --credits;
    return {.type = type,
            .message_credits = static_cast<uint16_t>(std::exchange(owed_messages_, 0)),
            .control_credits = static_cast<uint16_t>(std::exchange(owed_control_, 0))};
  }

  /// Accounts for a frame from the peer. The buffer of a control frame must be posted again at once.
  Result<> receive(const Envelope& envelope) {
    messages_ += envelope.message_credits;
    control_ += envelope.control_credits;
    if (messages_ > theirs_.window || control_ > theirs_.control_credits) {
      return violation("credits that it did not owe");
    }
    ++(envelope.type == Envelope::Type::message ? held_ : owed_control_);
    if (held_ + owed_messages_ > ours_.window || owed_control_ > ours_.control_credits) {
      return violation("a frame without a credit");
    }
    return {};
  }

  /// The buffer of a message has been posted again.
  void release_message() {
    --held_;
    ++owed_messages_;
  }

 private:
  Terms ours_;
  Terms theirs_;
  size_t messages_ = 0;
  size_t control_ = 0;
  size_t held_ = 0;
  size_t owed_messages_ = 0;
  size_t owed_control_ = 0;
};

}  // namespace penstock::link
