#include "spool/view/lookups.h"

#include <sys/stat.h>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// In place of a parent, for the root itself.
constexpr Id kAboveRoot = 0;

bool differs_for_kernel(const Attributes& one, const Attributes& other) {
  return std::tie(one.mode, one.uid, one.gid) != std::tie(other.mode, other.uid, other.gid);
}

}  // namespace

Looks& Looks::of(Call& call) {
  if (!call.bookmark.looks) call.bookmark.looks = std::make_shared<Looks>();
  return *call.bookmark.looks;
}

Result<Lookups::Plan> Lookups::plan_for(Transaction& tx, const Call& call, Id parent, std::string_view text) {
  Plan plan;
  if (parent == kAboveRoot) {
    plan.ctime_ns = tx.nodes.get(kRoot).ctime_ns;
    return plan;
  }
  plan.name = tx.names.child(parent, text);
  const auto without_asking = [&](Id node, bool is_certain) REQUIRES(spool_lock) {
    if (node == 0) parts_.creations.note_absent(call, text, is_certain);
    return Plan{.found = Found{.node = node}};
  };
  if (plan.name && !parts_.overlay.is_settled(tx, *plan.name)) return without_asking(plan.name->node, true);
  if (is_reserved_name(text)) return without_asking(0, true);
  if (!plan.name && parts_.creations.guess(call, parent, text)) return without_asking(0, false);

  const Route route = TRY(parts_.overlay.route_to(tx, parent));
  if (!route.leads_anywhere() || route.loses(tx, text)) return without_asking(0, true);
  // What is in a directory of that name may be none of this user's business.
  if (parts_.overlay.is_blind(tx, parent)) return without_asking(0, false);
  plan.must_wait = route.is_moving();
  plan.subject.path = join_path(route.path(), text);
  if (plan.subject.path.size() > kMaxPathBytes) return fail(ENAMETOOLONG, "the path is too long");
  if (!plan.name) return plan;
  const Node node = tx.nodes.get(plan.name->node);
  plan.subject = {std::move(plan.subject.path), plan.name->id, node.receipt, node.attributes};
  if (node.is_directory()) plan.subject.attributes.mtime_ns = 0;
  plan.ctime_ns = node.ctime_ns;
  return plan;
}

/// For a directory that the destination lacks. One of this mount is made again with what is put into it,
/// unless a lookup has shown it to be gone.
Result<> Lookups::check_still_there(Transaction& tx, Id directory) {
  for (; directory != kRoot && directory != 0; directory = parts_.overlay.parent_of(tx, directory)) {
    const std::optional<Name> name = tx.names.oldest_of(directory);
    if (!name || parts_.overlay.is_masked(tx, *name))
      return fail(ESTALE, "its directory is gone from the destination");
  }
  return {};
}

Result<Found> Lookups::conclude(Transaction& tx, const Call& call, Id parent, std::string_view text,
                                const Plan& plan, const Result<Outcome>& answer, bool is_unchanged) {
  if (!answer || answer->kind != Outcome::Kind::done) {
    Found found{.node = parent == kAboveRoot ? kRoot : parts_.overlay.last_known(tx, parent, text),
                .doubt = answer ? answer->error : answer.error()};
    const bool is_own = parent == kAboveRoot || (plan.name && found.node == plan.name->node);
    if (answer && !is_own) return fail(answer->error);
    if (found.node == 0) parts_.creations.note_absent(call, text, false);
    return found;
  }
  Found found;
  if (!answer->findings.sightings.empty()) {
    found.seen = answer->findings.sightings.front();
    found.seen->name = text;
  }
  if (parent == kAboveRoot) {
    if (found.seen && S_ISDIR(found.seen->attributes.mode))
      parts_.overlay.reconcile_root(tx, *found.seen, is_unchanged);
    found.node = kRoot;
  } else if (plan.name && parts_.overlay.reconcile(tx, *plan.name, found.seen, is_unchanged)) {
    found.node = plan.name->node;
    found.has_changed_rights =
        differs_for_kernel(plan.subject.attributes, tx.nodes.get(found.node).attributes);
    if (found.seen && !Overlay::matches(tx, tx.names.get(plan.name->id), *found.seen)) found.seen.reset();
    parts_.foreign.note_absent(parent, text);
  } else if (found.seen) {
    if (const ForeignNode* const before = parts_.foreign.find(parts_.foreign.child(parent, text))) {
      found.has_changed_rights = differs_for_kernel(before->seen.attributes, found.seen->attributes);
      found.has_changed_content = before->seen.fingerprint() != found.seen->fingerprint();
    }
    found.node = parts_.foreign.note(parent, *found.seen);
    parts_.creations.note_shared(parent);
  } else {
    parts_.foreign.note_absent(parent, text);
    if (answer->findings.lacks_directory) TRY(check_still_there(tx, parent));
    parts_.creations.note_absent(call, text, true);
  }
  return found;
}

