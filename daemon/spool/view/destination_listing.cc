#include "spool/view/destination_listing.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/path.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

size_t hash_of_name(std::string_view text) { return std::hash<std::string_view>()(text); }

bool was_removed_here(Transaction& tx, const std::string& path, const Sighting& seen) {
  if (S_ISDIR(seen.attributes.mode)) return is_kept_directory(tx, path);
  return std::ranges::any_of(tx.residue.at(path, Precondition::kMostOwn), [&](const SentContent& sent) {
    return sent.size_bytes == seen.size_bytes &&
           (S_ISLNK(seen.attributes.mode) || is_stored_as(sent.mtime_ns, seen.attributes.mtime_ns));
  });
}

}  // namespace

Result<std::vector<DirectoryEntry>> DestinationListing::read(Call& call, Id position, size_t most) {
  std::deque<DirectoryEntry>& entries = progress_.entries;
  if (position < progress_.position - entries.size() || (position == 0 && progress_.has_been_read)) {
    stop_asking();
    progress_ = {};
  }
  while (true) {
    while (!entries.empty() && entries.front().position <= position) entries.pop_front();
    if (entries.size() >= most || progress_.phase == Phase::ended) break;
    if (progress_.phase == Phase::destination) {
      TRY(add_page(call));
      continue;
    }
    TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
      if (progress_.phase == Phase::dots) return add_dots(tx);
      if (progress_.phase == Phase::unsettled) {
        add_unsettled(tx);
      } else {
        add_lost_directory(tx);
      }
      return {};
    }));
    if (progress_.phase == Phase::unsettled && progress_.name != 0) call.step_aside();
  }
  progress_.has_been_read = true;
  return std::vector(entries.begin(),
                     entries.begin() + static_cast<ptrdiff_t>(std::min(most, entries.size())));
}

void DestinationListing::add(std::string name, uint64_t inode, uint32_t mode) {
  progress_.entries.push_back({++progress_.position, std::move(name), inode, mode});
}

Result<> DestinationListing::add_dots(Transaction& tx) {
  TRY(parts_.overlay.attributes_of(tx, directory_));
  const auto inode_of = [&](Id node) REQUIRES(spool_lock) {
    const ForeignNode* const foreign = parts_.foreign.find(node);
    return foreign != nullptr ? foreign->seen.identity
                              : tx.nodes.find(node).value_or(Node{.id = kRoot}).inode();
  };
  add(".", inode_of(directory_), S_IFDIR);
  add("..", inode_of(parts_.overlay.parent_of(tx, directory_)), S_IFDIR);
  progress_.phase = Phase::unsettled;
  return {};
}

void DestinationListing::add_unsettled(Transaction& tx) {
  constexpr size_t kNamesAtOnce = Ledger::kRowsPerSlice / 2;
  const std::vector<Name> names = tx.names.children_by_age(directory_, progress_.name, kNamesAtOnce);
  for (const Name& name : names) {
    progress_.name = name.id;
    const Node node = tx.nodes.get(name.node);
    if (!parts_.overlay.is_settled(tx, name)) {
      progress_.listed.push_back(hash_of_name(name.text));
      add(name.text, node.inode(), node.attributes.mode);
    } else if (node.is_directory() && !name.is_supplanted()) {
      progress_.unseen_directories.insert(name.id);
    }
  }
  if (names.size() == kNamesAtOnce) return;
  std::ranges::sort(progress_.listed);
  progress_.phase = Phase::destination;
}

Result<> DestinationListing::ask(Call& call) {
  std::optional<Operation> page;
  const Result<> planned =
      parts_.waiter.await(call, [&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
        const Route route = TRY(parts_.overlay.route_to(tx, directory_));
        if (!route.leads_anywhere() || parts_.overlay.is_blind(tx, directory_)) return true;
        if (route.is_moving()) return false;
        page = parts_.overlay.operation_for(tx, OperationKind::list, call.user(), directory_, false);
        page->path = path_ = route.path();
        page->cursor = progress_.cursor;
        const std::optional<Name> name = tx.names.oldest_of(directory_);
        was_settled_ = !name || parts_.overlay.is_settled(tx, *name);
        tx.after_commit([this]() REQUIRES(spool_lock) {
          departed_.clear();
          parts_.ledger.add_observer(*this);
        });
        return true;
      });
  if (!planned && planned.error().code == ETIMEDOUT) return fail(EIO, "{}", planned.error().message);
  TRY(planned);
  if (page) {
    inquiry_ = parts_.inquiries.post(std::move(*page));
  } else {
    progress_.phase = Phase::ended;
  }
  return {};
}

