#include "send/transfers/transfer.h"

#include "base/fd.h"
#include "spool/api/types.h"

namespace penstock::send {
namespace {

using Kind = spool::Outcome::Kind;

wire::Action action_for(spool::OperationKind kind) {
  switch (kind) {
    case spool::OperationKind::file:
    case spool::OperationKind::batch:
      return wire::Action::file;
    case spool::OperationKind::keep:
      return wire::Action::keep;
    case spool::OperationKind::release:
      return wire::Action::release;
    case spool::OperationKind::directory:
      return wire::Action::directory;
    case spool::OperationKind::symlink:
      return wire::Action::symlink;
    case spool::OperationKind::link:
      return wire::Action::link;
    case spool::OperationKind::rename:
      return wire::Action::rename;
    case spool::OperationKind::remove:
      return wire::Action::remove;
    case spool::OperationKind::attributes:
      return wire::Action::attributes;
    case spool::OperationKind::fetch:
      return wire::Action::fetch;
    case spool::OperationKind::check:
      return wire::Action::check;
    case spool::OperationKind::look:
      return wire::Action::look;
    case spool::OperationKind::list:
      return wire::Action::list;
    case spool::OperationKind::digests:
      return wire::Action::digests;
    case spool::OperationKind::map:
      return wire::Action::map;
    case spool::OperationKind::compare:
      return wire::Action::compare;
    case spool::OperationKind::reveal:  // These two are never sent as requests.
    case spool::OperationKind::drop:
    case spool::OperationKind::fence:
      return wire::Action::fence;
    case spool::OperationKind::verify:
      break;
  }
  return wire::Action::verify;
}

}  // namespace

Result<> Transfer::on_inventory(const wire::Inventory& /*inventory*/) {
  return fail(EPROTO, "the receiver sent an inventory that was not asked for");
}

Result<> Transfer::on_data(const wire::Data& /*data*/, const std::shared_ptr<const Buffer>& /*payload*/) {
  return fail(EPROTO, "the receiver sent data that was not asked for");
}

OperationTransfer::OperationTransfer(TransferContext& context, Lane lane, spool::Operation operation)
    : Transfer(context, lane), operation_(std::move(operation)) {
  if (operation_.kind != spool::OperationKind::file || operation_.digest) return;
  const Result<spool::Content> content = context_.outbox().open(operation_);
  source_device_ = content ? content->device : 0;
  source_inode_ = content ? content->inode : 0;
}

void OperationTransfer::cancel() {
  if (!awaits_reply()) finish(Kind::interrupted);
}

wire::Request OperationTransfer::make_request(uint64_t id) const {
  // A link has a temporary of its own for a moment. Ids never repeat, whatever they stand for.
  const bool has_version = operation_.version != 0 && (operation_.kind == spool::OperationKind::file ||
                                                       operation_.kind == spool::OperationKind::batch ||
                                                       operation_.kind == spool::OperationKind::fence);
  return {.id = id,
          .action = action_for(operation_.kind),
          .path = operation_.path,
          .source = operation_.source,
          .attributes = operation_.attributes,
          .user = operation_.user,
          .replaces_removed = operation_.replaces_removed,
          .unconfirmed = operation_.unconfirmed,
          .version = has_version ? operation_.version : operation_.id,
          .size_bytes = operation_.size_bytes,
          .digest = operation_.digest,
          .offset = operation_.range.offset,
          .precondition = operation_.precondition,
          .provenance = operation_.provenance,
          .fenced_writer = operation_.fenced_writer,
          .merge_last = operation_.merge_last,
          .kept = operation_.kept,
          .length = operation_.range.length,
          .rehearsal = operation_.rehearsal,
          .fingerprint = operation_.fingerprint,
          .cursor = operation_.cursor,
          .wanted_sums = operation_.wanted_sums,
          .sums = operation_.sums,
          .stamps = operation_.stamps,
          .source_inode = source_inode_};
}

std::optional<spool::Content> OperationTransfer::open_content() {
  Result<spool::Content> content = context_.outbox().open(operation_);
  if (content) return std::move(*content);
  const bool is_refusal = operation_.kind != spool::OperationKind::file && !is_shortage(content.error().code);
  finish(is_refusal ? Kind::refused : kind_of_failure(content.error()), content.error());
  return std::nullopt;
}

void OperationTransfer::report_progress(uint64_t done_bytes) const {
  if (operation_.progress) operation_.progress->done_bytes = done_bytes;
}

void OperationTransfer::finish(spool::Outcome outcome) {
  if (!over_.exchange(true)) context_.finish(*this, std::move(outcome));
}

void OperationTransfer::finish(const wire::Answer& answer, std::optional<Checksum> checksum,
                               bool skipped_holes) {
  if (answer.kind != wire::AnswerKind::done) {
    finish(spool::Outcome{.kind = Kind::refused, .error = answer.error, .maybe_done = answer.maybe_done});
    return;
  }
  if (operation_.kind != spool::OperationKind::batch && !answer.sums.kinds().covers(operation_.wanted_sums)) {
    finish(spool::Outcome{.kind = Kind::refused,
                          .error = {EOPNOTSUPP, "the receiver has not taken its checksums. Upgrade it."},
                          .maybe_done = true});
    return;
  }
  if ((answer.findings ? answer.findings->likenesses.size() : 0) != operation_.stamps.size()) {
    finish(spool::Outcome{.kind = Kind::refused, .error = {EPROTO, "the receiver has compared other names"}});
    return;
  }
  report_progress(operation_.size_bytes);
  finish(spool::Outcome{.kind = Kind::done,
                        .checksum = std::move(checksum),
                        .skipped_holes = skipped_holes,
                        .was_there = answer.was_there,
                        .findings = answer.findings.value_or(Findings()),
                        .sums = answer.sums});
}

Kind kind_of_failure(const Error& cause) { return is_shortage(cause.code) ? Kind::postponed : Kind::damaged; }

Result<> explain_read(const Result<>& read, const Result<>& unchanged) {
  if (!unchanged || read) return unchanged;
  return fail(unreadable(read.error()));
}

Error unreadable(const Error& cause) {
  if (is_shortage(cause.code)) {
    return {cause.code, fmt::format("the local copy cannot be read for now: {}. Check this node's memory and "
                                    "the daemon's limits.",
                                    cause.message)};
  }
  return {cause.code,
          fmt::format("the local copy cannot be read: {}. Check the disk, and write the file again.",
                      cause.message)};
}

}  // namespace penstock::send
