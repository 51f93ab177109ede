#include "spool/view/remote_files.h"

#include <algorithm>

#include "base/path.h"
#include "base/sparse.h"
#include "spool/dispatch/kept_files.h"
#include "spool/names/owners.h"
#include "spool/queue/places.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr int kMostRoundsOfPlaces = 3;

Failure changed_there() {
  return fail(ESTALE, "it has been changed, replaced or removed at the destination");
}

}  // namespace

RemoteQuestion::RemoteQuestion(Ledger& ledger, Inquiries& inquiries, Places places, Content content)
    : ledger_(ledger), inquiries_(inquiries), places_(std::move(places)), content_(std::move(content)) {
  ask_next();
}

bool RemoteQuestion::ask_next() {
  inquiry_.reset();
  if (untried_.empty() && rounds_++ < kMostRoundsOfPlaces) {
    for (Operation& place : ledger_.transact(places_).value_or(std::vector<Operation>()))
      untried_.push_back(std::move(place));
  }
  if (untried_.empty()) return false;
  inquiry_ = inquiries_.post(std::move(untried_.front()), content_);
  untried_.pop_front();
  return true;
}

Result<std::optional<Outcome>> RemoteQuestion::judge(std::optional<Outcome> answer) {
  if (!answer || answer->kind == Outcome::Kind::done) return answer;
  if (answer->error.code != ESTALE) return fail(answer->error);
  ask_next();
  return std::nullopt;
}

Result<Outcome> RemoteQuestion::await(Call& call) {
  while (inquiry_) {
    if (std::optional<Outcome> answer = TRY(judge(TRY(inquiry_->await(call))))) return std::move(*answer);
  }
  return changed_there();
}

Result<std::optional<Outcome>> RemoteQuestion::await_until(Instant deadline) {
  if (!inquiry_) return changed_there();
  return judge(inquiry_->await_until(deadline));
}

std::optional<Fingerprint> RemoteFiles::fingerprint_of(Transaction& tx, Id node_id) {
  if (const ForeignNode* const foreign = parts_.foreign.find(node_id)) {
    Fingerprint print = foreign->seen.fingerprint();
    if (foreign->seen.links > 1)
      print.ctime_ns = 0;  // The mount's own change to another link would change it.
    return print;
  }
  const std::optional<Node> node = tx.nodes.find(node_id);
  const std::optional<Version> shown =
      node && node->is_foreign ? tx.versions.find(node->shown()) : std::nullopt;
  if (!shown || !shown->is_unread()) return std::nullopt;
  return Fingerprint{node->identity, shown->size_bytes, node->seen_mtime_ns};
}

Places RemoteFiles::places_of(Id node, OperationKind kind, User user, std::optional<Fingerprint> fingerprint,
                              Extent range) {
  return [=, this](Transaction& tx) REQUIRES(spool_lock) {
    return list_places(tx, node, {.kind = kind, .range = range, .fingerprint = fingerprint}, user);
  };
}

std::vector<Operation> RemoteFiles::list_places(Transaction& tx, Id node_id, Operation like, User user) {
  std::vector<std::string> paths;
  const std::optional<Node> node = tx.nodes.find(node_id);
  if (const ForeignNode* const found = parts_.foreign.find(node_id)) {
    const ForeignNode foreign = *found;
    const Result<Route> route = parts_.overlay.route_to(tx, foreign.parent);
    for (const std::string& path : route ? route->paths() : std::vector<std::string>())
      paths.push_back(join_path(path, foreign.seen.name));
  } else if (node) {
    paths = spool::places_of(tx, parts_.tree, node_id);
    like.attributes = node->attributes;
    like.size_bytes = node->size_bytes;
    // It has been adopted since, so the mount's own change may have reached it.
    if (like.fingerprint) {
      like.fingerprint->mtime_ns = node->seen_mtime_ns;
      like.fingerprint->ctime_ns = node->ctime_there_ns();
    }
  }
  const Operation rights =
      parts_.overlay.operation_for(tx, like.kind, like.fingerprint ? user : User(), node_id, false);
  like.user = like.fingerprint ? rights.user : User{like.attributes.uid, like.attributes.gid};
  like.provenance = rights.provenance;
  if (node && !like.fingerprint) like.provenance.former_owners = node->former_owners;

  std::vector<Operation> places;
  for (std::string& path : paths) places.emplace_back(like).path = std::move(path);
  if (const std::optional<KeptFile> kept = KeptFiles::for_readers_of(tx, node_id))
    places.emplace_back(like).kept = kept->name();
  return places;
}

