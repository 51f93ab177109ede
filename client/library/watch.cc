// `put --watch`: a scan, a put of what it has found finished, and a pause that inotify may cut short.

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <thread>

#include "base/path.h"
#include "base/text.h"
#include "library/put.h"
#include "library/put_plan.h"
#include "library/watch_names.h"
#include "library/watched_tree.h"

namespace penstock::client {
namespace {

/// Events may be lost, and a file server has none for what other nodes do.
constexpr Duration kLongestBetweenScans = std::chrono::seconds(5);
constexpr Duration kShortestBetweenScans = std::chrono::milliseconds(100);
/// A pause is at least so many times as long as the scan before it.
constexpr int kPausesPerScan = 4;
constexpr Duration kReconnectPause = std::chrono::seconds(1);
/// A trouble that lasts is told again after this long.
constexpr Duration kReminder = std::chrono::hours(1);

class DirectoryWatch {
 public:
  DirectoryWatch(const std::string& socket, const std::string& source, const std::string& destination,
                 const WatchOptions& options)
      : socket_(socket), source_(source), destination_(destination), options_(options) {
    scan_options_.recursive = true;
    scan_options_.parents = true;
  }

  PutResult run() {
    bool has_final_scan = false;
    bool has_begun = false;
    do {
      try {
        const std::optional<Gateway> gateway =
            open_for_put(socket_, {source_}, destination_, options_, deadline_, totals_, true);
        if (!gateway) return totals_;
        const CopyItem root = or_throw(plan(*gateway));
        has_begun = true;
        while (has_time()) go_round(*gateway, root);
        tree_.scan(PutWalk(scan_options_, gateway->mounts, nullptr), root);
        has_final_scan = true;
      } catch (const Unreachable& error) {
        if (!has_begun) throw;
        warn(source_, fmt::format("the watch waits for its daemon: {}", error.what()));
        pause(protocol::after(kReconnectPause), protocol::after(kReconnectPause));
      }
    } while (has_time());
    totals_.progress = tree_.backlog();
    totals_.timed_out = !has_final_scan || totals_.progress.remaining_files > 0;
    totals_.failure_count = tree_.failure_count();
    return totals_;
  }

 private:
  bool has_time() const { return !protocol::has_passed(deadline_); }

  /// As rsync would name it, since what cp does with a new destination would differ after a restart.
  Result<CopyItem> plan(const Gateway& gateway) const {
    const std::string place = TRY(place_of(gateway, destination_));
    const CopyItem named = TRY(plan_copy({source_}, true, {destination_, place, true})).items.front();
    CopyItem root = TRY(plan_selective_put(gateway, source_, named.target, scan_options_));
    root.in_transfer = named.in_transfer;
    return root;
  }

  void go_round(const Gateway& gateway, const CopyItem& root) {
    const Instant began = steady_time();
    tree_.scan(PutWalk(scan_options_, gateway.mounts, nullptr), root);

    const std::vector<Watched*> finished = tree_.take_finished();
    const Instant earliest =
        protocol::after(std::max(kShortestBetweenScans, kPausesPerScan * (steady_time() - began)));
    if (!finished.empty()) send(gateway, root, finished);
    pause(earliest,
          std::min(tree_.next_due().value_or(Instant::max()), protocol::after(kLongestBetweenScans)));
  }

  void send(const Gateway& gateway, const CopyItem& root, const std::vector<Watched*>& files) {
    std::optional<std::vector<PartName>> names =
        options_.remove_source ? choose_part_names(gateway, files) : own_names(files);
    if (!names) return;
    std::set<std::string> delivered;
    const FullPutOptions options = options_for_round(delivered);
    PutTally tally(options);
    Selection selection;
    std::vector<std::string> targets;
    targets.reserve(files.size());
    for (size_t index = 0; index < files.size(); ++index)
      targets.push_back(select(*files[index], (*names)[index], root, selection, tally));

    run_put(gateway, options, {root}, &selection, tally);
    totals_.files += tally.result.files;
    totals_.bytes += tally.result.bytes;
    totals_.skipped_files += tally.result.skipped_files;
    for (size_t index = 0; index < files.size(); ++index) {
      const bool is_delivered = delivered.contains(targets[index]);
      if (is_delivered || !tally.result.timed_out)
        conclude(*files[index], (*names)[index], targets[index], is_delivered, tally);
    }
  }

  static std::vector<PartName> own_names(const std::vector<Watched*>& files) {
    std::vector<PartName> names;
    names.reserve(files.size());
    for (const Watched* const file : files) names.push_back({std::string(name_of(file->source.target))});
    return names;
  }

  FullPutOptions options_for_round(std::set<std::string>& delivered) {
    FullPutOptions options;
    options.remove_source = options_.remove_source;
    options.update = true;
    options.on_progress = options_.on_progress;
    options.on_receipt = [this, &delivered](const Receipt& receipt) {
      delivered.insert(receipt.path);
      tell_receipt(options_, options_, receipt);
    };
    options.on_path_failure = [this](const std::string& path, const std::string& message) {
      complain(path, message);
    };
    return options;
  }

