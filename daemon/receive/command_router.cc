#include "receive/command_router.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "base/task.h"
#include "receive/export.h"
#include "receive/export/browse.h"
#include "receive/export/compare.h"
#include "receive/export/export_binding.h"
#include "receive/export/fence.h"
#include "receive/export/guard.h"
#include "receive/export/measure.h"
#include "receive/export/operations.h"
#include "receive/export/storage.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "receive/refusal.h"
#include "receive/served_fetch.h"
#include "receive/stream.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

using wire::Action;

bool uses_temporary(Action action) {
  return action == Action::file || action == Action::link || action == Action::symlink;
}

bool only_reads(Action action) {
  return action == Action::verify || action == Action::check || action == Action::witness;
}

bool needs_guard(Action action) {
  return !only_reads(action) && action != Action::fence && action != Action::release &&
         action != Action::measure;
}

}  // namespace

CommandRouter::CommandRouter(LinkContext& context)
    : context_(context),
      small_files_(context, [this](uint64_t version) { versions_in_use_.erase(version); }) {}

Result<> CommandRouter::route(std::vector<wire::Command> commands, const SharedPayload& payload) {
  size_t load = operations_ + small_files_.count() + fetches_.size();
  for (const auto& [version, stream] : streams_) load += stream.load();
  if (load + commands.size() > wire::kMaxOutstanding) {
    return fail(EPROTO, "the peer has more than {} requests outstanding", wire::kMaxOutstanding);
  }
  std::vector<wire::Request> files;
  Result<> result;
  for (wire::Command& command : commands) {
    if (auto* request = std::get_if<wire::Request>(&command)) {
      take(*request, files);
    } else if (auto* begin = std::get_if<wire::Begin>(&command)) {
      take(*begin);
    } else if (auto* drop = std::get_if<wire::Drop>(&command)) {
      take(*drop);
    } else if (const auto* data = std::get_if<wire::Data>(&command)) {
      forward(data->stream, Stream::Write{*data, payload});
    } else if (const auto* clear = std::get_if<wire::Clear>(&command)) {
      forward(clear->version, Stream::Clear{{clear->offset, clear->length}, payload});
    } else if (const auto* end = std::get_if<wire::End>(&command)) {
      forward(end->version, *end);
    } else if (const auto* end_batch = std::get_if<wire::EndBatch>(&command)) {
      forward(end_batch->version, *end_batch);
    } else if (const auto* borrow = std::get_if<wire::Borrow>(&command)) {
      forward(borrow->version, *borrow);
    } else if (const auto* cancel = std::get_if<wire::Cancel>(&command)) {
      const auto fetch = std::ranges::find(fetches_, cancel->id, &ServedFetch::id);
      if (fetch != fetches_.end()) fetch->stop();
    } else if (const auto* pong = std::get_if<wire::Pong>(&command)) {
      result = context_.note(*pong);
    } else {
      result = fail(EPROTO, "the peer sent a command out of place");
    }
    if (!result) break;
  }
  small_files_.start(std::move(files), payload);
  return result;
}

bool CommandRouter::admit(wire::Request& request, bool is_stream) {
  const ExportBinding& binding = context_.binding();
  Result<> admitted;
  if (request.action == Action::fence && !is_stream) {
    admitted = admit_fence(binding.subdirectory, request);
  } else {
    admitted = admit_request(binding.options, binding.subdirectory, request);
  }
  if (admitted && uses_temporary(request.action)) {
    if (versions_in_use_.contains(request.version) || (!is_stream && streams_.contains(request.version))) {
      admitted = fail(EBUSY, "its temporary is still in use. It will be tried again.");
    } else if (!is_stream) {
      versions_in_use_.insert(request.version);
    }
  }
  if (!admitted) context_.answer(request, admitted);
  return admitted.has_value();
}

void CommandRouter::take(wire::Request& request, std::vector<wire::Request>& files) {
  if (!admit(request, false)) return;
  if (request.action == Action::file) {
    files.push_back(std::move(request));
  } else if (request.action == Action::fetch) {
    ServedFetch& fetch = fetches_.emplace_back(context_, std::move(request));
    if (fetches_stopped_) fetch.stop();
  } else if (wire::is_browsing(request.action) || request.action == Action::compare) {
    start_browsing(std::move(request));
  } else {
    start_operation(std::move(request));
  }
}

void CommandRouter::take(wire::Begin& begin) {
  const uint64_t version = begin.request.version;
  if (!admit(begin.request, true)) {
    // The pieces that follow must not reach an earlier stream of this version.
    forward(version, wire::Drop{version, {}, begin.request.user});
    return;
  }
  streams_.try_emplace(version, context_, version).first->second.push(std::move(begin));
}

