#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "base/event_loop.h"
#include "base/result.h"
#include "link/link.h"

namespace penstock::link {

/// What a link has yet to tell its handler, in the order that Link::Handler promises. It belongs to one loop.
class Inbox {
 public:
  explicit Inbox(EventLoop& loop) : started_(loop, [this] { deliver(); }) {}

  void start(Link::Handler& handler) {
    if (is_stopped_) return;
    handler_ = &handler;
    started_.start(Duration(0));
  }
  /// Nothing more is told.
  void stop() {
    is_stopped_ = true;
    handler_ = nullptr;
    messages_.clear();
  }

  void add(Message message) {
    if (is_open()) messages_.push_back(std::move(message));
  }
  void drop_messages() { messages_.clear(); }
  void note_credit() { has_new_credit_ = true; }
  /// The first cause counts.
  void end(Error cause) {
    if (!cause_) cause_ = std::move(cause);
  }

  bool has_ended() const { return cause_.has_value(); }
  bool is_open() const { return !is_stopped_ && !cause_; }

  /// Calls the handler, which may destroy the inbox. Not for use inside a call to the link.
  void deliver() {
    const std::weak_ptr alive(alive_);
    while (!alive.expired() && handler_ != nullptr) {
      if (!messages_.empty()) {
        Message message = std::move(messages_.front());
        messages_.pop_front();
        handler_->on_message(std::move(message));
      } else if (cause_) {
        std::exchange(handler_, nullptr)->on_closed(*cause_);
      } else if (std::exchange(has_new_credit_, false)) {
        handler_->on_credit();
      } else {
        return;
      }
    }
  }

 private:
  Link::Handler* handler_ = nullptr;
  bool is_stopped_ = false;
  std::deque<Message> messages_;
  bool has_new_credit_ = false;
  std::optional<Error> cause_;
  Timer started_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace penstock::link