  /// Returns its target.
  std::string select(Watched& file, const PartName& chosen, const CopyItem& root, Selection& selection,
                     PutTally& tally) {
    const Source& source = file.source;
    // If the round ends in an exception, the file may be gone, and its inode another's.
    const bool is_own_name = std::exchange(file.sent_as, std::nullopt).has_value();
    // It may be this very file, from a watch that was killed.
    if (chosen.is_changing) {
      warn(source.path, fmt::format("{} waits for an undelivered change of its name in the mount",
                                    printable(source.path)));
      tally.failed.add(source.target);
      return source.target;
    }
    if (chosen.name.empty()) {
      tally.report_failure(
          source,
          fmt::format(
              "{} is not sent, because the receiver cannot examine its name. Check the directory there.",
              printable(source.path)));
      return source.target;
    }
    std::string target = join_path(parent_of(source.target), chosen.name);
    if (chosen.part > 1)
      warn(source.path, fmt::format("{} goes as {}, since the destination has an earlier file of its name",
                                    printable(source.path), printable(chosen.name)));
    if (chosen.replaces_link)
      warn(source.path, fmt::format("the symbolic link {} replaces an earlier one", printable(source.path)));
    Selection& selected = selection.at(std::string_view(source.target).substr(root.target.size()));
    if (source.target != root.target)
      selected.finished = {source.status, chosen.name, options_.remove_source && !is_own_name,
                           file.was_changed};
    return target;
  }

  void conclude(Watched& file, const PartName& chosen, const std::string& target, bool is_delivered,
                const PutTally& tally) {
    if (!tally.failed.at_or_above(target)) {
      file.state = Watched::State::done;
      if (options_.remove_source && !S_ISDIR(file.source.status.st_mode)) tree_.note_removal(file);
      return;
    }
    if (tally.occupied.contains(target)) {
      file.parts_taken = chosen.part;
      return;
    }
    WatchedTree::note_failure(file);
    if (options_.remove_source && is_delivered && is_still_there(file.source)) file.sent_as = chosen.name;
  }

  static bool is_still_there(const Source& source) {
    struct stat now{};
    return ::lstat(source.path.c_str(), &now) == 0 && now.st_ino == source.status.st_ino;
  }

  /// Until `earliest`, and then until an event or `latest`.
  void pause(Instant earliest, Instant latest) {
    std::array<std::byte, 16 * kKiB> events{};
    while (has_time() && steady_time() < std::max(earliest, latest)) {
      if (options_.on_progress) options_.on_progress({});
      std::this_thread::sleep_for(
          std::min(kShortestBetweenScans, std::max(earliest, latest) - steady_time()));
      // Which one it is does not matter, nor whether some are lost.
      for (int reads = 0; reads < 64 && ::read(inotify_.get(), events.data(), events.size()) > 0; ++reads)
        latest = earliest;
    }
  }

  bool is_news(const std::string& message) {
    if (protocol::has_passed(forget_told_)) {
      told_.clear();
      forget_told_ = protocol::after(kReminder);
    }
    return told_.insert(message).second;
  }

  void complain(const std::string& path, const std::string& message) {
    if (is_news(message)) tell_failure(options_, options_, path, message);
  }

  void warn(const std::string& path, const std::string& message) {
    if (is_news(message)) tell_warning(options_, path, message);
  }

  const std::string& socket_;
  const std::string& source_;
  const std::string& destination_;
  const WatchOptions& options_;
  const Deadline deadline_ = deadline_of(options_);
  FullPutOptions scan_options_ = options_;  // NOLINT(cppcoreguidelines-slicing)

  /// If it fails, as at the user's limit of watches, the scans find everything a little later.
  const Fd inotify_{::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
  WatchedTree tree_{
      options_.min_age,
      {.on_directory =
           [this](const std::string& path) {
             ::inotify_add_watch(inotify_.get(), path.c_str(),
                                 IN_CLOSE_WRITE | IN_CREATE | IN_MOVED_TO | IN_ATTRIB | IN_ONLYDIR);
           },
       .on_unusable = [this](const std::string& path,
                             const std::string& message) { complain(path, message); },
       .on_warning = [this](const std::string& path, const std::string& message) { warn(path, message); }}};

  PutResult totals_;
  std::set<std::string> told_;
  Instant forget_told_;
};

}  // namespace

PutResult Client::watch(const std::string& source, const std::string& destination,
                        const WatchOptions& options) const {
  if (options.dry_run || options.listed)
    throw Error(EINVAL, "a watch takes neither --dry-run nor --files-from");
  if (options.min_age.count() < 0) throw Error(EINVAL, "an age cannot be negative");
  return DirectoryWatch(socket_, source, destination, options).run();
}

}  // namespace penstock::client
