#include "spool/api/file_system.h"

#include "base/crash_point.h"
#include "base/path.h"
#include "spool/mount/node_stat.h"
#include "spool/names/owners.h"
#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

/// Names have larger ids than these.
constexpr Id kDotPosition = 1;
constexpr Id kDotDotPosition = 2;

Result<Name> existing(Core& core, Id parent, std::string_view text) {
  if (text.size() > kMaxNameBytes) return fail(ENAMETOOLONG, "the name is too long");
  std::optional<Name> name = core.rows.child(parent, text);
  if (name) return std::move(*name);
  TRY(core.tree.directory(parent));
  return fail(ENOENT, "no such file");
}

Result<> check_removable(Core& core, const Name& name) {
  const auto node = core.rows.get<Node>(name.node);
  if (node.is_directory() && !core.tree.is_empty(node.id))
    return fail(ENOTEMPTY, "the directory is not empty");
  return check_not_being_put(core, node);
}

/// The node, if it is open without having been read yet; so it would find its data gone. Otherwise 0.
Id if_still_needed(Core& core, const Name& name) {
  const auto node = core.rows.get<Node>(name.node);
  const auto sealed = core.rows.find<Version>(node.sealed);
  return core.find_open(node.id) != nullptr && node.draft == 0 && sealed && sealed->blob == 0 ? node.id : 0;
}

bool is_promised_and_undelivered(Core& core, const Name& name) {
  const auto sealed = core.rows.find<Version>(core.rows.get<Node>(name.node).sealed);
  return sealed && sealed->synced && sealed->delivered_ns == 0;
}

/// In a transaction: the status of a node that the kernel will remember.
Result<NodeStat> introduce(Core& core, Id node) {
  const NodeStat status = TRY(status_of(core, node));
  if (core.kernel && S_ISDIR(status.attributes.mode))
    core.ledger->after_commit([&core, node] { ++core.directory_lookups[node]; });
  return status;
}

}  // namespace

bool FileSystem::holds_on_failed_exit() const { return core_.options.hold_on_failed_exit; }

void FileSystem::on_outside_change(std::function<void(Id)> listener) {
  const std::lock_guard lock(core_.mutex);
  core_.notify_kernel = std::move(listener);
}

void FileSystem::on_progress(std::function<void()> listener) {
  core_.progressed.set_listener(std::move(listener));
}

void FileSystem::set_kernel(std::shared_ptr<Kernel> kernel) {
  const std::lock_guard lock(core_.mutex);
  core_.kernel = std::move(kernel);
  core_.directory_lookups.clear();
  core_.directory_forgotten.notify_all();
}

void FileSystem::forget(Id node, uint64_t lookups) {
  const std::lock_guard lock(core_.mutex);
  const auto found = core_.directory_lookups.find(node);
  if (found == core_.directory_lookups.end()) return;
  found->second -= std::min(found->second, lookups);
  if (found->second > 0) return;
  core_.directory_lookups.erase(found);
  core_.directory_forgotten.notify_all();
}

Result<NodeStat> FileSystem::lookup(Id parent, std::string_view name) {
  return core_.transact(
      [&]() -> Result<NodeStat> { return introduce(core_, TRY(existing(core_, parent, name)).node); });
}

Result<NodeStat> FileSystem::status(Id node) {
  return core_.transact([&] { return status_of(core_, node); });
}

Result<NodeStat> FileSystem::set_attributes(Id id, const AttributeChange& change) {
  return core_.change([&]() -> Result<NodeStat> {
    Node node = TRY(core_.live_node(id));
    TRY(check_not_being_put(core_, node));
    Attributes& attributes = node.attributes;
    const Attributes before = attributes;
    attributes = {(before.mode & S_IFMT) | (change.permissions.value_or(before.mode) & ALLPERMS),
                  change.uid.value_or(before.uid), change.gid.value_or(before.gid),
                  change.atime_ns.value_or(before.atime_ns), change.mtime_ns.value_or(before.mtime_ns)};
    node.ctime_ns = wall_time_ns();
    // Even the same mode or group is news to a destination that has handed down its own.
    const bool is_news =
        (change.permissions && node.unmasked_permissions) || (change.gid && !node.group_chosen);
    if (change.permissions) node.unmasked_permissions.reset();
    if (change.gid) node.group_chosen = true;
    if (attributes.uid != before.uid) note_chown(node, before.uid);
    core_.rows.update(node);
    if (auto sealed = node.draft == 0 ? core_.rows.find<Version>(node.sealed) : std::nullopt) {
      if (sealed->mtime_ns != attributes.mtime_ns) note_retiming(core_.rows, core_.tree, *sealed);
      sealed->mtime_ns = attributes.mtime_ns;
      core_.rows.update(*sealed);
    }
    if (attributes != before || is_news) {
      core_.planner.attributes_changed(node);
      core_.planner.refresh(id);
    }
    if (OpenFile* const file = core_.find_open(id))
      core_.ledger->after_commit([file] { file->modified_ns.reset(); });
    NodeStat status = TRY(status_of(core_, id));
    status.attributes = attributes;
    return status;
  });
}

Result<std::string> FileSystem::read_link(Id node) {
  return core_.transact([&]() -> Result<std::string> { return TRY(core_.live_node(node)).target; });
}

