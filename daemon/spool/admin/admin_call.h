#pragma once

#include "spool/api/call.h"

namespace penstock::spool {

/// A call on a thread of the control socket, which nobody else waits behind.
class AdminCall final : public Call {
 public:
  explicit AdminCall(User user = {}) : user_(user) {}
  User user() const override { return user_; }
  void step_aside() override {}

 private:
  const User user_;
};

}  // namespace penstock::spool
