#include "spool/admin/survey.h"

#include <algorithm>
#include <utility>

#include "spool/queue/planner.h"

namespace penstock::spool {
namespace {

constexpr size_t kSurveyPage = 128;
/// What a path that is given to `wait` adds to a slice. Each slice follows them all, so it must also get
/// through them.
constexpr size_t kRowsPerScope = 16;

}  // namespace

Survey::Survey(Transaction& tx, const Parts& parts, const Rights& rights, Scopes scopes,
               const DiscardLog* discards)
    : parts_(parts),
      rights_(rights),
      scopes_(std::move(scopes)),
      discards_(discards),
      created_(tx.next_id()),
      latecomers_(parts.open_files, parts.hold_ups),
      start_{tx.next_id(), parts.sender.ask_to_retry()},
      ticket_(start_.id) {
  start_pass();
}

void Survey::renew(Transaction& tx) {
  follow_scopes(tx);
  for (Scope& scope : scopes_) scope.renew(tx);
  start_ = {tx.next_id(), parts_.sender.ask_to_retry()};
  ticket_ = start_.id;
  ++revision_;
  obstacle_ = {};
  start_pass();
}

void Survey::add_latecomers(Transaction& tx, Unclosed unclosed) {
  unclosed_ = unclosed;
  latecomers_.add_open_files(tx, scopes_);
}

void Survey::start_pass() {
  pass_.emplace(Pass());
  failures_.emplace(parts_.reporter, rights_);
}

void Survey::follow_scopes(Transaction& tx) {
  for (Scope& scope : scopes_) {
    if (!scope.follow(tx)) continue;
    pass_->is_conclusive = false;
    ticket_ = std::max(ticket_, scope.ticket());
    ++revision_;
  }
}

bool Survey::has_directory() const { return std::ranges::any_of(scopes_, &Scope::is_directory); }

bool Survey::hurry(Transaction& tx) {
  for (rows_read_ = 0; rows_read_ < Ledger::kRowsPerSlice;) {
    if (pass_->phase == Phase::named_files) hurry_named_files(tx);
    if (pass_->phase == Phase::names) {
      hurry_names(tx);
    } else if (pass_->phase == Phase::steps && tx.steps.next_due() != 0) {
      for (const Step& step : next_steps(tx)) {
        if (!step.is_blocked()) Queue::hasten(tx, step.id);
        // A refusal since the wait began has used up its further try.
        const std::optional<Step> blocker = blockers_.of(tx, step);
        if (blocker && blocker->refused_at < start_.id) Queue::hasten(tx, blocker->id);
      }
    } else {
      start_pass();
      return false;
    }
  }
  return true;
}

Survey::State Survey::advance(Transaction& tx) {
  obstacle_may_have_moved_ = false;
  sender_revision_ = parts_.sender.revision();
  if (obstacle_stands(tx)) return State::waiting;
  obstacle_ = {};
  follow_scopes(tx);
  for (rows_read_ = 0; rows_read_ < Ledger::kRowsPerSlice + kRowsPerScope * scopes_.size();) {
    if (const State state = take_page(tx); state != State::more) return state;
  }
  return State::more;
}

bool Survey::obstacle_stands(Transaction& tx) {
  if (const std::optional<Name> name = tx.names.find(obstacle_.name))
    return name->state.will_bring(ticket_) && !name->state.is_settling();
  const std::optional<Step> step = tx.steps.find(obstacle_.step);
  return step && !parts_.hold_ups.of(tx, blockers_, *step, start_);
}

Survey::State Survey::stop_at(Obstacle obstacle) {
  obstacle_ = obstacle;
  pass_->is_conclusive = false;
  return State::waiting;
}

void Survey::note(const Changes& changes) {
  for (const Relocation& relocation : changes.relocations) {
    for (size_t index = 0, count = scopes_.size(); index < count; ++index) {
      const std::optional<Scope> escaped = scopes_[index].note(relocation);
      if (!escaped || std::ranges::count(scopes_, escaped->name(), &Scope::name) > 0) continue;
      scopes_.push_back(*escaped);
      ++revision_;
      start_pass();
    }
  }
  for (const NameChange& change : changes.names) {
    if (change.state.will_bring(ticket_)) pass_->is_conclusive = false;
    obstacle_may_have_moved_ |= change.name == obstacle_.name;
  }
  for (const auto& [before, after] : changes.steps) {
    if (after && (!before || before->path != after->path || before->kind != after->kind ||
                  before->change_id != after->change_id)) {
      const auto awaits = [&step = *after](const Scope& scope) { return scope.awaits(step); };
      if (after->change_id <= ticket_ || (!after->source.empty() && std::ranges::any_of(scopes_, awaits)))
        pass_->is_conclusive = false;
    }
    if (!before ||
        (after && after->refused_at == before->refused_at && after->waits_for == before->waits_for))
      continue;
    blockers_ = {};
    obstacle_may_have_moved_ |=
        after ? after->is_blocked() || after->waits_for != 0 : before->id == obstacle_.step;
  }
}

bool Survey::is_worth_advancing(bool has_round_ended) const {
  if (obstacle_.name != 0 || obstacle_.step != 0)
    return obstacle_may_have_moved_ || parts_.sender.revision() != sender_revision_;
  return has_round_ended ||
         (obstacle_.unsealed_file != 0 && !parts_.open_files.is_unsealed(obstacle_.unsealed_file));
}

Survey::State Survey::take_page(Transaction& tx) {
  switch (pass_->phase) {
    case Phase::named_files:
      hurry_named_files(tx);
      break;
    case Phase::names:
      hurry_names(tx);
      if (pass_->phase != Phase::names && pass_->hurried_name != 0)
        return stop_at({.name = pass_->hurried_name});
      break;
    case Phase::steps:
      return examine_steps(tx);
    case Phase::held_files:
      examine_nodes(tx, FileState::held, Phase::lost_files);
      break;
    case Phase::lost_files:
      examine_nodes(tx, FileState::lost, Phase::open_files);
      break;
    case Phase::open_files:
      return conclude(tx);
  }
  return State::more;
}

void Survey::hurry_named_files(Transaction& tx) {
  for (const Scope& scope : scopes_) {
    if (scope.is_directory()) continue;
    // The attributes of a file with several names travel by any of them.
    for (const Name& name : tx.names.of(scope.node())) {
      if (!name.state.will_bring(scope.ticket())) continue;
      Planner::hurry(tx, name);
      pass_->hurried_name = name.id;
    }
  }
  pass_->phase = Phase::names;
}

void Survey::hurry_names(Transaction& tx) {
  const std::vector<Name> page =
      has_directory() ? tx.names.bringing(ticket_, pass_->last_name, kSurveyPage) : std::vector<Name>();
  rows_read_ += page.size() + 1;
  if (page.empty()) pass_->phase = Phase::steps;
  for (const Name& name : page) {
    pass_->last_name = name;
    const auto awaits = [&](const Scope& scope) {
      return name.state.will_bring(scope.ticket()) && scope.contains(tx, name);
    };
    if (std::ranges::none_of(scopes_, awaits)) continue;
    Planner::hurry(tx, name);
    pass_->hurried_name = name.id;
  }
}

/// Those that swept_scope() awaits. The last scope goes first, since its files were probably written last.
std::vector<Step> Survey::next_steps(Transaction& tx) {
  if (pass_->sweep && pass_->sweep->has_ended()) {
    pass_->sweep.reset();
    ++pass_->scopes_swept;
  }
  if (pass_->scopes_swept == scopes_.size()) {
    pass_->phase = Phase::held_files;
    return {};
  }
  if (!pass_->sweep) pass_->sweep.emplace(swept_scope());
  std::vector<Step> page = pass_->sweep->next_page(tx);
  rows_read_ += page.size() + 1;
  std::erase_if(page, [&](const Step& step) { return !swept_scope().awaits(step); });
  return page;
}

Survey::State Survey::examine_steps(Transaction& tx) {
  for (const Step& step : next_steps(tx)) {
    const std::optional<HoldUp> hold_up = parts_.hold_ups.of(tx, blockers_, step, start_);
    if (!hold_up) {
      pass_->sweep->rewind_to(step);
      return stop_at({.step = step.id});
    }
    if (pass_->is_conclusive) failures_->add_step(tx, swept_scope(), step, *hold_up);
  }
  return State::more;
}

void Survey::examine_nodes(Transaction& tx, FileState state, Phase next) {
  const std::vector<Node> page = pass_->is_conclusive && has_directory()
                                     ? tx.nodes.in_state(state, pass_->last_node, kSurveyPage)
                                     : std::vector<Node>();
  rows_read_ += 2 * page.size() + 1;
  pass_->last_node = page.empty() ? 0 : page.back().id;
  if (page.empty()) pass_->phase = next;
  for (const Node& node : page) {
    for (const Name& name : tx.names.of(node.id)) {
      if (const Scope* const scope = scope_containing(tx, scopes_, name))
        failures_->add_if_held_or_lost(tx, *scope, name);
    }
  }
}

Survey::State Survey::conclude(Transaction& tx) {
  Id awaited = latecomers_.awaited_file(tx, start_, unclosed_);
  for (const Scope& scope : scopes_) {
    if (awaited == 0) awaited = scope.awaited_file(tx);
  }
  if (awaited != 0) return stop_at({.unsealed_file = parts_.open_files.is_unsealed(awaited) ? awaited : 0});
  if (parts_.kept_files.is_releasing(tx)) return stop_at({});
  if (!pass_->is_conclusive) {
    start_pass();
    return State::more;
  }
  add_last_failures(tx);
  // Whoever asks again gets a new answer.
  pass_->is_conclusive = false;
  return State::over;
}

void Survey::add_last_failures(Transaction& tx) {
  for (const auto& [node, latecomer] : latecomers_.all()) {
    const std::vector<Name> names = tx.names.of(node);
    for (const Name& name : names) failures_->add_if_held_or_lost(tx, *latecomer.scope, name);
    for (const Step& step : names.empty() ? std::vector<Step>() : tx.steps.changes_of(node)) {
      if (step.change_id > latecomer.ticket) continue;
      if (const auto hold_up = parts_.hold_ups.of(tx, blockers_, step, start_))
        failures_->add_step(tx, *latecomer.scope, step, *hold_up);
    }
  }
  // A file that is being written again may hide a loss, or a close that was not recorded.
  for (const auto& [node, file] : parts_.open_files.all()) {
    for (const Name& name : has_directory() ? tx.names.of(node) : std::vector<Name>()) {
      if (const Scope* const scope = scope_containing(tx, scopes_, name))
        failures_->add_if_held_or_lost(tx, *scope, name);
    }
  }
  for (const Scope& scope : scopes_) {
    if (scope.is_removed()) {
      if (scope.was_named()) failures_->add_removed(scope);
    } else if (const std::optional<Name> name = tx.names.find(scope.name()); name && !scope.is_directory()) {
      if (scope.contains(tx, *name)) failures_->add_if_held_or_lost(tx, scope, *name);
    }
    if (discards_ != nullptr) failures_->add_discards(scope, *discards_, created_);
  }
}

}  // namespace penstock::spool
