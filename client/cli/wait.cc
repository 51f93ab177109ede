#include <algorithm>

#include "base/path.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

std::string as_waiting(const client::File& barrier, std::string_view name) {
  return fmt::format("{}: {}", printable(name), barrier.cause);
}

std::vector<std::string> as_objects(const std::vector<client::File>& files) {
  std::vector<std::string> objects;
  objects.reserve(files.size());
  for (const client::File& file : files) objects.push_back(as_json({file}).object());
  return objects;
}

void report_undelivered(Report& report, const client::WaitResult& result, bool is_strict) {
  for (const client::File& file : result.open) {
    complain(fmt::format("{} is not delivered: {}", printable(file.path),
                         file.cause.empty() ? "it is still open for writing" : file.cause));
  }
  for (const client::File& file : result.failures) {
    report.add_failure(
        as_json({file}),
        fmt::format("{} is {}: {}", printable(file.path),
                    file.state == client::State::writing ? "not delivered" : to_string(file.state),
                    file.cause));
  }
  if (result.failure_count > result.failures.size()) {
    complain(fmt::format("{} more are blocked, held or lost. See `penstock ls --state STATE`{}.",
                         result.failure_count - result.failures.size(),
                         is_strict ? ", and `penstock verify` for those that the destination has lost" : ""));
  }
  if (result.missing_since_ns != 0) complain(protocol::power_cut_notice(result.missing_since_ns));
  report.outcome()
      .add_number("failure_count", result.failure_count)
      .add_list("open", as_objects(result.open))
      .add_text("missing_since", result.missing_since_ns == 0 ? "" : format_time(result.missing_since_ns));
}

}  // namespace

Exit run_wait(const Arguments& arguments) {
  return Report::of(arguments, [&](Report& report) {
    ProgressBar bar;
    std::vector<client::File> waiting;
    client::WaitOptions options;
    options.timeout = arguments.timeout;
    options.strict = arguments.strict;
    options.on_waiting = [&](const std::vector<client::File>& barriers) { waiting = barriers; };
    options.on_progress = [&](const client::Progress& progress) {
      bar.update(progress, waiting.empty() ? "" : as_waiting(waiting.front(), name_of(waiting.front().path)));
    };
    const client::WaitResult result = arguments.daemon().wait_with(arguments.paths, options);

    report_undelivered(report, result, arguments.strict);
    report_rest(report, result.timed_out, result.progress);
    if (!result.timed_out) waiting.clear();
    for (const client::File& barrier : waiting) complain(as_waiting(barrier, barrier.path));
    report.outcome().add_list("waiting", as_objects(waiting));
    if (result.delivered()) return Exit::ok;
    return result.timed_out && result.failure_count == 0 ? Exit::timed_out : Exit::failed;
  });
}

}  // namespace penstock::cli
