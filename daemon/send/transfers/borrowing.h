#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "spool/api/outbox.h"
#include "wire/messages.h"

namespace penstock::send {

/// The commands by which the receiver takes `loans`.
std::deque<wire::Borrow> borrowings(uint64_t version, std::span<const spool::Loan> loans);

/// What becomes of an upload whose loan the receiver does not have.
spool::Outcome failure_of(const spool::Loan& loan);

}  // namespace penstock::send
