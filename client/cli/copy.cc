// `put`, `get` and `verify`.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

/// For a put that has something to take back when it is stopped. It unwinds, and then dies of its signal.
template <class Put>
client::PutResult until_signal(client::Patience& options, const Put& put) {
  struct Stopped {};
  const auto note = [](int caught) {
    caught_signal = caught;
    std::signal(caught, SIG_DFL);  // A second one ends even a write that waits for space.
  };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, note) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  options.on_progress = [report = std::move(options.on_progress)](const client::Progress& progress) {
    if (caught_signal != 0) throw Stopped();
    report(progress);
  };
  try {
    return put();
  } catch (const Stopped&) {
    ProgressBar::erase();

    std::raise(caught_signal);
    throw client::Error(EINTR, "it was stopped");
  }
}

std::vector<std::string> read_list(const std::string& file, bool has_nuls) {
  const Result<Fd> list = file == "-" ? Fd(::dup(STDIN_FILENO)) : open_path(file, O_RDONLY);
  if (!list) throw client::Error(list.error().code, list.error().message);
  std::vector<std::string> paths(1);
  for (std::array<char, 64 * kKiB> piece{};;) {
    const ssize_t count = ::read(list->get(), piece.data(), piece.size());
    if (count == 0) return paths;
    if (count < 0)
      throw client::Error(errno,
                          fmt::format("cannot read the list {}: {}", printable(file), errno_text(errno)));
    for (const char byte : std::span(piece).first(count)) {
      if (has_nuls ? byte == '\0' : byte == '\n' || byte == '\r') {
        paths.emplace_back();
      } else {
        paths.back() += byte;
      }
    }
  }
}

std::string as_line(std::string_view verb, const client::Receipt& file) {
  if (file.state != client::State::delivered && file.digest.empty())
    return fmt::format("would send {}\n", printable(file.source));
  return fmt::format("{} {} {}\n", verb, file.digest, printable(file.path));
}

/// `Options` is one of the library's Full ones.
template <class Options>
Options options_for(const Arguments& arguments, Report& report, ProgressBar& bar, std::string_view verb) {
  Options options;
  options.timeout = arguments.timeout;
  options.on_progress = [&bar](const client::Progress& progress) { bar.update(progress); };
  options.on_path_failure = [&report](const std::string& path, const std::string& message) {
    report.add_failure(path, message);
  };
  options.on_warning = std::bind_front(&Report::add_warning, &report);
  if (arguments.verbose || arguments.json || arguments.dry_run) {
    options.on_receipt = [&report, verb](const client::Receipt& file) {
      report.add_file(as_json(file), as_line(verb, file));
    };
  }
  return options;
}

void add_copy_options(auto& options, const Arguments& arguments) {
  options.recursive = arguments.recursive;
  options.parents = arguments.parents;
  options.measure_first = is_terminal(STDERR_FILENO) && !arguments.update && !arguments.dry_run;
  options.key_file = arguments.key_file;
  options.encrypt = arguments.encrypt;
}

void add_put_options(client::FullPutOptions& options, const Arguments& arguments) {
  add_copy_options(options, arguments);
  options.remove_source = arguments.remove_source;
  options.update = arguments.update;
  options.dry_run = arguments.dry_run;
  options.excludes = arguments.excludes;
  options.checksums = arguments.checksums;
  if (arguments.files_from) options.listed = read_list(*arguments.files_from, arguments.from0);
}

Exit exit_of(const client::BatchResult& result) {
  return result.failure_count > 0 ? Exit::failed : result.timed_out ? Exit::timed_out : Exit::ok;
}