Result<size_t> RemoteFiles::read(Call& call, Handle& handle, const Fingerprint& file, uint64_t offset,
                                 MutableBytes out) {
  const LockedContent locked(call, handle.file);
  const Extent range{offset, std::min<uint64_t>(out.size(), std::max(file.size_bytes, offset) - offset)};
  if (range.length == 0) return 0;
  const uint64_t end = std::min(file.size_bytes, range.end() + handle.reads.bytes_ahead_of(range));
  std::vector<AwayBlock> blocks;
  for (uint64_t index = offset / kBlockBytes; index * kBlockBytes < end; ++index)
    blocks.push_back({{index, Digest::of_unread(file.identity, file.mtime_ns)}});
  const size_t needed = (range.end() - 1) / kBlockBytes - offset / kBlockBytes + 1;
  const Id node = handle.file->node;
  Id no_kept_file = 0;
  const Fetches fetches =
      TRY(parts_.blocks.get(call,
                            {.node = node,
                             .size_bytes = file.size_bytes,
                             .needed = std::span(blocks).first(needed),
                             .ahead = std::span(blocks).subspan(needed),
                             .places = places_of(node, OperationKind::fetch, call.user(), file)},
                            no_kept_file));
  for (const std::shared_ptr<Fetch>& fetch : fetches) {
    const std::array block = {extent_of_block(fetch->wanted.block.index)};
    const Extent part = first_within(block, range.offset, range.end()).value();
    fetch->copy_out(part.offset, out.subspan(part.offset - offset, part.length));
  }
  handle.reads.end = range.end();
  return range.length;
}

Result<Findings> RemoteFiles::ask(Call& call, const std::function<Places()>& places) {
  std::shared_ptr<RemoteQuestion>& question = Looks::of(call).question;
  if (!question) question = std::make_shared<RemoteQuestion>(parts_.ledger, parts_.inquiries, places());
  Result<Outcome> answer = question->await(call);
  if (!must_wait(answer)) question.reset();
  if (!answer && answer.error().code == EHOSTDOWN) return fail(EIO, "{}", answer.error().message);
  return TRY(std::move(answer)).findings;
}

Result<Extent> RemoteFiles::find_data(Call& call, Handle& handle, const Fingerprint& file, uint64_t offset) {
  const LockedContent locked(call, handle.file);
  const Id node = handle.file->node;
  // A map begins where it was asked for, and its last stretch may stand for many.
  const bool is_mapped = handle.mapped == node && offset >= handle.mapped_from &&
                         (handle.map.size() < Findings::kMostStretches || offset < handle.map.back().offset);
  if (!is_mapped && offset < file.size_bytes) {
    handle.map = TRY(ask(call, [&] {
                   return places_of(node, OperationKind::map, call.user(), file, {offset, 0});
                 })).data;
    handle.mapped = node;
    handle.mapped_from = offset;
  }
  return first_within(handle.map, offset, file.size_bytes).value_or(Extent{file.size_bytes, 0});
}

Result<> RemoteFiles::learn_digests(Call& call, Id node) {
  const auto unread = [&](Transaction& tx) REQUIRES(spool_lock) { return fingerprint_of(tx, node); };
  const std::optional<Fingerprint> file = TRY(parts_.ledger.transact(unread));
  if (!file) return {};
  Looks& looks = Looks::of(call);
  while (looks.digested_bytes < file->size_bytes) {
    const Extent range{looks.digested_bytes, std::min(file->size_bytes - looks.digested_bytes,
                                                      Findings::kMostBlocks * kBlockBytes)};
    for (const Block& block : TRY(ask(call, [&] {
                                return places_of(node, OperationKind::digests, call.user(), file, range);
                              })).blocks)
      looks.digests.push_back(block);
    looks.digested_bytes = range.end();
  }
  const Checksum content{std::exchange(looks.digested_bytes, 0), std::exchange(looks.digests, {})};
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    if (unread(tx)) Versions::correct_checksum(tx, tx.nodes.get(node).shown(), content);
  });
}

}  // namespace penstock::spool
