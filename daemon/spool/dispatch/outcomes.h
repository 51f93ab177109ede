#pragma once

// What the sender's answers do to the spool. All of these run in a transaction.

#include "spool/core.h"

namespace penstock::spool {

/// Applies the outcome of a step that was out. Only `done` ever makes a file delivered.
void apply_outcome(Core& core, const Step& step, const Outcome& outcome);

/// Notes that a step was out and got no answer, so that it may have been done, or may yet be.
void record_silence(Core& core, const Step& step);

/// Queues a step that `errand` waits for.
void start_errand(Core& core, Step step, const std::shared_ptr<RemoteCall>& errand);

/// What keeps an errand from ever being sent: a step before it that the destination has refused once more
/// since the errand began. An earlier refusal is first given that further try.
std::optional<Step> lasting_blocker(Core& core, const Step& errand);

/// Ends an errand that nobody waits for any more: at once, or when the sender gives it back.
void abandon_errand(Core& core, Id id);

/// Records that the data of a version is damaged, and takes back the steps that would publish it.
void declare_lost(Core& core, Id id, std::string_view cause);

/// Takes a name off the listing behind the kernel's back, and leaves the destination what it has there.
void unlist(Core& core, const Name& name);

/// Makes a node show its sealed version again, or takes it off the listing if it has none.
void drop_draft(Core& core, Id id);

}  // namespace penstock::spool
