// The course of a put: a walk that sends the data, and then waves of what announces it.

#include "library/put.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "library/comparer.h"
#include "library/put_names.h"
#include "library/put_order.h"
#include "library/put_plan.h"
#include "library/put_stream.h"
#include "library/put_walk.h"
#include "library/writers.h"

namespace penstock::client {
namespace {

/// Each stays open until its batch is answered.
constexpr size_t kMostFoldersPerComparison = 64;

class Put {
 public:
  Put(const Gateway& gateway, const FullPutOptions& options, const std::vector<CopyItem>& items,
      const Selection* selection, PutTally& tally)
      : gateway_(gateway), options_(options), items_(items), selection_(selection), tally_(tally) {}

  void run() {
    if (options_.measure_first) {
      for (const CopyItem& item : items_) walk_.walk(item, PutWalk::counting(tally_.expected));
    }
    for (const CopyItem& item : items_) {
      if (has_time()) walk_.walk(item, visitor_);
    }
    finish_files();
    while (has_time() && !order_.empty()) send_wave(order_.next());
    if (has_time()) names_.complete();
    if (options_.remove_source) names_.remove_link_sources(remover_);
  }

 private:
  bool has_time() const { return !tally_.result.timed_out; }

  bool take(Found found) {
    const std::shared_ptr<Folder> folder = found.folder;
    const bool comes_later = found.is_marker && !options_.dry_run;
    if (options_.update) {
      ask_about(std::move(found));
    } else {
      act_on(found, Likeness::unknown);
    }
    return folder && !comes_later && folder->state != Folder::AtDestination::failed;
  }

  void ask_about(Found found) {
    Stamp stamp = stamp_of(found.source, found.source.target, found.link_text);
    if (!comparer_.has_room(stamp) || folders_in_batch_ == kMostFoldersPerComparison)
      take_answers(protocol::kMaxComparisonsOut - 1);
    comparer_.add(std::move(stamp));
    folders_in_batch_ += found.folder ? 1 : 0;
    unanswered_.push_back(std::move(found));
  }

  /// Sends the open batch, and acts on answers until no more than `most` are out.
  void take_answers(size_t most) {
    comparer_.send();
    folders_in_batch_ = 0;
    while (has_time() && comparer_.batches_out() > most) {
      const std::optional<std::vector<Likeness>> answer = comparer_.receive();
      tally_.result.timed_out |= !answer;
      for (const Likeness there : answer.value_or(std::vector<Likeness>())) {
        if (has_time()) act_on(unanswered_.front(), there);
        unanswered_.pop_front();
      }
    }
  }

  void finish_files() {
    take_answers(0);
    stream_.finish();
  }

  /// Only its content can allow a source to be removed, and a marker may have anything in it.
  bool may_skip(const Found& found) const {
    const Finished* const finished = found.source.finished();
    return !options_.remove_source && !(found.folder && found.is_marker) &&
           (finished == nullptr || !finished->was_changed);
  }

  void act_on(Found& found, Likeness there) {
    Source& source = found.source;
    if (there == Likeness::same && may_skip(found)) {
      tally_.result.skipped_files += tally_of(source).files;
      tally_.expected.subtract(tally_of(source));
      return;
    }
    source.may_be_there = there >= Likeness::alike;
    if (options_.dry_run) {
      foretell(source);
    } else if (found.folder && !found.is_marker) {
      make(found.folder.get());
    } else if (make(found.parent.get())) {
      const bool comes_later = found.is_marker || S_ISLNK(source.status.st_mode);
      const Result<> done = comes_later ? postpone(found) : send(found.entry, source);
      if (!done) tally_.report_failure(source, done.error().message);
    }
  }

  void foretell(const Source& source) {
    if (S_ISDIR(source.status.st_mode)) return;
    tally_.report_receipt(
        {{.path = source.target, .mode = source.status.st_mode, .size_bytes = tally_of(source).bytes},
         source.path});
  }

  /// With those above it that `--update` has passed over. Returns whether it is there.
  bool make(Folder* folder) {
    using State = Folder::AtDestination;
    if (folder == nullptr || folder->state != State::untouched)
      return folder == nullptr || folder->state == State::made;
    folder->state = State::failed;
    if (!make(folder->parent.get())) return false;
    // A selection is a part of its source, and the top of that is not.
    const Result<> made = names_.make_directory(
        folder->source, selection_ == nullptr || folder->source.selection != selection_);
    if (made) folder->state = State::made;
    if (!made) tally_.report_failure(folder->source, made.error().message);
    return made.has_value();
  }

  Result<> send(const Entry& entry, Source source) {
    Fd data = TRY(walk_.sources().open_file(entry));
    const struct stat compared = source.status;
    if (::fstat(data.get(), &source.status) != 0) return fail_errno("cannot read {}", printable(entry.path));
    source.may_be_there &= is_untouched(source.status, compared);
    const bool is_open = S_ISREG(source.status.st_mode) && writers_of(data.get()) == Writers::some;
    if (const Finished* const finished = source.finished()) {
      // Its turn comes again.
      if (is_open || !is_untouched(source.status, finished->status)) {
        tally_.failed.add(source.target);
        return {};
      }
    } else if (is_open && !options_.remove_source) {
      tell_warning(options_, source.path,
                   fmt::format("{} is open for writing, so what is sent may not be all of it",
                               printable(source.path)));
    }
    stream_.add(std::move(source), std::move(data));
    return {};
  }