void CommandRouter::take(wire::Drop& drop) {
  const uint64_t version = drop.version;
  if (!wire::check_path(drop.path) || versions_in_use_.contains(version)) return;
  drop.path = join_path(context_.binding().subdirectory, drop.path);
  streams_.try_emplace(version, context_, version).first->second.push(std::move(drop));
}

void CommandRouter::forward(uint64_t version, Stream::Step step) {
  // Without a stream, the command was on its way when the stream was refused.
  if (const auto stream = streams_.find(version); stream != streams_.end())
    stream->second.push(std::move(step));
}

void CommandRouter::start_browsing(wire::Request request) {
  ++operations_;
  const auto shared = std::make_shared<const wire::Request>(std::move(request));
  WorkerPools& pools = context_.destination().pools();
  const bool compares = shared->action == Action::compare;
  context_.run(
      shared->fingerprint || compares ? pools.reading() : pools.browsing(),
      [&binding = context_.binding(), shared, compares] {
        return compares ? compare(binding, *shared) : browse(binding, *shared);
      },
      [this, shared](Result<Findings> findings) {
        --operations_;
        context_.answer_reader(
            *shared, findings ? Result<>() : fail(findings.error()),
            {.kind = wire::AnswerKind::done, .findings = std::move(findings).value_or(Findings())});
      });
}

void CommandRouter::start_operation(wire::Request request) {
  ++operations_;
  const auto shared = std::make_shared<const wire::Request>(std::move(request));
  if (context_.is_fenced() && needs_guard(shared->action)) {
    guard_operation(shared);
    return;
  }
  perform_operation(shared, Guard());
}

void CommandRouter::guard_operation(const std::shared_ptr<const wire::Request>& request) {
  Export& destination = context_.destination();
  context_.run(
      destination.writing(),
      [&destination, &binding = context_.binding(), request] {
        return destination.guard(binding, request->version);
      },
      [this, request](Result<Guard> taken) {
        if (!taken) {
          finish_operation(*request, {fail(std::move(taken.error()))});
          return;
        }
        await_presence([this, request, guard = std::move(*taken)](Presence presence) mutable {
          if (presence == Presence::confirmed) {
            perform_operation(request, std::move(guard));
            return;
          }
          context_.dispose_of(std::move(guard));
          --operations_;
        });
      });
}

void CommandRouter::perform_operation(const std::shared_ptr<const wire::Request>& request, Guard guard) {
  Export& destination = context_.destination();
  // The guard goes with the work, and so before the answer.
  context_.run(
      only_reads(request->action) ? destination.reading() : destination.committing(),
      [&binding = context_.binding(), request, guard = std::move(guard)] {
        if (request->action == Action::fence) return Performed{fence(binding, *request)};
        if (request->action == Action::witness) return Performed{find_witness(binding, *request)};
        if (request->action == Action::measure) return Performed{measure_export(binding, *request)};
        return perform(binding, *request);
      },
      [this, request](const Performed& performed) { finish_operation(*request, performed); });
}

void CommandRouter::finish_operation(const wire::Request& request, const Performed& performed) {
  --operations_;
  if (uses_temporary(request.action)) versions_in_use_.erase(request.version);
  if (performed.result) {
    context_.reply(wire::Answer{.id = request.id,
                                .kind = wire::AnswerKind::done,
                                .was_there = performed.was_there,
                                .sums = performed.sums});
  } else {
    context_.answer(request, performed.result, performed.maybe_done);
  }
}

void CommandRouter::await_presence(Callback<void(Presence)> then) {
  unconfirmed_.push_back({context_.ask_presence(), std::move(then)});
  resume_confirmed();
}

void CommandRouter::resume_confirmed() {
  while (!unconfirmed_.empty()) {
    const Presence presence = context_.presence(unconfirmed_.front().ping);
    if (presence == Presence::unknown) return;
    unconfirmed_.front().then(presence);
    unconfirmed_.pop_front();
  }
}

void CommandRouter::advance() {
  resume_confirmed();
  small_files_.advance();
  for (auto& [version, stream] : streams_) stream.advance();
  std::erase_if(streams_, [](const auto& entry) { return entry.second.is_over(); });

  // One that gets a piece goes to the back, so a large fetch holds up no small one.
  for (auto fetch = fetches_.begin(); fetch != fetches_.end();) {
    const auto current = fetch++;
    if (!current->advance()) continue;
    fetches_.splice(fetches_.end(), fetches_, current);
    if (fetch == fetches_.end()) fetch = current;
  }
  fetches_.remove_if([](const ServedFetch& fetch) { return fetch.is_over(); });
}

void CommandRouter::stop_fetches() {
  fetches_stopped_ = true;
  for (ServedFetch& fetch : fetches_) fetch.stop();
}

void CommandRouter::abandon(bool park) {
  resume_confirmed();
  stop_fetches();
  for (auto& [version, stream] : streams_) stream.abandon(park);
}

}  // namespace penstock::receive
