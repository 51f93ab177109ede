#include "spool/wait.h"

#include <algorithm>

#include "base/path.h"

namespace penstock::spool {

Delivery::Delivery(Core& core, const Caller& caller) : core_(core), reporter_(core, caller) {}

Result<std::unique_ptr<Delivery>> Delivery::of_paths(Core& core, const Caller& caller,
                                                     const std::vector<std::string>& paths) {
  std::unique_ptr<Delivery> delivery(new Delivery(core, caller));
  TRY(core.transact([&]() -> Result<> {
    delivery->scopes_.clear();
    for (const std::string& path : paths.empty() ? std::vector<std::string>{""} : paths) {
      delivery->add_scope(TRY(delivery->reporter_.resolve(path, true)), path, true);
    }
    delivery->begin();
    return {};
  }));
  return delivery;
}

Result<std::unique_ptr<Delivery>> Delivery::of_node(Core& core, Id node) {
  std::unique_ptr<Delivery> delivery(new Delivery(core, Caller()));
  TRY(core.transact([&] {
    delivery->scopes_.clear();
    for (const Name& name : core.rows.names_of(node))
      delivery->add_scope(name, core.tree.path_of(name), false);
    delivery->begin();
  }));
  return delivery;
}

void Delivery::add_scope(const Name& name, const std::string& path, bool await_close) {
  const auto node = core_.rows.get<Node>(name.node);
  const OpenFile* const file = core_.find_open(node.id);
  scopes_.push_back({.name = name.id,
                     .node = node.id,
                     .path = path,
                     .first_path = path,
                     .is_directory = node.is_directory(),
                     // Whoever names a directory depends on all that is in it. The root is everybody's.
                     .every_owner = reporter_.owns(node.attributes) || (name.id != 0 && node.is_directory()),
                     .awaits_close = await_close && file != nullptr && file->writers > 0,
                     .ticket = core_.ledger->next_id()});
}

void Delivery::begin() {
  began_ = core_.ledger->next_id();
  retry_ = ++core_.traffic.retries;
  core_.traffic.has_news = true;
  core_.alarm.ring_within({});
  for (const Scope& scope : scopes_) {
    hurry_names(scope);
    if (core_.rows.next_step_due() == kNotDue) continue;
    std::map<Id, Step> delayed;
    each_step(scope, [&](const Step& step) {
      if (step.due != kNotDue) delayed.emplace(step.id, step);
      if (auto blocker = core_.queue.blocker_of(step)) delayed.emplace(blocker->id, *blocker);
      return true;
    });
    for (const auto& [id, step] : delayed) core_.queue.hasten(step);
  }
}

void Delivery::follow(Scope& scope) {
  if (scope.name == 0) return;
  std::optional<Name> name = core_.rows.find<Name>(scope.name);
  // What has been moved over it takes its place.
  if (!name) {
    if (Result<Name> successor = reporter_.resolve(scope.path, true)) name = std::move(*successor);
  }
  scope.removed = !name;
  if (!name) return;
  if (name->id != scope.name) {
    const OpenFile* const file = core_.find_open(name->node);
    scope.awaits_close = file != nullptr && file->writers > 0;
    scope.ticket = core_.ledger->next_id();
  }
  scope.name = name->id;
  scope.node = name->node;
  scope.path = core_.tree.path_of(*name);
}

bool Delivery::covers(const Scope& scope, const Name& name) {
  if (!scope.every_owner && !reporter_.may_have_written(core_.rows.get<Node>(name.node).attributes))
    return false;
  if (scope.name == 0 || scope.name == name.id) return true;
  return scope.is_directory && is_within(core_.tree.path_of_directory(name.parent), scope.path);
}

bool Delivery::awaits_files(Scope& scope) {
  if (scope.awaits_close) {
    const OpenFile* const file = core_.find_open(scope.node);
    if (file != nullptr && file->writers > 0) return true;
    scope.awaits_close = false;
    scope.ticket = core_.ledger->next_id();
  }
  return std::ranges::any_of(core_.open_files, [&](const auto& open) {
    const Id since = open.second->closing_since;
    return since != 0 && since <= scope.ticket &&
           std::ranges::any_of(core_.rows.names_of(open.first),
                               [&](const Name& name) { return covers(scope, name); });
  });
}

bool Delivery::hurry_names(const Scope& scope) {
  std::vector<Name> waiting;
  const auto consider = [&](const Name& name) {
    if (name.due != kNotDue && name.due != kWithheld && name.since <= scope.ticket && covers(scope, name)) {
      waiting.push_back(name);
    }
    return true;
  };
  if (scope.is_directory) {
    core_.rows.each_due_name(kNotDue, kWithheld - 1, consider);
  } else {
    // The attributes of a file with several names travel by any of them.
    for (const Name& name : core_.rows.names_of(scope.node)) {
      if (name.due != kNotDue && name.due != kWithheld && name.since <= scope.ticket) waiting.push_back(name);
    }
  }
  for (const Name& name : waiting) {
    if (name.due <= kUrgentDirectory) continue;
    core_.rows.set_due(name, core_.rows.get<Node>(name.node).is_directory() ? kUrgentDirectory : kUrgent);
    core_.alarm.ring_within({});
  }
  return !waiting.empty();
}

void Delivery::each_step(const Scope& scope, const Visitor<Step>& visit) {
  bool going = true;
  const auto filtered = [&](bool above) {
    return [&, above](const Step& step) {
      if (step.only_reads() || (above && step.kind == OperationKind::attributes)) return true;
      // A later rename of the scope itself counts: the steps before it are known only under the old path.
      const bool moves_scope = step.kind == OperationKind::rename && is_within(scope.path, step.path);
      // So may anybody's rename of a directory bring the caller's files in.
      const bool moves_files = step.kind == OperationKind::rename && S_ISDIR(step.attributes.mode);
      const bool concerns_caller = above || moves_files || scope.every_owner || reporter_.owns(step) ||
                                   reporter_.may_have_written(step.attributes);
      const bool counts = moves_scope || (step.since <= scope.ticket && concerns_caller);
      return going = !counts || visit(step);
    };
  };
  for (const std::string* const path : {&scope.path, &scope.first_path}) {
    if (scope.is_directory && going) core_.rows.each_step_at(*path, true, filtered(false));
    for (std::string_view at = *path; !at.empty() && going; at = parent_of(at)) {
      core_.rows.each_step_at(at, false, filtered(at != *path));
    }
    if (scope.path == scope.first_path) break;
  }
}

bool Delivery::is_stuck(const Step& step) {
  const Traffic& traffic = core_.traffic;
  if (traffic.refused_since(retry_)) return true;
  const std::optional<Step> blocker = core_.queue.blocker_of(step);
  // A blocked step gets one more try, if it can have one.
  const bool unreachable =
      traffic.peer == PeerState::absent && !traffic.peer_cause.empty() && traffic.peer_as_of_retry >= retry_;
  return blocker && (blocker->refused_at > began_ || traffic.paused || unreachable);
}

Result<bool> Delivery::is_over() {
  if (const std::optional<Step> step = core_.rows.find<Step>(pending_step_); step && !is_stuck(*step))
    return false;
  pending_step_ = 0;
  bool over = true;
  for (Scope& scope : scopes_) {
    follow(scope);
    if (awaits_files(scope)) over = false;
    each_step(scope, [&](const Step& step) {
      if (!is_stuck(step)) pending_step_ = step.id;
      return pending_step_ == 0;
    });
    if (pending_step_ != 0) return false;
    if (hurry_names(scope)) over = false;
  }
  if (over) collect_failures();
  return over;
}

void Delivery::add_failure(const Scope& scope, FileReport file, Id key, int code) {
  if (!failed_.insert(key).second) return;
  if (first_errno_ == 0) first_errno_ = code;
  ++report_.failure_count;
  if (report_.failures.size() >= kMostReported) return;
  if (!reporter_.owns(file.attributes)) {
    file = {.path = scope.path,
            .state = file.state,
            .cause = "a file of another user is not delivered. Ask its owner or an administrator."};
  }
  report_.failures.push_back(std::move(file));
}

void Delivery::collect_failures() {
  report_ = {};
  failed_.clear();
  first_errno_ = 0;
  const auto examine = [&](const Scope& scope, Id node) {
    for (const Name& name : core_.rows.names_of(node)) {
      std::optional<FileReport> file =
          covers(scope, name) ? reporter_.report(name, core_.tree.path_of(name)) : std::nullopt;
      if (file && (file->state == FileState::held || file->state == FileState::lost))
        add_failure(scope, *file, node, EIO);
    }
  };
  for (const Scope& scope : scopes_) {
    if (scope.removed) {
      add_failure(scope,
                  {.path = scope.path,
                   .state = FileState::lost,
                   .attributes = {.uid = reporter_.caller().user.uid},
                   .cause = "it was removed during the wait, so it may not have been delivered."},
                  scope.node, ENOENT);
    } else if (scope.is_directory) {
      core_.rows.each_troubled_node([&](const Node& node) { return examine(scope, node.id), true; });
      for (const auto& [node, file] : core_.open_files) examine(scope, node);
    } else {
      examine(scope, scope.node);
    }
    each_step(scope, [&](const Step& step) {
      Step blocker = core_.queue.blocker_of(step).value_or(step);
      if (!blocker.blocked()) blocker.error = {EIO, core_.traffic.peer_cause};
      add_failure(scope, reporter_.report(step, blocker), step.node != 0 ? step.node : step.id,
                  blocker.error.code);
      return true;
    });
  }
}

void Delivery::collect_open_files() {
  report_.open.clear();
  for (const auto& [node, file] : core_.open_files) {
    if (file->writers == 0 || report_.open.size() >= kMostReported) continue;
    for (const Name& name : core_.rows.names_of(node)) {
      if (std::ranges::none_of(scopes_, [&](const Scope& scope) { return covers(scope, name); })) continue;
      std::optional<FileReport> open = reporter_.report(name, core_.tree.path_of(name));
      if (!open || !reporter_.owns(open->attributes)) continue;
      open->state = FileState::writing;
      report_.open.push_back(std::move(*open));
    }
  }
}

Tally Delivery::remaining() {
  if (scopes_.size() == 1 && scopes_[0].name == 0) return reporter_.undelivered();
  Tally sum;
  for (const Scope& scope : scopes_) {
    each_step(scope, [&](const Step& step) {
      if (step.kind != OperationKind::file) return true;
      const uint64_t size_bytes = core_.rows.get<Version>(step.version).size_bytes;
      const auto out = core_.traffic.out.find(step.id);
      ++sum.files;
      sum.bytes += size_bytes - std::min<uint64_t>(size_bytes, out == core_.traffic.out.end()
                                                                   ? 0
                                                                   : out->second.progress->done_bytes.load());
      return true;
    });
  }
  return sum;
}

Result<WaitReport> Delivery::poll(Duration longest) {
  const Instant deadline = steady_clock().now() + longest;
  std::unique_lock lock(core_.mutex);
  const auto check = [this] { return is_over(); };
  bool over = TRY(core_.transact_locked(check));
  while (!over && core_.progressed.wait_until(lock, deadline) == std::cv_status::no_timeout) {
    over = TRY(core_.transact_locked(check));
  }
  const auto complete = [&] {
    collect_open_files();
    report_.finished = over;
    report_.missing_since_ns = core_.rows.get<Meta>(1).missing_since_ns;
    const Instant now = steady_clock().now();
    if (over) report_.remaining = {};
    if (over || now < next_count_) return;
    report_.remaining = remaining();
    // Counting a large backlog must not take the lock from the work itself.
    next_count_ = now + (steady_clock().now() - now) * 50;
  };
  TRY(core_.transact_locked(complete));
  if (!over) return report_;
  // The round that recorded the last receipts also syncs them and frees their space.
  const uint64_t round = core_.rounds_begun;
  core_.progressed.wait(lock, [&] { return core_.rounds_ended >= round; });
  return report_;
}

Result<> Delivery::first_failure() const {
  return report_.failures.empty() ? Result<>() : fail(first_errno_, "{}", report_.failures[0].cause);
}

}  // namespace penstock::spool
