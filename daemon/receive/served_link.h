#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/link.h"
#include "receive/command_router.h"
#include "receive/export.h"
#include "receive/export/export_options.h"
#include "receive/export/guard.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "wire/messages.h"

namespace penstock::receive {

/// One link from its greeting until the last of its disk operations has finished, which may be long after
/// the link itself. It belongs to the receiver's loop.
class ServedLink final : private link::Link::Handler {
 public:
  enum class State {
    awaiting_hello,
    waiting,  ///< Waits for admit().
    serving,
    draining,  ///< The link has ended.
    over,
  };

  /// `changed` is called when the state changes. It should only schedule work.
  ServedLink(Services& services, const std::vector<ExportOptions>& exports, std::unique_ptr<link::Link> link,
             std::function<void()> changed);

  State state() const { return state_; }
  /// These two are known from State::waiting on.
  const std::optional<wire::Hello>& hello() const { return hello_; }
  size_t export_index() const { return export_index_; }

  void admit(Export& destination);
  /// Ends the link at once.
  void end(const Error& cause);

  /// Whether it has had its turn, or has nothing to use it for.
  bool should_yield(Duration time_slice) const;
  void ask_to_yield();
  /// Tells the sender, once, that others wait.
  void mention_line();
  bool is_yielding() const { return yielding_; }

  /// Tells the sender if Export::stall() has changed. One that still waits for its welcome gets it now, to
  /// be told; what it sends then is put aside.
  void mention_stall(Export& destination);
  /// Whether it has a window, and can do nothing with it until its export answers again.
  bool is_held_up_by(const Export& destination) const;
  /// Closes the link, so that another sender gets its window.
  void dismiss();

  /// A buffer has returned to the send pool.
  void on_buffer();

 private:
  void on_message(link::Message message) override;
  void on_credit() override { wake(); }
  void on_closed(Error cause) override { end(cause); }

  Result<> handle(link::Message message);
  Result<> take_hello(std::vector<wire::Command> commands);
  void open_context(Export& destination);
  void on_export_checked(const Result<ExportState>& state);
  void answer_probe(const ExportState& state);
  wire::Welcome make_welcome(const ExportState& state) const;
  void refuse(const Error& cause);
  void say_last(const wire::Command& command);
  SharedPayload hold(link::Message message);
  void on_deadline();
  void wake();
  void advance();
  void enter(State state);

  Services& services_;
  const std::vector<ExportOptions>& exports_;
  const std::function<void()> changed_;
  const std::string address_;
  State state_ = State::awaiting_hello;
  std::optional<wire::Hello> hello_;
  size_t export_index_ = 0;
  bool welcomed_ = false;
  std::string early_storage_id_;  ///< Of a welcome that was given during a stall.
  bool export_is_checked_ = false;
  bool knows_of_stall_ = false;
  bool yielding_ = false;
  bool knows_of_line_ = false;
  Instant turn_began_at_;  ///< Once it is yielding: when it was asked, or last had reason to stay.
  Instant active_at_;
  std::optional<Guard> witness_;
  std::list<Payload> held_;
  std::deque<link::Message> put_aside_;  ///< Those that came before the export was checked.
  Timer wake_timer_;
  Timer deadline_;
  std::unique_ptr<link::Link> link_;
  std::optional<LinkContext> context_;
  std::optional<CommandRouter> router_;
};

}  // namespace penstock::receive
