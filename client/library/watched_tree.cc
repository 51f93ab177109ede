#include "library/watched_tree.h"

#include <algorithm>

#include "base/path.h"
#include "base/text.h"
#include "library/writers.h"

namespace penstock::client {
namespace {

/// Its writer's close is an event, but one that may be lost.
constexpr Duration kLookAgainAtOpenFile = std::chrono::seconds(1);
constexpr int kMostDoublings = 6;

std::pair<dev_t, ino_t> inode_of(const Source& source) {
  return {source.status.st_dev, source.status.st_ino};
}

/// As far as its text tells.
std::string target_of_link(const Found& link) {
  if (link.link_text.starts_with('/')) return link.source.target;
  std::string path(parent_of(link.source.target));
  for (std::string_view rest = link.link_text; !rest.empty();) {
    const std::string_view name = pop_component(rest);
    if (name != ".") path = name == ".." ? std::string(parent_of(path)) : join_path(path, name);
  }
  return path;
}

}  // namespace

void WatchedTree::scan(const PutWalk& walk, const CopyItem& root) {
  ++scans_;
  marker_directories_.clear();
  const auto fail = [&](const Source& source, const penstock::Error& error) {
    Watched& name = see(source);
    name.state = error.code == ENOENT && source.target != root.target ? Watched::State::vanished
                                                                      : Watched::State::unusable;
    if (name.state == Watched::State::unusable) events_.on_unusable(source.path, error.message);
  };
  walk.walk(root, {.take =
                       [&](const Found& found) {
                         see(found, root.target);
                         return true;
                       },
                   .fail = fail});

  warn_of_split_directories();
  waiting_inodes_.clear();
  for (auto entry = names_.begin(); entry != names_.end();) {
    Watched& name = entry->second;
    if (name.last_scan != scans_ && name.state != Watched::State::waiting) {
      entry = names_.erase(entry);
      continue;
    }
    if (name.last_scan != scans_) name.state = Watched::State::vanished;
    if (name.state != Watched::State::done) waiting_inodes_.emplace(inode_of(name.source), name.first_scan);
    ++entry;
  }
}

/// What has been taken out of a directory cannot follow its rename.
void WatchedTree::warn_of_split_directories() const {
  std::map<std::pair<dev_t, ino_t>, const Watched*> gone;
  for (const auto& [target, name] : names_) {
    if (name.has_given_up_files && name.last_scan != scans_) gone.emplace(inode_of(name.source), &name);
  }
  for (auto entry = names_.begin(); entry != names_.end() && !gone.empty(); ++entry) {
    const Source& now = entry->second.source;
    const auto before = gone.find(inode_of(now));
    if (before == gone.end() || entry->second.last_scan != scans_ || !S_ISDIR(now.status.st_mode)) continue;
    events_.on_warning(
        now.path,
        fmt::format(
            "{} seems to be the renamed {}, whose earlier files stay in {}. Give such names to --exclude.",
            printable(now.path), printable(before->second->source.path),
            printable(before->second->source.target)));
  }
}

void WatchedTree::note_removal(const Watched& name) {
  const auto directory = names_.find(std::string(parent_of(name.source.target)));
  if (directory != names_.end()) directory->second.has_given_up_files = true;
  names_.erase(std::string(name.source.target));
}

Watched& WatchedTree::see(const Source& source) {
  Watched& name = names_[source.target];
  if (name.last_scan == 0 || inode_of(name.source) != inode_of(source)) {
    const auto earlier = waiting_inodes_.find(inode_of(source));
    uint64_t first_scan = earlier == waiting_inodes_.end() ? scans_ : earlier->second;
    if (name.last_scan != 0 && name.state != Watched::State::done)
      first_scan = std::min(first_scan, name.first_scan);
    name = {.source = source, .first_scan = first_scan, .was_changed = name.last_scan != 0};
  }
  name.last_scan = scans_;
  return name;
}

void WatchedTree::see(const Found& found, const std::string& root_target) {
  const Source& source = found.source;
  if (found.folder) events_.on_directory(source.path);
  if (found.folder && found.is_marker) marker_directories_.insert(source.target);
  Watched& name = see(source);
  const bool is_known =
      name.changed_scan != 0 && (name.state == Watched::State::waiting || name.state == Watched::State::done);
  if (is_known && is_untouched(source.status, name.source.status)) return;

  name.was_changed |= name.changed_scan != 0;
  name.source = source;
  name.link_text = found.link_text;
  name.is_marker = found.is_marker;
  name.state = Watched::State::waiting;
  name.changed_scan = scans_;
  name.failures = 0;
  name.due = steady_time() + (found.folder ? Duration() : min_age_ - age_of(found));
  name.announces = S_ISLNK(source.status.st_mode) ? target_of_link(found) : "";
  if (!is_within(name.announces, root_target)) name.announces.clear();
  if (found.is_marker) name.announces = parent_of(source.target);
  for (std::string_view above = source.target;
       !marker_directories_.empty() && above.size() > root_target.size(); above = parent_of(above)) {
    if (marker_directories_.contains(above)) name.announces = parent_of(above);
  }
}

/// A file server's clock is not this node's, so there only what has been seen counts.
Duration WatchedTree::age_of(const Found& found) {
  const auto [local, is_new] = is_local_.try_emplace(found.source.status.st_dev);
  if (is_new) local->second = is_on_local_disk(found.entry.directory);
  if (local->second)
    return std::clamp(Duration(wall_time_ns() - to_ns(found.source.status.st_ctim)), Duration(), min_age_);
  if (is_new) {
    const std::string directory(parent_of(found.source.path));
    events_.on_warning(directory, fmt::format("{} is not on a local disk, so a writer may go unseen. "
                                              "--min-age must be longer than any pause of one.",
                                              printable(directory)));
  }
  return {};
}

bool WatchedTree::is_closed(Watched& name) {
  const Writers writers = S_ISREG(name.source.status.st_mode) ? writers_of(name.source.path) : Writers::none;
  if (writers == Writers::forbidden) {
    const std::string directory(parent_of(name.source.path));
    events_.on_warning(directory, fmt::format("{} has files of other users, whose writers go unseen. Run the "
                                              "watch as their owner, or with CAP_LEASE.",
                                              printable(directory)));
  }
  name.is_open = writers == Writers::some;
  if (name.is_open) name.due = steady_time() + kLookAgainAtOpenFile;
  return !name.is_open;
}

/// What was made before a name shows no later than in the scan after the one that has found that.
const Watched* WatchedTree::obstacle_to(const Watched& name,
                                        const std::map<std::string_view, const Watched*>& unfinished) const {
  for (auto other = unfinished.lower_bound(name.announces);
       other != unfinished.end() && other->first.starts_with(name.announces); ++other) {
    if (is_within(other->first, name.announces) && other->second->first_scan <= name.changed_scan + 1)
      return other->second;
  }
  return nullptr;
}

std::vector<Watched*> WatchedTree::take_finished() {
  const Instant now = steady_time();
  std::vector<Watched*> finished;
  std::vector<Watched*> announcing;
  std::map<std::string_view, const Watched*> unfinished;
  for (auto& [target, name] : names_) {
    if (name.state == Watched::State::done) continue;
    const bool is_confirmed = name.announces.empty() || name.changed_scan < scans_;
    if (name.state == Watched::State::waiting && name.due <= now && is_confirmed && is_closed(name)) {
      (name.announces.empty() ? finished : announcing).push_back(&name);
    } else {
      unfinished.emplace(target, &name);
    }
  }
  // The deepest first, and plain links before markers, since what is kept back keeps back those above it.
  std::ranges::stable_sort(announcing, {}, [](const Watched* name) {
    return std::pair(-std::ranges::count(name->announces, '/'), name->is_marker);
  });
  for (Watched* const name : announcing) {
    const Watched* const obstacle = obstacle_to(*name, unfinished);
    if (obstacle == nullptr) {
      finished.push_back(name);
      continue;
    }
    unfinished.emplace(name->source.target, name);
    name->due = std::max(obstacle->due, now + kLookAgainAtOpenFile / 4);
    if (obstacle->state == Watched::State::waiting && !obstacle->is_open && obstacle->failures == 0) continue;
    name->due = now + kLookAgainAtOpenFile;
    if (obstacle->state == Watched::State::vanished) continue;
    events_.on_warning(name->source.path,
                       fmt::format("{} waits for {}, which {}", printable(name->source.path),
                                   printable(obstacle->source.path),
                                   obstacle->is_open ? "is open for writing" : "cannot be sent"));
  }
  return finished;
}

void WatchedTree::note_failure(Watched& name) {
  name.due = steady_time() +
             std::chrono::seconds(1U << static_cast<unsigned>(std::min(name.failures++, kMostDoublings)));
}

std::optional<Instant> WatchedTree::next_due() const {
  std::optional<Instant> next;
  for (const auto& [target, name] : names_) {
    if (name.state == Watched::State::waiting) next = std::min(next.value_or(name.due), name.due);
  }
  return next;
}

Progress WatchedTree::backlog() const {
  Progress left;
  for (const auto& [target, name] : names_) {
    if (name.state != Watched::State::waiting) continue;
    ++left.remaining_files;
    left.remaining_bytes += tally_of(name.source).bytes;
  }
  return left;
}

uint64_t WatchedTree::failure_count() const {
  return std::ranges::count_if(names_, [](const auto& entry) {
    return entry.second.state == Watched::State::unusable ||
           (entry.second.state == Watched::State::waiting && entry.second.failures > 0);
  });
}

}  // namespace penstock::client
