// The commands that list, or act on what the daemon has.

#include "cli/commands.h"

#include <cstdio>

#include "base/clock.h"
#include "base/text.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

using Scope = client::Client::Scope;

Exit for_each_path(const Arguments& arguments, const std::function<void(const Scope&)>& step) {
  return cli::for_each_path(arguments, step,
                            [](const std::string&, const std::string& message) { complain(message); });
}

Exit count_files(const Arguments& arguments, std::string_view verb,
                 const std::function<uint64_t(const client::Client&, const Scope&)>& act) {
  return Report::of(arguments, [&](Report& report) {
    uint64_t files = 0;
    const Exit exit =
        report.for_each_path([&](const Scope& scope) { files += act(arguments.daemon(), scope); });
    if (exit == Exit::ok || files > 0)
      report.say(fmt::format("{} {}\n", verb, protocol::count_of(files, "file")));
    report.outcome().add_number("file_count", files);
    return exit;
  });
}

std::string as_row(const client::File& file) {
  std::string row =
      fmt::format("{:<9} {:>13} {:<32} {:<20} {}\n", to_string(file.state), file.size_bytes,
                  file.digest.empty() ? "-" : file.digest,
                  file.delivered_ns == 0 ? "-" : format_time(file.delivered_ns), printable(file.path));
  if (!file.cause.empty()) row += fmt::format("  {}\n", file.cause);
  return row;
}

}  // namespace

Exit for_each_path(
    const Arguments& arguments, const std::function<void(const Scope&)>& step,
    const std::function<void(const std::string& path, const std::string& message)>& on_failure) {
  std::vector<Scope> scopes(arguments.paths.begin(), arguments.paths.end());
  if (scopes.empty()) scopes.emplace_back();
  Exit exit = Exit::ok;
  for (const Scope& scope : scopes) {
    try {
      step(scope);
    } catch (const client::Unreachable&) {
      throw;
    } catch (const client::Error& error) {
      if (std::ferror(stdout) != 0) throw;
      on_failure(scope.value_or(""), error.what());
      exit = Exit::failed;
    }
  }
  return exit;
}

Exit run_ls(const Arguments& arguments) {
  bool first = true;
  const auto show = [&](const client::Receipt& file) {
    print(arguments.json ? (first ? "[\n  " : ",\n  ") + as_json(file).object() : as_row(file));
    first = false;
  };
  const Exit exit = for_each_path(
      arguments, [&](const Scope& scope) { arguments.daemon().list_receipts(scope, arguments.state, show); });
  if (arguments.json) print(first ? "[]\n" : "\n]\n");
  return exit;
}

Exit run_publish(const Arguments& arguments) {
  return count_files(arguments, "published", [](auto& daemon, auto& path) { return daemon.publish(*path); });
}

Exit run_discard(const Arguments& arguments) {
  return count_files(arguments, "discarded", [](auto& daemon, auto& path) { return daemon.discard(*path); });
}

Exit run_forget(const Arguments& arguments) {
  return count_files(arguments, "forgot", [&](auto& daemon, auto& path) {
    return arguments.older_than ? daemon.forget_older_than(*path, *arguments.older_than)
                                : daemon.forget(*path);
  });
}

Exit run_retry(const Arguments& arguments) {
  return count_files(arguments, "retrying", [](auto& daemon, auto& path) { return daemon.retry(path); });
}

Exit run_pause(const Arguments& arguments) {
  return for_each_path(arguments, [&](const Scope& path) { arguments.daemon().pause(path); });
}

Exit run_resume(const Arguments& arguments) {
  return for_each_path(arguments, [&](const Scope& path) { arguments.daemon().resume(path); });
}

Exit run_acknowledge(const Arguments& arguments) {
  return for_each_path(arguments, [&](const Scope& path) { arguments.daemon().acknowledge_power_cut(path); });
}

Exit run_metrics(const Arguments& arguments) {
  print(arguments.daemon().metrics());
  return Exit::ok;
}

}  // namespace penstock::cli
