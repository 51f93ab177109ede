// The course of a put: a walk that sends the data, and then waves of what announces it.

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/path.h"
#include "base/patterns.h"
#include "base/result.h"
#include "base/text.h"
#include "library/mounts.h"
#include "library/put_names.h"
#include "library/put_order.h"
#include "library/put_plan.h"
#include "library/put_sources.h"
#include "library/put_stream.h"

namespace penstock::client {
namespace {

class Put {
 public:
  Put(const std::string& socket, const PutOptions& options, Deadline deadline,
      const std::vector<Mount>& mounts, const std::vector<CopyItem>& items)
      : options_(options),
        mounts_(mounts),
        items_(items),
        sources_(options, mounts),
        stream_(socket, options, deadline),
        names_(socket, deadline, mounts, items, stream_) {}

  BatchResult run() {
    if (options_.measure_first) {
      for (const CopyItem& item : items_)
        stream_.expect(sources_.measure({AT_FDCWD, item.source, item.source}));
    }
    for (const CopyItem& item : items_) {
      // The destination itself has nothing of this put beside it, but may have other items inside.
      visit({AT_FDCWD, item.source, item.source}, item.target,
            !item.is_destination && is_marker(mounts_, item.target));
    }
    stream_.finish();
    while (has_time() && !order_.empty()) send_wave(order_.next());
    if (has_time()) names_.complete();
    if (options_.remove_source) names_.remove_link_sources();
    return stream_.result();
  }

 private:
  bool has_time() { return !stream_.result().timed_out; }

  void visit(const Entry& entry, const std::string& target, bool is_marker) {
    if (!has_time()) return;
    if (const Result<> done = put(entry, target, is_marker); !done)
      stream_.report_failure(target, done.error().message);
  }

  Result<> check_type(const Entry& entry, mode_t mode) const {
    if (S_ISREG(mode) || (options_.recursive && (S_ISDIR(mode) || S_ISLNK(mode)))) return {};
    const std::string name = printable(entry.path);
    if (S_ISDIR(mode)) return fail(EISDIR, "cannot put {}: it is a directory. Add -r.", name);
    if (!S_ISLNK(mode)) return fail(EINVAL, "cannot put {}: devices, FIFOs and sockets are not sent", name);
    return fail(ELOOP, "cannot move {}: it is a symbolic link. Name its target, or add -r to move the link.",
                name);
  }

  Result<> put(const Entry& entry, const std::string& target, bool is_marker) {
    const struct stat status = TRY(sources_.examine(entry));
    Source source{.path = entry.path, .target = target, .status = status};
    if (target.size() > kMaxPathBytes)
      return fail(ENAMETOOLONG, "cannot put {}: its new path is too long", printable(entry.path));
    TRY(check_not_withheld(target, mounts_));
    TRY(check_type(entry, source.status.st_mode));
    if (is_marker || S_ISLNK(source.status.st_mode)) return postpone(entry, std::move(source), is_marker);
    return send(entry, std::move(source));
  }

  /// A regular file, or a directory with all in it that need not wait.
  Result<> send(const Entry& entry, Source source) {
    if (S_ISDIR(source.status.st_mode)) {
      TRY(names_.make_directory(source));
      return PutSources::for_each_child(entry, [&](const Entry& child) {
        const std::string target = join_path(source.target, child.name);
        visit(child, target, is_marker(mounts_, target));
        return has_time();
      });
    }
    Fd data = TRY(sources_.open_file(entry));
    if (::fstat(data.get(), &source.status) != 0) return fail_errno("cannot read {}", printable(entry.path));
    stream_.add(std::move(source), std::move(data));
    return {};
  }

  Result<> postpone(const Entry& entry, Source source, bool is_marker) {
    const mode_t mode = source.status.st_mode;
    Postponed postponed{.source = std::move(source)};
    if (S_ISLNK(mode)) {
      postponed.link_text = TRY(PutSources::read_link(entry));
    } else {
      postponed.bookmark = TRY(PutSources::bookmark(entry));
      if (S_ISREG(mode) || options_.measure_first) postponed.size = sources_.measure(entry);
    }
    stream_.postpone(postponed.size);
    order_.add(std::move(postponed), is_marker);
    return {};
  }

  void send_wave(const Wave& wave) {
    for (const Postponed& link : wave.links) resume(link, false);
    if (wave.markers.empty()) return;
    names_.complete_below(wave.directories);
    for (const Postponed& marker : wave.markers) {
      if (has_time()) resume(marker, true);
    }
    stream_.finish();
  }

  void resume(const Postponed& postponed, bool is_marker) {
    stream_.resume(postponed.size);
    const Result<> sent = send_postponed(postponed, is_marker);
    if (sent) return;
    stream_.expect_no_more(postponed.size);
    stream_.report_failure(postponed.source.target, sent.error().message);
  }

  Result<> send_postponed(const Postponed& postponed, bool is_marker) {
    const Source& source = postponed.source;
    const auto withheld = [&](std::string_view relation, const std::string& failed) {
      return fail(ECANCELED,
                  "{} is not sent, because {} {}, which has failed. Cure that, and run the put again.",
                  printable(source.path), relation, printable(failed));
    };
    if (is_marker) {
      const std::optional<std::string> failed = stream_.failed().affecting(parent_of(source.target));
      if (failed) return withheld("it is a marker and would announce", *failed);
    }
    if (!S_ISLNK(source.status.st_mode)) {
      return sources_.return_to(postponed.bookmark, source.path, source.status,
                                [&](const Entry& entry) { return send(entry, source); });
    }
    if (const std::optional<std::string> failed = failure_behind(postponed))
      return withheld("it leads to", *failed);
    return names_.make_link(source, postponed.link_text);
  }

  std::optional<std::string> failure_behind(const Postponed& link) {
    const Route route = order_.route_of(link);
    const FailedTargets& failed = stream_.failed();
    for (const std::string& passed : route.links) {
      if (std::optional<std::string> found = failed.at_or_above(passed)) return found;
    }
    // A link to a directory above the put, such as /, does not stand for what is in it.
    return names_.has_made(route.end) ? failed.affecting(route.end) : failed.at_or_above(route.end);
  }

  const PutOptions& options_;
  const std::vector<Mount>& mounts_;
  const std::vector<CopyItem>& items_;
  const PutSources sources_;
  PutStream stream_;
  PutNames names_;
  PutOrder order_;
};

}  // namespace

BatchResult Client::put(const std::vector<std::string>& sources, const std::string& destination,
                        const PutOptions& options) const {
  const Deadline deadline = deadline_of(options);
  std::vector<std::string> paths = sources;
  paths.push_back(destination);
  Progress progress;
  const std::optional<std::vector<Mount>> mounts =
      await_mounts(socket_, paths, OnStall::fail, deadline, progress, options.on_progress);
  if (!mounts) return {.timed_out = true, .progress = std::move(progress)};
  const std::vector<CopyItem> items = or_throw(plan_put(sources, destination, options.parents, *mounts));
  return Put(socket_, options, deadline, *mounts, items).run();
}

}  // namespace penstock::client
