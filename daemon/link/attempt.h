#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/event_loop.h"
#include "base/result.h"
#include "link/address.h"
#include "link/context.h"
#include "link/handshake.h"

namespace penstock::link {

/// One try at one connection: it resolves a name, and shakes hands with each of its addresses in turn, over
/// one carrier.
class Attempt {
 public:
  /// `changed` is called from the loop when state() has changed, and may destroy the attempt.
  Attempt(Context& context, Carrier& carrier, const Address& peer, Striping wish,
          std::function<void()> changed);

  Handshake::State state() const;
  /// In the state `ready`.
  Handshake& handshake() const { return *handshake_; }
  /// In the state `failed`.
  const Error& error() const { return *error_; }
  /// Whether it has failed for a reason that no other carrier would cure.
  bool is_final() const { return is_final_; }

 private:
  void on_resolved(Result<std::vector<SocketAddress>> addresses);
  void try_addresses();
  void on_change();
  void give_up(Error cause, bool is_final);
  void tell();

  Context& context_;
  Carrier& carrier_;
  const Striping wish_;
  std::deque<SocketAddress> addresses_;  ///< Left to try, the current one first.
  bool had_second_chance_ = false;       ///< Of that one.
  std::unique_ptr<Handshake> handshake_;
  uint64_t key_changes_ = 0;  ///< The context's, when the handshake began.
  std::optional<Error> error_;
  bool has_failed_ = false;
  bool is_final_ = false;
  const std::function<void()> changed_;
  Timer tell_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace penstock::link
