#include "waits.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/clock.h"
#include "base/path.h"
#include "support/expect.h"

namespace penstock::simulation {

void Waits::begin(const std::string& scope) {
  Running running{.number = ++count_, .scope = scope, .revision = model_.revision()};
  story_.note("wait {} begins: /{}", running.number, scope);
  for (const auto& [path, entry] : model_.entries()) {
    const Object& object = *entry.object;
    if (!is_within(path, scope) || object.type != S_IFREG || object.is_being_put) continue;
    if (!object.versions.empty()) running.closed.emplace_back(&object, object.versions.size() - 1);
  }
  running.wait = testing::must(mount_.admin().wait(Mount::caller(), {scope}));
  running_.push_back(std::move(running));
}

void Waits::poll() {
  running_.remove_if([this](Running& running) { return has_ended(running); });
}

bool Waits::has_ended(Running& running) {
  const spool::WaitReport report = testing::must(running.wait->poll(Duration(0)));
  if (!report.finished) return false;
  if (report.missing_since_ns != 0) violation("a wait reports a loss in the ledger, and there was none");
  if (report.failure_count > 0) {
    const spool::FileReport& first = report.failures.at(0);
    story_.note("wait {} fails: {}", running.number, first.path);
    story_.meet("a wait fails");
    last_failure_ = fmt::format("{}: {}", first.path, first.cause);
    return true;
  }
  story_.note("wait {} succeeds", running.number);
  story_.meet(running.scope.empty() ? "a wait succeeds" : "a wait for a path succeeds");
  last_failure_.clear();
  check_unchanged_paths(running);
  check_closed_files(running);
  return true;
}

/// What has not been touched since the wait began is at the destination exactly, or is gone from there.
void Waits::check_unchanged_paths(const Running& running) const {
  const std::string why = fmt::format("wait {} has succeeded", running.number);
  const auto check = [&](const std::string& path) {
    if (!is_within(path, running.scope) || !model_.is_unchanged(path, running.revision)) return;
    const Object* const object = model_.find(path);
    if (object != nullptr && object->is_in_doubt && !object->is_open)
      violation("{}, but {} is held", why, path);
    if (object == nullptr || object->is_whole()) destination_.expect_as_in_model(path, why);
  };
  for (const auto& [path, entry] : model_.entries()) check(path);
  for (const auto& [path, shown] : destination_.shown()) check(path);
}

/// Whatever has happened to a file since, the version that was closed before the wait has arrived, or a
/// later.
void Waits::check_closed_files(const Running& running) const {
  // `: > f; echo x > f`: an empty version that has not left yet gives way to the draft.
  const auto is_enough = [this](const Object::Version& version) {
    return version.is_empty || destination_.has_ever_shown(version.digest);
  };
  for (const auto& [file, version] : running.closed) {
    const std::optional<std::string> path = model_.path_of(*file);
    if (!path || std::ranges::any_of(std::span(file->versions).subspan(version), is_enough)) continue;
    violation("wait {} has succeeded, but the file that is now {} was closed before it and has not arrived",
              running.number, *path);
  }
}

}  // namespace penstock::simulation