Result<Found> Lookups::find(Call& call, Id parent, std::string_view text) {
  if (text.size() > kMaxNameBytes) return fail(ENAMETOOLONG, "the name is too long");
  while (true) {
    std::optional<Result<Outcome>> answer;
    if (const std::shared_ptr<Looks>& looks = call.bookmark.looks; looks && looks->inquiry) {
      answer = looks->inquiry->await(call);
      if (must_wait(*answer)) return fail(answer->error());
      looks->inquiry.reset();
      if (!*answer && answer->error().code != EHOSTDOWN) return fail(answer->error());
    }

    std::optional<Found> found;
    Operation look;
    const Result<> planned =
        parts_.waiter.await(call, [&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
          Plan plan = TRY(plan_for(tx, call, parent, text));
          found = plan.found;
          if (found || plan.must_wait) return found.has_value();
          Looks& looks = Looks::of(call);
          if (answer && looks.subject == plan.subject) {
            found = TRY(conclude(tx, call, parent, text, plan, *answer, looks.ctime_ns == plan.ctime_ns));
            return true;
          }
          look = parts_.overlay.operation_for(tx, OperationKind::look, call.user(), parent, true);
          look.path = plan.subject.path;
          looks.subject = std::move(plan.subject);
          looks.ctime_ns = plan.ctime_ns;
          return true;
        });
    if (!planned)
      return planned.error().code == ETIMEDOUT ? fail(EIO, "{}", planned.error().message)
                                               : fail(planned.error());
    if (found) return std::move(*found);
    Looks::of(call).inquiry = parts_.inquiries.post(std::move(look));
  }
}

Result<std::vector<Name>> Lookups::names_to_confirm(Transaction& tx, Id node) {
  constexpr size_t kMostNamesConfirmed = 8;
  if (const ForeignNode* const foreign = parts_.foreign.find(node)) {
    if (!foreign->has_name) return fail(ESTALE, "it is gone from the destination");
    return std::vector{Name{.parent = foreign->parent, .text = foreign->seen.name}};
  }
  const std::optional<Name> first = tx.names.oldest_of(node);
  if (!first || !parts_.overlay.is_settled(tx, *first)) return std::vector<Name>();
  // The kernel does not tell by which of its links it has come.
  return first->is_hard_link && tx.nodes.get(node).links <= kMostNamesConfirmed ? tx.names.of(node)
                                                                                : std::vector{*first};
}

Result<Found> Lookups::confirm(Call& call, Id node) {
  if (node == kRoot) return find(call, kAboveRoot, "");
  const std::vector<Name> names = TRY(parts_.ledger.transact(
      [&](Transaction& tx) REQUIRES(spool_lock) { return names_to_confirm(tx, node); }));
  Found found{.node = node};
  for (const Name& name : names) {
    const bool is_last = &name == &names.back();
    if (!is_last && Looks::of(call).prepared.contains(name.id)) continue;
    found = TRY(find(call, name.parent, name.text));
    if (found.node != node) return fail(ESTALE, "the destination has something else under its name now");
    if (!is_last) Looks::of(call).prepared.insert(name.id);
  }
  if (call.bookmark.looks) call.bookmark.looks->inquiry.reset();
  return found;
}

}  // namespace penstock::spool
