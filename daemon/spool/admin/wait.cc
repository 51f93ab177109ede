#include "spool/admin/wait.h"

#include <algorithm>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// A poll may overstay by this much for the last sync, so that `wait --timeout 0` can succeed.
constexpr Duration kRoundGrace = std::chrono::seconds(2);

bool is_due_by(const Name& name, Id ticket) {
  return name.due != kNotDue && name.due != kWithheld && name.since <= ticket;
}

}  // namespace

Delivery::Delivery(Core& core, const Caller& caller) : core_(core), reporter_(core, caller) {}

Result<std::unique_ptr<Delivery>> Delivery::of_paths(Core& core, const Caller& caller,
                                                     const std::vector<std::string>& paths,
                                                     const DiscardLog& withdrawals) {
  std::unique_ptr<Delivery> delivery(new Delivery(core, caller));
  delivery->withdrawals_ = &withdrawals;
  TRY(core.transact([&]() -> Result<> {
    delivery->scopes_.clear();
    for (const std::string& path : paths.empty() ? std::vector<std::string>{""} : paths) {
      delivery->add_scope(TRY(delivery->reporter_.resolve(path, true)), path, true);
    }
    delivery->note_latecomers();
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

void Delivery::renew(OpenFiles open_files) {
  open_files_ = open_files;
  for (Scope& scope : scopes_) {
    follow(scope);
    scope.ticket = core_.ledger->next_id();
  }
  note_latecomers();
  begin();
}

std::vector<NameSnapshot::Top> Delivery::tops() {
  std::vector<NameSnapshot::Top> all;
  for (Scope& scope : scopes_) {
    follow(scope);
    if (!scope.removed) all.push_back({{.id = scope.name, .node = scope.node}, scope.every_owner});
  }
  return all;
}

std::string Delivery::scope_of(std::string_view path) const {
  const auto found =
      std::ranges::find_if(scopes_, [&](const Scope& scope) { return is_within(path, scope.path); });
  return found == scopes_.end() ? scopes_.front().path : found->path;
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

void Delivery::note_latecomers() {
  for (const auto& [id, file] : core_.open_files) {
    if (file->writers == 0) continue;
    for (const Name& name : core_.rows.names_of(id)) {
      const auto scope = std::ranges::find_if(scopes_, [&](const Scope& one) { return covers(one, name); });
      if (scope == scopes_.end()) continue;
      const auto node = core_.rows.get<Node>(id);
      latecomers_.try_emplace(
          id, Latecomer{static_cast<size_t>(scope - scopes_.begin()), node.sealed, node.receipt});
    }
  }
}

// With other work queued, `exec 3>d/f; echo new >&3; sleep .3 & exec 3>&-; penstock wait d` sees `f` open at
// its beginning and closed at its end. So it must await `f`, or it would neither deliver nor name it.
bool Delivery::awaits_latecomer(Id node_id, Latecomer& latecomer) {
  const std::optional<Node> node = core_.rows.find<Node>(node_id);
  if (!node || node->links == 0) return false;
  const OpenFile* const file = core_.find_open(node_id);
  // A version that gives way to the next before it has arrived passes the wait on. One that arrives ends it.
  const bool has_news =
      node->sealed != latecomer.sealed && (latecomer.ticket == 0 || node->receipt == latecomer.receipt);
  const bool is_owed = latecomer.ticket == 0 || node->sealed == 0;
  if (!has_news && is_owed && file != nullptr) {
    if (file->closing_since != 0) return true;
    if (file->writers > 0) return open_files_ == OpenFiles::await;
  }
  if (has_news || latecomer.ticket == 0)
    latecomer = {latecomer.scope, node->sealed, node->receipt, core_.ledger->next_id()};

  bool awaits = false;
  for (const Name& name : core_.rows.names_of(node_id)) {
    if (!is_due_by(name, latecomer.ticket)) continue;
    hurry(name);
    awaits = true;
  }
  for (const Step& step : core_.planner.changes_of(node_id)) {
    if (step.since > latecomer.ticket || is_stuck(step)) continue;
    // A refusal from before the wait gets one more try, as in begin().
    if (const std::optional<Step> blocker = core_.queue.blocker_of(step);
        blocker && blocker->due != kNotDue) {
      core_.queue.hasten(*blocker);
      core_.alarm.ring_within({});
    }
    awaits = true;
  }
  return awaits;
}

void Delivery::hurry(const Name& name) {
  if (name.due <= kUrgentDirectory) return;
  core_.rows.set_due(name, core_.rows.get<Node>(name.node).is_directory() ? kUrgentDirectory : kUrgent);
  core_.alarm.ring_within({});
}

bool Delivery::hurry_names(const Scope& scope) {
  std::vector<Name> waiting;
  const auto consider = [&](const Name& name) {
    if (is_due_by(name, scope.ticket) && covers(scope, name)) waiting.push_back(name);
    return true;
  };
  if (scope.is_directory) {
    core_.rows.each_due_name(kNotDue, kWithheld - 1, consider);
  } else {
    // The attributes of a file with several names travel by any of them.
    for (const Name& name : core_.rows.names_of(scope.node)) {
      if (is_due_by(name, scope.ticket)) waiting.push_back(name);
    }
  }
  for (const Name& name : waiting) hurry(name);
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
  const InFlight& traffic = core_.traffic;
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
  for (auto& [node, latecomer] : latecomers_) {
    if (awaits_latecomer(node, latecomer)) over = false;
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
      std::optional<FileReport> file = latecomers_.contains(node) || covers(scope, name)
                                           ? reporter_.report(name, core_.tree.path_of(name))
                                           : std::nullopt;
      if (file && (file->state == FileState::held || file->state == FileState::lost))
        add_failure(scope, *file, node, EIO);
    }
  };
  const auto add_stuck = [&](const Scope& scope, const Step& step) {
    Step blocker = core_.queue.blocker_of(step).value_or(step);
    if (!blocker.blocked()) blocker.error = {EIO, core_.traffic.peer_cause};
    add_failure(scope, reporter_.report(step, blocker), step.node != 0 ? step.node : step.id,
                blocker.error.code);
    return true;
  };
  for (const auto& [node, latecomer] : latecomers_) {
    examine(scopes_[latecomer.scope], node);
    if (core_.rows.names_of(node).empty()) continue;
    for (const Step& step : core_.planner.changes_of(node)) {
      if (step.since <= latecomer.ticket) add_stuck(scopes_[latecomer.scope], step);
    }
  }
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
    each_step(scope, [&](const Step& step) { return add_stuck(scope, step); });
  }
  if (withdrawals_ != nullptr) collect_discards();
}

void Delivery::collect_discards() {
  const auto add = [&](const Scope& scope, std::string path, const Attributes& attributes, Id key,
                       std::string cause) {
    add_failure(scope,
                {.path = std::move(path),
                 .state = FileState::lost,
                 .attributes = attributes,
                 .cause = std::move(cause)},
                key, EIO);
  };
  for (const Scope& scope : scopes_) {
    if (withdrawals_->complete_after > created_) {
      add(scope, scope.path, {.uid = reporter_.caller().user.uid}, created_,
          "so many files were discarded during the wait that some may have been here. Run it again.");
    }
    for (const auto& [at, path, attributes] : withdrawals_->discards) {
      if (at < created_ || scope.removed) continue;
      const bool inside = is_within(path, scope.path) || is_within(path, scope.first_path);
      if (inside ? scope.every_owner || reporter_.may_have_written(attributes) : is_within(scope.path, path))
        add(scope, path, attributes, at, "it was discarded during the wait, so it has not been delivered.");
    }
  }
}

void Delivery::collect_open_files(size_t most) {
  report_.open.clear();
  report_.awaited_path.reset();
  std::set<const Scope*> with_foreign_files;
  for (const auto& [node, file] : core_.open_files) {
    if (file->writers == 0 || report_.open.size() >= most) continue;
    const auto late = latecomers_.find(node);
    for (const Name& name : core_.rows.names_of(node)) {
      const auto scope =
          late != latecomers_.end()
              ? scopes_.begin() + static_cast<ptrdiff_t>(late->second.scope)
              : std::ranges::find_if(scopes_, [&](const Scope& one) { return covers(one, name); });
      std::optional<FileReport> open =
          scope == scopes_.end() ? std::nullopt : reporter_.report(name, core_.tree.path_of(name));
      if (!open) continue;
      const bool is_foreign = !reporter_.owns(open->attributes);
      if (is_foreign)
        open = {.path = scope->path, .cause = "a file of another user is still open for writing"};
      if (open_files_ == OpenFiles::await && late != latecomers_.end() && late->second.ticket == 0)
        report_.awaited_path = open->path;
      open->state = FileState::writing;
      if (!is_foreign || with_foreign_files.insert(&*scope).second) report_.open.push_back(std::move(*open));
    }
  }
}

FileCount Delivery::remaining() {
  if (scopes_.size() == 1 && scopes_[0].name == 0) return reporter_.undelivered();
  FileCount sum;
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
  const Instant deadline = steady_time() + longest;
  std::unique_lock lock(core_.mutex);
  const auto check = [this] { return is_over(); };
  bool over = TRY(core_.transact_locked(check));
  while (!over && core_.progressed.wait_until(lock, deadline) == std::cv_status::no_timeout) {
    over = TRY(core_.transact_locked(check));
  }
  const auto complete = [&] {
    collect_open_files(over ? SIZE_MAX : kMostReported);
    report_.missing_since_ns = core_.rows.get<Meta>(1).missing_since_ns;
    const Instant now = steady_time();
    if (over) report_.remaining = {};
    if (over || now < next_count_) return;
    report_.remaining = remaining();
    // Counting a large backlog must not take the lock from the work itself.
    next_count_ = now + (steady_time() - now) * 50;
  };
  TRY(core_.transact_locked(complete));
  report_.finished = over && TRY(await_round(lock, std::max(deadline, steady_time() + kRoundGrace)));
  return report_;
}

// The round that recorded the last receipts also syncs them and frees their space.
Result<bool> Delivery::await_round(std::unique_lock<std::mutex>& lock, Instant deadline) {
  const uint64_t round = core_.rounds_begun;
  while (core_.rounds_ended < round) {
    if (steady_time() >= deadline) return false;
    core_.progressed.wait_until(lock, deadline);
  }
  if (core_.ledger->problem().empty()) return true;
  // A round that fails ends too.
  lock.unlock();
  TRY(core_.ledger->sync());
  return true;
}

Result<> Delivery::first_failure() const {
  return report_.failures.empty() ? Result<>() : fail(first_errno_, "{}", report_.failures[0].cause);
}

}  // namespace penstock::spool
