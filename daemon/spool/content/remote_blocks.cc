#include "spool/content/remote_blocks.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "spool/dispatch/kept_files.h"
#include "spool/names/hidden_names.h"
#include "spool/names/owners.h"
#include "spool/queue/places.h"

namespace penstock::spool {
namespace {

constexpr size_t kMostCachedBlocks = 48;
/// What was read ahead is not pushed out by more of the same until it is this old.
constexpr Duration kKeepUnread = std::chrono::seconds(5);
constexpr Duration kBriefly = std::chrono::seconds(2);
constexpr Duration kSlow = std::chrono::milliseconds(200);
/// The file may be renamed at the destination while it is looked for.
constexpr int kMostRounds = 3;

bool is_fetch_of(const Fetch& fetch, Id node, const Block& block) {
  return fetch.node == node && fetch.wanted.block == block;
}

bool is_lost(const std::shared_ptr<Fetch>& fetch) {
  return fetch->result && !*fetch->result && fetch->result->error().code == kKeptFileLost;
}

}  // namespace

Fetch::~Fetch() {
  if (progress) progress->cancelled = true;
}

void Fetch::copy_out(uint64_t offset, MutableBytes out) const {
  const Bytes rest =
      Bytes(*bytes).subspan(std::min<uint64_t>(offset - wanted.block.index * kBlockBytes, bytes->size()));
  // Not std::ranges::copy, which GCC 12 does byte by byte here.
  std::byte* const copied = std::copy_n(rest.data(), std::min(rest.size(), out.size()), out.data());
  std::fill(copied, out.data() + out.size(), std::byte{0});
}

Result<Fetches> RemoteBlocks::get(Call& call, const Request& request, Id& lost_kept_file) {
  const Result<> waited = parts_.waiter.await(
      call, [&](Transaction& tx) REQUIRES(spool_lock) { return gather(tx, call, request); });
  if (must_wait(waited)) return fail(waited.error());
  Fetches fetches = std::exchange(call.bookmark.fetches, {});
  if (waited) return fetches;
  const Error& cause = waited.error();
  if (cause.code == EINTR || (cause.code == ETIMEDOUT && request.wait == Wait::briefly)) return fail(cause);
  const Result<std::string> path = parts_.ledger.transact([&](Transaction& tx) {
    if (cause.code == kKeptFileLost)
      lost_kept_file = (*std::ranges::find_if(fetches, is_lost))->wanted.holder;
    return shown_path(tx, parts_.tree.any_path_of(tx, request.node)
                              .value_or(request.places ? "a file of the destination" : "a removed file"));
  });
  log::warning("cannot read {}: {}", printable(path.value_or("a file")), cause.message);
  const bool says_why =
      cause.code == ESTALE || cause.code == EACCES || cause.code == EPERM || cause.code == kKeptFileLost;
  return fail(says_why ? cause.code : EIO, "{}", cause.message);
}

/// Leaves the needed ones in the call's bookmark, as far as there is room. Returns whether all have arrived.
Result<bool> RemoteBlocks::gather(Transaction& tx, Call& call, const Request& request) {
  const Fetches earlier = std::exchange(call.bookmark.fetches, {});
  Fetches& fetches = call.bookmark.fetches;
  for (const AwayBlock& block : request.needed) {
    const auto own = std::ranges::find_if(
        earlier, [&](const auto& one) { return is_fetch_of(*one, request.node, block.block); });
    std::shared_ptr<Fetch> fetch = own != earlier.end() ? *own : find(request.node, block.block);
    // Two calls that each have a part of what they need must not wait for each other.
    if (!fetch && !make_room(true) && fetches.empty()) break;
    fetches.push_back(fetch ? std::move(fetch) : start(tx, request, block));
    fetches.back()->was_read = true;
  }
  for (const AwayBlock& block : request.ahead) {
    if (find(request.node, block.block)) continue;
    if (!make_room(false)) break;
    start(tx, request, block);
  }

  const bool is_brief = request.wait == Wait::briefly;
  bool is_complete = fetches.size() == request.needed.size();
  bool is_late = !is_complete;
  for (const std::shared_ptr<Fetch>& fetch : fetches) {
    if (fetch->result) {
      TRY(*fetch->result);
      continue;
    }
    is_complete = false;
    is_late |= parts_.sender.is_failing() || parts_.ledger.runtime().now() - fetch->started > kBriefly;
    if (!is_brief && parts_.sender.is_refused_since(fetch->retry))
      return fail(EIO, "{}", parts_.sender.report().cause);
  }
  if (is_brief && is_late) return fail(ETIMEDOUT, "the destination does not answer");
  return is_complete;
}

std::shared_ptr<Fetch> RemoteBlocks::find(Id node, const Block& block) {
  const auto found =
      std::ranges::find_if(cache_, [&](const auto& fetch) { return is_fetch_of(*fetch, node, block); });
  return found == cache_.end() ? nullptr : *found;
}

std::shared_ptr<std::vector<std::byte>> RemoteBlocks::memory_for(size_t bytes) {
  if (spare_ && spare_->size() == bytes) return std::exchange(spare_, nullptr);
  return std::make_shared<std::vector<std::byte>>(bytes);
}

bool RemoteBlocks::make_room(bool is_needed) {
  const Instant now = parts_.ledger.runtime().now();
  const auto evict = [&](const auto& may_go) REQUIRES(spool_lock) {
    for (auto fetch = cache_.begin(); fetch != cache_.end() && cache_.size() >= kMostCachedBlocks;) {
      if (fetch->use_count() > 1 || !may_go(**fetch)) {
        ++fetch;
        continue;
      }
      if ((*fetch)->result) spare_ = (*fetch)->bytes;
      fetch = cache_.erase(fetch);
    }
  };
  evict([&](const Fetch& fetch) { return fetch.was_read || now - fetch.started > kKeepUnread; });
  if (is_needed) evict([](const Fetch&) { return true; });
  return cache_.size() < kMostCachedBlocks;
}

std::shared_ptr<Fetch> RemoteBlocks::start(Transaction& tx, const Request& request, const AwayBlock& block) {
  const Extent extent = extent_of_block(block.block.index);
  const bool has_joint = request.joint_at > extent.offset && request.joint_at < extent.end();
  const uint64_t end = has_joint ? request.joint_at : std::min(extent.end(), request.size_bytes);
  const std::shared_ptr<Fetch> fetch = cache_.emplace_back(std::make_shared<Fetch>());
  fetch->node = request.node;
  fetch->wanted = block;
  fetch->places = request.places;
  fetch->bytes = memory_for(end - extent.offset);
  fetch->started = parts_.ledger.runtime().now();
  const bool hurries = !parts_.sender.is_connected() && request.wait == Wait::until_stall_timeout;
  fetch->retry = hurries ? parts_.sender.ask_to_retry() : parts_.sender.retries();
  list_places(tx, *fetch);
  try_next(fetch);
  return fetch;
}

/// A kept file is gone once its version is delivered, so the delivered file is always worth a try.
void RemoteBlocks::list_places(Transaction& tx, Fetch& fetch) {
  ++fetch.rounds;
  fetch.obstacle.reset();
  const Extent range{fetch.wanted.block.index * kBlockBytes, fetch.bytes->size()};
  if (fetch.places) {
    for (Operation& place : fetch.places(tx)) fetch.untried.emplace_back(std::move(place)).range = range;
    return;
  }
  const std::optional<Node> node = tx.nodes.find(fetch.node);
  const std::optional<Name> name = tx.names.oldest_of(fetch.node);
  const Step like = name ? parts_.planner.step_for(tx, OperationKind::fetch, *name, *node)
                         : tx.steps.first_of(fetch.node).value_or(Step{.node = fetch.node});
  const std::optional<Version> receipt = tx.versions.find(node ? node->receipt : 0);
  const Attributes attributes = node ? node->attributes : like.attributes;
  const auto add = [&](const std::string& path, const std::optional<KeptFile>& kept) {
    fetch.untried.push_back({.kind = OperationKind::fetch,
                             .path = path,
                             .attributes = attributes,
                             .user = {attributes.uid, attributes.gid},
                             .size_bytes = receipt ? receipt->size_bytes : 0,
                             .range = range,
                             .kept = kept ? std::optional(kept->name()) : std::nullopt,
                             .provenance = provenance_of(tx, like)});
  };
  if (const std::optional<KeptFile> holder = tx.kept_files.find(fetch.wanted.holder)) add(like.path, holder);
  for (const std::string& path : places_of(tx, parts_.tree, fetch.node)) add(path, std::nullopt);
  if (const std::optional<KeptFile> kept = KeptFiles::for_readers_of(tx, fetch.node)) add(like.path, kept);
}

void RemoteBlocks::try_next(const std::shared_ptr<Fetch>& fetch) {
  if (fetch->untried.empty() && fetch->obstacle) {
    end(fetch, fail(*fetch->obstacle));
    return;
  }
  if (fetch->untried.empty()) {
    end(fetch, fail(fetch->wanted.holder == kDeliveredFile ? ESTALE : kKeptFileLost,
                    "the part from {} on is missing at the destination, or differs",
                    format_bytes(fetch->wanted.block.index * kBlockBytes)));
    return;
  }
  fetch->progress = parts_.side.post(
      {.operation = fetch->untried.front(), .content = {.memory = {fetch->bytes, fetch->bytes->data()}}},
      [this, weak = std::weak_ptr(fetch)](const Outcome& outcome) REQUIRES(spool_lock) {
        if (const std::shared_ptr<Fetch> own = weak.lock()) on_answer(own, outcome);
      });
}

void RemoteBlocks::on_answer(const std::shared_ptr<Fetch>& fetch, const Outcome& outcome) {
  const bool is_done = outcome.kind == Outcome::Kind::done;
  if (is_done && (fetch->places || outcome.checksum->has(fetch->wanted.block))) {
    parts_.in_flight.note_activity();
    end(fetch, {});
    return;
  }
  const bool may_pass = outcome.error.code == ENOENT || outcome.error.code == EBADMSG;
  if (outcome.kind == Outcome::Kind::refused && outcome.error.code != ESTALE && !may_pass) {
    end(fetch, fail(outcome.error));
    return;
  }
  if (is_done && std::ranges::count(fetch->wrong, outcome.checksum->digest()) == 0) {
    fetch->wrong.push_back(outcome.checksum->digest());
    fetch->obstacle = Error{EIO, "it keeps arriving damaged. Check the network."};
  }
  if (outcome.kind == Outcome::Kind::refused && may_pass) fetch->obstacle = outcome.error;
  if (is_done || outcome.kind == Outcome::Kind::refused) fetch->untried.pop_front();
  if (fetch->untried.empty() && fetch->rounds < kMostRounds) {
    if (Result<> listed = parts_.ledger.transact_locked([&](Transaction& tx) { list_places(tx, *fetch); });
        !listed) {
      end(fetch, std::move(listed));
      return;
    }
  }
  try_next(fetch);
}

void RemoteBlocks::end(const std::shared_ptr<Fetch>& fetch, Result<> result) {
  if (!result) cache_.remove(fetch);
  fetch->untried.clear();
  fetch->result = std::move(result);
}

bool RemoteBlocks::keeps_waiting(Id node) const {
  const bool is_stuck = !parts_.sender.is_connected() || parts_.sender.is_failing();
  const Instant now = parts_.ledger.runtime().now();
  return std::ranges::any_of(cache_, [&](const std::shared_ptr<Fetch>& fetch) {
    return fetch->node == node && !fetch->result && fetch.use_count() > 1 &&
           (is_stuck || now - fetch->started > kSlow);
  });
}

void RemoteBlocks::forget(Id node) {
  cache_.remove_if([node](const std::shared_ptr<Fetch>& fetch) { return fetch->node == node; });
  if (cache_.empty()) spare_.reset();
}

}  // namespace penstock::spool
