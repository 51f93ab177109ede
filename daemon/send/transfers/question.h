#pragma once

#include <memory>

#include "base/task.h"
#include "send/transfers/transfer.h"
#include "wire/messages.h"

namespace penstock::send {

using OnAnswer = Callback<void(const wire::Answer&)>;

/// For a request that is the sender's own, and changes nothing. If its link ends, it gets no answer.
std::shared_ptr<Transfer> make_question(TransferContext& context, wire::Request request, OnAnswer on_answer);

}  // namespace penstock::send