Exit conclude(Report& report, const client::PutResult& result, std::string_view verb) {
  ProgressBar::erase();
  if (result.succeeded() || result.files > 0) {
    report.say(fmt::format(
        "{} {} ({}){}\n", verb, protocol::count_of(result.files, "file"), format_bytes(result.bytes),
        result.skipped_files > 0 ? fmt::format(", skipped {} that the receiver has", result.skipped_files)
                                 : ""));
  }
  report.outcome()
      .add_number("file_count", result.files)
      .add_number("bytes", result.bytes)
      .add_number("skipped_count", result.skipped_files)
      .add_number("failure_count", result.failure_count);
  report_rest(report, result.timed_out, result.progress);
  if (result.failure_count > 1) complain(protocol::count_of(result.failure_count, "failure"));
  return exit_of(result);
}

/// It has no end to report at, so each event has a line of its own.
Exit run_watch(const Arguments& arguments) {
  const auto emit = [&](std::string_view event, JsonMembers json, std::string_view text) {
    print(arguments.json ? json.add_text("event", event).object() + '\n' : text);
    flush_output();
  };
  client::WatchOptions options;
  add_put_options(options, arguments);
  options.timeout = arguments.timeout;
  options.min_age = arguments.min_age.value_or(options.min_age);
  options.on_receipt = [&](const client::Receipt& file) {
    emit("delivered", as_json(file), arguments.verbose ? as_line("delivered", file) : "");
  };
  options.on_path_failure = [&](const std::string& path, const std::string& message) {
    complain(message);
    emit("failure", as_json(path, message), "");
  };
  options.on_warning = [&](const std::string& path, const std::string& message) {
    complain("warning: " + message);
    emit("warning", as_json(path, message), "");
  };
  options.on_progress = [told = std::string()](const client::Progress& progress) mutable {
    const std::string obstacle = progress.obstacles.empty() ? "" : progress.obstacles.front();
    if (std::exchange(told, obstacle) != obstacle && !obstacle.empty()) complain("waiting: " + obstacle);
  };
  client::PutResult result;
  try {
    result = until_signal(options, [&] {
      return arguments.daemon().watch(arguments.paths.front(), arguments.paths.back(), options);
    });
  } catch (const client::Error& error) {
    if (std::ferror(stdout) == 0) emit("failure", as_json(arguments.paths.front(), error.what()), "");
    throw;
  }
  if (result.timed_out)
    complain(
        fmt::format("timed out with {} left", protocol::count_of(result.progress.remaining_files, "name")));
  return exit_of(result);
}

}  // namespace

Exit run_put(const Arguments& arguments) {
  if (arguments.watch) return run_watch(arguments);
  return Report::of(arguments, [&](Report& report) {
    ProgressBar bar;
    auto options = options_for<client::FullPutOptions>(arguments, report, bar, "delivered");
    add_put_options(options, arguments);
    const std::vector<std::string> sources(arguments.paths.begin(), arguments.paths.end() - 1);
    const std::string& destination = arguments.paths.back();
    const client::Client daemon = arguments.daemon();
    return conclude(
        report,
        sources.front() == "-"
            ? until_signal(options, [&] { return daemon.put_from(STDIN_FILENO, destination, options); })
            : daemon.put_with(sources, destination, options),
        arguments.dry_run ? "would send" : "delivered");
  });
}

Exit run_get(const Arguments& arguments) {
  return Report::of(arguments, [&](Report& report) {
    ProgressBar bar;
    auto options = options_for<client::FullGetOptions>(arguments, report, bar, "got");
    add_copy_options(options, arguments);
    const std::vector<std::string> sources(arguments.paths.begin(), arguments.paths.end() - 1);
    return conclude(report, {arguments.daemon().get_with(sources, arguments.paths.back(), options)}, "got");
  });
}

Exit run_verify(const Arguments& arguments) {
  return Report::of(arguments, [&](Report& report) {
    ProgressBar bar;
    auto options = options_for<client::FullVerifyOptions>(arguments, report, bar, "verified");
    options.checksums = arguments.checksums;
    return conclude(report, {arguments.daemon().verify_with(arguments.paths, options)}, "verified");
  });
}

}  // namespace penstock::cli