Result<std::vector<DirectoryEntry>> FileSystem::list(Id directory, Id position, size_t most) {
  return core_.transact([&]() -> Result<std::vector<DirectoryEntry>> {
    std::vector<DirectoryEntry> entries;
    if (position < kDotPosition) entries.push_back({kDotPosition, ".", directory, S_IFDIR});
    if (position < kDotDotPosition) {
      const std::optional<Name> own = core_.tree.name_of_directory(directory);
      entries.push_back({kDotDotPosition, "..", own ? own->parent : kRoot, S_IFDIR});
    }
    for (Name& name : core_.rows.children_by_age(directory, position, most)) {
      entries.push_back(
          {name.id, std::move(name.text), name.node, core_.rows.get<Node>(name.node).attributes.mode});
    }
    return entries;
  });
}

Result<NodeStat> FileSystem::make(Call& call, Id parent, std::string_view text, uint32_t mode,
                                  std::string_view target) {
  return core_.change([&]() -> Result<NodeStat> {
    Node node = new_node(call, mode);
    node.target = target;
    node.size_bytes = target.size();
    Name name = TRY(core_.tree.add(parent, text, node));
    core_.planner.added(name, node);
    core_.planner.refresh(node.id);
    return introduce(core_, node.id);
  });
}

/// Fetches an open file, if there is one, before its name goes. If it cannot be had, its handle will say so.
Result<> FileSystem::rescue(Call& call, Id node) {
  if (node == 0 || call.bookmark.tried_rescue) return {};
  Result<> fetched = files_.with_content(call, node, [] { return Result<>(); });
  if (must_wait(fetched)) return fetched;
  if (call.can_park()) call.bookmark.tried_rescue = true;
  return fetched ? fetched : call.check_wanted();
}

/// Runs `action` with the node's content, if there is a node, durably in the spool: it may become the only
/// copy.
Result<> FileSystem::keeping_content_of(Call& call, Id node, const std::function<Result<>()>& action) {
  if (node == 0) return action();
  return files_.with_content(call, node, [&]() -> Result<> {
    TRY(files_.sync_content(call, node));
    return action();
  });
}

Result<NodeStat> FileSystem::link(Call& call, Id id, Id parent, std::string_view text) {
  // A withheld name cannot be made at the destination now, and later its twin may be gone from there.
  const bool needs_content = TRY(core_.transact([&]() -> Result<bool> {
    return TRY(core_.live_node(id)).is_regular() &&
           core_.tree.is_withheld(TRY(core_.tree.check_name(parent, text)));
  }));
  TRY(keeping_content_of(call, needs_content ? id : 0, [&] {
    return core_.change([&]() -> Result<> {
      Node node = TRY(core_.live_node(id));
      TRY(check_not_being_put(core_, node));
      Name name = TRY(core_.tree.add_name(parent, text, id));
      ++node.links;
      node.ctime_ns = wall_time_ns();
      core_.rows.update(node);
      core_.planner.added(name, node);
      core_.planner.refresh(id);
      return {};
    });
  }));
  return status(id);
}

Result<> FileSystem::remove(Call& call, Id parent, std::string_view text) {
  const Id needed = TRY(core_.transact(
      [&]() -> Result<Id> { return if_still_needed(core_, TRY(existing(core_, parent, text))); }));
  TRY(rescue(call, needed));
  TRY(core_.change([&]() -> Result<> {
    const Name name = TRY(existing(core_, parent, text));
    TRY(check_removable(core_, name));
    core_.mover.remove(name, call.user());
    return {};
  }));
  crash_point("spool.after_remove");
  return {};
}

Result<> FileSystem::rename(Call& call, Id parent, std::string_view text, Id new_parent,
                            std::string_view new_text, bool replace) {
  Id victim_needed = 0;
  Id must_be_durable = 0;
  Id must_be_local = 0;
  TRY(core_.transact([&]() -> Result<> {
    const auto node = core_.rows.get<Node>(TRY(existing(core_, parent, text)).node);
    const Id file = node.is_regular() ? node.id : 0;
    if (core_.tree.is_withheld(TRY(core_.tree.check_name(new_parent, new_text)))) must_be_local = file;
    if (const std::optional<Name> victim = core_.rows.child(new_parent, new_text)) {
      victim_needed = if_still_needed(core_, *victim);
      if (is_promised_and_undelivered(core_, *victim)) must_be_durable = file;
    }
    return {};
  }));
  TRY(rescue(call, victim_needed));
  if (must_be_durable != 0) TRY(files_.sync_content(call, must_be_durable));

  TRY(keeping_content_of(call, must_be_local, [&] {
    return core_.change([&]() -> Result<> {
      const Name name = TRY(existing(core_, parent, text));
      const auto node = core_.rows.get<Node>(name.node);
      TRY(check_not_being_put(core_, node));
      const std::optional<Name> victim = core_.rows.child(new_parent, new_text);
      if (victim) {
        if (!replace) return fail(EEXIST, "the new name exists");
        if (victim->node == node.id) return {};
        if (core_.rows.get<Node>(victim->node).is_directory() != node.is_directory()) {
          return fail(node.is_directory() ? ENOTDIR : EISDIR, "the new name is of another type");
        }
        TRY(check_removable(core_, *victim));
      }
      return core_.mover.rename(name, new_parent, new_text, victim, call.user());
    });
  }));
  crash_point("spool.after_rename");
  return {};
}

Result<> FileSystem::sync(Call& call) {
  call.step_aside();
  return core_.ledger->sync();
}

Usage FileSystem::usage() {
  const std::lock_guard lock(core_.mutex);
  return {core_.store.used_bytes(), core_.store.free_bytes()};
}

}  // namespace penstock::spool
