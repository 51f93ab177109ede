#include "spool/dispatch/outcomes.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/text.h"
#include "spool/dispatch/fences.h"
#include "spool/names/hidden_names.h"
#include "spool/queue/queue.h"
#include "spool/queue/residue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

void record_receipt(Transaction& tx, const Step& upload, const Sums& sums) {
  Versions::record_receipt(tx, upload.version);
  Versions::add_sums(tx, upload.version, sums);
  if (std::optional<Node> node = tx.nodes.find(upload.node)) {
    node->receipt = upload.version;
    Tree::save(tx, *node);
  }
}

/// `mkdir -p project` while the peer is down makes nobody the owner of a directory that was there already.
void end_blindness(Transaction& tx, const Step& step, const Outcome& outcome) {
  const std::optional<Name> name =
      step.first && step.kind != OperationKind::file ? tx.names.find(step.name) : std::nullopt;
  if (!name || name->standing != Standing::blind) return;
  Tree::set_standing(tx, name->id, Standing::usual);
  Node node = tx.nodes.get(name->node);
  node.is_foreign |= outcome.was_there;
  Tree::save(tx, node);
}

/// `exec 3< f; rm f` while the export is missing: the removal must not get ahead once it is back. But where
/// the file can never be kept, or only the removal would make room, the reader loses it.
bool must_keep_trying(Transaction& tx, const Step& step, const Outcome& outcome) {
  constexpr std::array kLasting = {EXDEV, EPERM, EACCES, EMLINK, EOPNOTSUPP, ENOSPC, EDQUOT};
  return step.kind == OperationKind::keep && outcome.kind == Outcome::Kind::refused &&
         tx.nodes.has(step.node) && std::ranges::count(kLasting, outcome.error.code) == 0;
}

}  // namespace

void Outcomes::record_silence(Transaction& tx, const Step& step) {
  Fences::record_attempt(tx, step);
  note_unconfirmed(tx, step);
}

void Outcomes::apply(Transaction& tx, Id step_id, const Outcome& outcome) {
  using Kind = Outcome::Kind;
  const Step step = tx.steps.get(step_id);
  if (outcome.kind == Kind::interrupted) record_silence(tx, step);
  if (outcome.maybe_done) note_unconfirmed(tx, step);
  if (outcome.kind == Kind::done) note_confirmed(tx, step, sender_.report().peer.allow_delete);

  const bool is_stopped = in_flight_.is_cancelled(step.id);
  const bool cancelled = is_stopped && (step.has_caller || step.fate != Fate::wanted);
  if (outcome.kind == Kind::interrupted && !cancelled) {
    Queue::take_back_unanswered(tx, step);
    // `penstock publish` on its directory has stopped it, so that it follows under the new name.
    if (is_stopped && Withdrawal::can_restart(tx, step)) withdrawal_.undo(tx, tx.steps.get(step.id));
  } else if (outcome.kind == Kind::postponed && !cancelled) {
    Queue::postpone(tx, step);
    tx.after_commit([this, step_id, uid = step.user.uid, cause = outcome.error.message]()
                        REQUIRES(spool_lock) { in_flight_.note_postponed(step_id, uid, cause); });
  } else if (step.has_caller && !must_keep_trying(tx, step, outcome)) {
    calls_.end(tx, step, outcome);
  } else if (outcome.kind == Kind::done) {
    Queue::erase(tx, step.id);
    if (step.kind == OperationKind::file) record_receipt(tx, step, outcome.sums);
    end_blindness(tx, step, outcome);
    if (step.fate != Fate::wanted) tx.cancellations.drop_for(step.id);
  } else if (step.fate != Fate::wanted) {
    Withdrawal::give_up(tx, step);
    if (step.fate == Fate::finishing) removed_.give_up_finishing(tx, step.user.uid);
  } else if (outcome.kind == Kind::damaged && step.kind == OperationKind::file) {
    Queue::set_in_flight(tx, step, false);
    disposal_.declare_lost(tx, step.version, outcome.error);
  } else {
    refuse(tx, step, outcome);
  }
  tx.after_commit([this, step_id, has_left = !tx.steps.has(step_id)]()
                      REQUIRES(spool_lock) { in_flight_.remove(step_id, has_left); });
}

void Outcomes::refuse(Transaction& tx, Step step, const Outcome& outcome) {
  step.maybe_done |= outcome.maybe_done;
  if (outcome.error.message != step.error.message)
    log::warning("{} is blocked: {}", printable(shown_path(tx, step.path)), outcome.error.message);
  Queue::block(tx, step, outcome.error);
  if (was_renamed_since(tx, step)) withdrawal_.start_over(tx, step.node);
}

/// Whether the name that a refused step was to create has been renamed since, so that the refusal is moot.
bool Outcomes::was_renamed_since(Transaction& tx, const Step& step) {
  if (!step.first || step.kind == OperationKind::directory || step.kind == OperationKind::link) return false;
  if (const std::optional<Step> upload = tx.steps.last_upload_of(step.node); upload && upload->has_caller)
    return false;
  if (const std::optional<Name> name = tx.names.find(step.name)) return tree_.path_of(tx, *name) != step.path;
  return !tx.nodes.has(step.node) && tx.steps.latest_of(step.node, kLastId) != step.id;
}

}  // namespace penstock::spool