/// `rm f; ls`: the page may have been read before the removal, and come after the answer to that.
void DestinationListing::on_commit(const Changes& changes) {
  for (const auto& [before, after] : changes.steps) {
    if (after || (before->kind != OperationKind::remove && before->kind != OperationKind::rename)) continue;
    const std::string& path = before->kind == OperationKind::remove ? before->path : before->source;
    if (parent_of(path) == path_) departed_.emplace(name_of(path));
  }
}

Result<> DestinationListing::add_page(Call& call) {
  if (!inquiry_) return ask(call);
  const Result<Outcome> answer = inquiry_->await(call);
  if (must_wait(answer)) return fail(answer.error());
  Result<> taken =
      parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) { return take(tx, answer); });
  stop_asking();
  return taken;
}

Result<> DestinationListing::take(Transaction& tx, const Result<Outcome>& answer) {
  const bool is_unmade = parts_.overlay.is_unmade(tx, directory_);
  if (!answer && answer.error().code == EHOSTDOWN && is_unmade) {
    progress_.phase = Phase::ended;
    return {};
  }
  if (!answer && answer.error().code == EHOSTDOWN)
    return fail(parts_.inquiries.problem().empty() ? EIO : EACCES, "{}", answer.error().message);
  if (!answer) return fail(answer.error());
  const Route route = TRY(parts_.overlay.route_to(tx, directory_));
  if (!route.leads_anywhere() || route.is_moving() || route.path() != path_)
    return {};  // It is asked for again.
  if (answer->kind != Outcome::Kind::done) return fail(answer->error);

  const Findings& page = answer->findings;
  if (page.lacks_directory) {
    const std::optional<Name> name = tx.names.oldest_of(directory_);
    const bool is_shown = directory_ == kRoot || !was_settled_ || !progress_.listed.empty() ||
                          (name && parts_.overlay.has_changes_below(tx, directory_));
    if (!is_shown || progress_.cursor != 0) return fail(ESTALE, "the directory is gone from the destination");
  }
  for (const Sighting& seen : page.sightings) add_sighting(tx, route, seen);
  progress_.cursor = page.cursor.value_or(0);
  if (!page.cursor) progress_.phase = Phase::lost_directories;
  return {};
}

void DestinationListing::add_sighting(Transaction& tx, const Route& route, const Sighting& seen) {
  if (seen.name.empty() || std::ranges::binary_search(progress_.listed, hash_of_name(seen.name))) return;
  const std::optional<Name> name =
      tx.nodes.has(directory_) ? tx.names.child(directory_, seen.name) : std::nullopt;
  if (name) progress_.unseen_directories.erase(name->id);
  if (name && (!parts_.overlay.is_settled(tx, *name) || Overlay::matches(tx, *name, seen))) {
    const Node node = tx.nodes.get(name->node);
    add(seen.name, node.inode(), node.attributes.mode);
    return;
  }
  if (departed_.contains(seen.name) || route.loses(tx, seen.name)) return;
  if (purpose_ == Purpose::removing && was_removed_here(tx, join_path(path_, seen.name), seen)) return;
  parts_.creations.note_shared(directory_);
  add(seen.name, seen.identity, seen.attributes.mode);
}

void DestinationListing::add_lost_directory(Transaction& tx) {
  if (progress_.unseen_directories.empty()) {
    progress_.phase = Phase::ended;
    return;
  }
  const std::optional<Name> name =
      tx.names.find(progress_.unseen_directories.extract(progress_.unseen_directories.begin()).value());
  if (!name || name->parent != directory_) return;
  if (!parts_.overlay.is_settled(tx, *name) || parts_.overlay.has_changes_below(tx, name->node))
    add(name->text, tx.nodes.get(name->node).inode(), S_IFDIR);
}

void DestinationListing::stop_asking() {
  if (!inquiry_) return;
  inquiry_.reset();
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.ledger.remove_observer(*this);
}

}  // namespace penstock::spool
