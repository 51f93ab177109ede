#pragma once

#include <string>

#include "base/result.h"
#include "send/sender.h"
#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

wire::Hello make_hello(const Options& options, spool::Writer writer, std::string spool_id);

/// Reads the first command from a receiver. An error is its refusal, or EPROTO.
Result<wire::Welcome> read_welcome(const wire::Command& command);

}  // namespace penstock::send