  Result<> postpone(const Found& found) {
    Postponed postponed{.source = found.source, .link_text = found.link_text, .size = tally_of(found.source)};
    if (!S_ISLNK(found.source.status.st_mode)) postponed.bookmark = TRY(PutSources::bookmark(found.entry));
    if (found.folder && options_.measure_first)
      walk_.descend(found.entry, found.folder, PutWalk::counting(postponed.size));
    tally_.postponed.add(postponed.size);
    order_.add(std::move(postponed), found.is_marker);
    return {};
  }

  void send_wave(const Wave& wave) {
    for (const Postponed& link : wave.links) resume(link, false);
    if (wave.markers.empty()) return;
    names_.complete_below(wave.directories);
    for (const Postponed& marker : wave.markers) {
      if (has_time()) resume(marker, true);
    }
    finish_files();
  }

  void resume(const Postponed& postponed, bool is_marker) {
    tally_.postponed.subtract(postponed.size);
    const Result<> sent = send_postponed(postponed, is_marker);
    if (sent) return;
    tally_.expected.subtract(postponed.size);
    tally_.report_failure(postponed.source, sent.error().message);
  }

  Result<> send_postponed(const Postponed& postponed, bool is_marker) {
    const Source& source = postponed.source;
    const auto withheld = [&](std::string_view relation, const std::string& failed) {
      return fail(ECANCELED,
                  "{} is not sent, because {} {}, which has failed. Cure that, and run the put again.",
                  printable(source.path), relation, printable(failed));
    };
    if (is_marker) {
      const std::optional<std::string> failed = tally_.failed.affecting(parent_of(source.target));
      if (failed) return withheld("it is a marker and would announce", *failed);
    }
    if (S_ISLNK(source.status.st_mode)) {
      if (const std::optional<std::string> failed = failure_behind(postponed))
        return withheld("it leads to", *failed);
      return names_.make_link(source, postponed.link_text);
    }
    return walk_.sources().return_to(postponed.bookmark, source.path, source.status,
                                     [&](const Entry& entry) -> Result<> {
                                       if (!S_ISDIR(source.status.st_mode)) return send(entry, source);
                                       const auto folder = std::make_shared<Folder>(Folder{source});
                                       if (make(folder.get())) walk_.descend(entry, folder, visitor_);
                                       return {};
                                     });
  }

  std::optional<std::string> failure_behind(const Postponed& link) const {
    const Route route = order_.route_of(link);
    for (const std::string& passed : route.links) {
      if (std::optional<std::string> found = tally_.failed.at_or_above(passed)) return found;
    }
    // A link to a directory above the put, such as /, does not stand for what is in it.
    const std::optional<std::string> found = tally_.failed.affecting(route.end);
    const auto has_end = [&](const CopyItem& item) { return is_within(route.end, item.target); };
    return found && std::ranges::any_of(items_, has_end) ? found : tally_.failed.at_or_above(route.end);
  }

  const Gateway& gateway_;
  const FullPutOptions& options_;
  const std::vector<CopyItem>& items_;
  const Selection* const selection_;
  PutTally& tally_;

  const PutWalk walk_{options_, gateway_.mounts, selection_};
  const PutWalk::Visitor visitor_{
      .take = [this](Found found) { return take(std::move(found)); },
      .fail = [this](const Source& source,
                     const penstock::Error& error) { tally_.report_failure(source, error.message); },
      .goes_on = [this] { return has_time(); }};
  Comparer comparer_{gateway_, [this](const protocol::Reply& reply) {
                       tally_.report_progress(from_message(reply.progress()), 0);
                     }};
  std::deque<Found> unanswered_;
  size_t folders_in_batch_ = 0;

  const std::unique_ptr<NameWriter> writer_ = NameWriter::through(gateway_);
  SourceRemover remover_{tally_, gateway_.deadline};
  PutStream stream_{gateway_, *writer_, tally_, options_.remove_source ? &remover_ : nullptr};
  PutNames names_{*writer_, items_, tally_};
  PutOrder order_;
};

}  // namespace

void run_put(const Gateway& gateway, const FullPutOptions& options, const std::vector<CopyItem>& items,
             const Selection* selection, PutTally& tally) {
  Put(gateway, options, items, selection, tally).run();
}

std::optional<Gateway> open_for_put(const std::string& socket, const std::vector<std::string>& sources,
                                    const std::string& destination, const FullPutOptions& options,
                                    Deadline deadline, PutResult& result, bool waits_for_contact) {
  std::optional<Gateway> gateway = Gateway::open({socket,
                                                  {destination},
                                                  sources,
                                                  options,
                                                  deadline,
                                                  options,
                                                  or_throw(parse_sum_kinds(options.checksums)),
                                                  waits_for_contact},
                                                 result.progress);
  result.timed_out = !gateway;
  return gateway;
}

BatchResult Client::put(const std::vector<std::string>& sources, const std::string& destination,
                        const PutOptions& options) const {
  return put_with(sources, destination, {options});  // NOLINT(cppcoreguidelines-slicing): it skips nothing.
}

PutResult Client::put_with(const std::vector<std::string>& sources, const std::string& destination,
                           const FullPutOptions& options) const {
  if (options.listed && sources.size() != 1)
    throw Error(EINVAL, "a list of files needs one source, the directory that they are in");
  PutTally tally(options);
  const std::optional<Gateway> gateway =
      open_for_put(socket_, sources, destination, options, deadline_of(options), tally.result);
  if (!gateway) return tally.result;
  if (options.listed) {
    const Selection selection = or_throw(select(*options.listed));
    const std::string target = or_throw(place_of(*gateway, destination));
    run_put(*gateway, options, {or_throw(plan_selective_put(*gateway, sources.front(), target, options))},
            &selection, tally);
  } else {
    run_put(*gateway, options, or_throw(plan_put(*gateway, sources, destination, options)), nullptr, tally);
  }
  return tally.result;
}

}  // namespace penstock::client
