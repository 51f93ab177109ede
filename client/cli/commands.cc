#include "cli/commands.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>

#include "base/clock.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/terminal.h"
#include "common/control/paths.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

using protocol::count_of;
using Scope = client::Client::Scope;

/// Does `step` for each path, or once for all mounts if there is none. A bad path does not stop the rest.
Exit for_each_path(const Arguments& arguments, const std::function<void(const Scope&)>& step) {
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
      complain(error.what());
      exit = Exit::failed;
    }
  }
  return exit;
}

Exit count_files(const Arguments& arguments, std::string_view verb,
                 const std::function<uint64_t(const client::Client&, const Scope&)>& act) {
  uint64_t files = 0;
  const Exit exit =
      for_each_path(arguments, [&](const Scope& scope) { files += act(arguments.daemon(), scope); });
  if (exit == Exit::ok || files > 0) print(fmt::format("{} {}\n", verb, count_of(files, "file")));
  return exit;
}

/// For printable text, in which only these two characters need an escape.
std::string json_string(std::string_view text) {
  if (text.empty()) return "null";
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

std::string as_json(const client::File& file) {
  const char* const type = S_ISDIR(file.mode) ? "directory" : S_ISLNK(file.mode) ? "symlink" : "file";
  return fmt::format(
      R"({{"path": {}, "type": "{}", "state": "{}", "size": {}, "digest": {}, "delivered_at": {}, "error": {}}})",
      json_string(printable(file.path)), type, to_string(file.state), file.size_bytes,
      json_string(file.digest), json_string(file.delivered_ns == 0 ? "" : format_time(file.delivered_ns)),
      json_string(file.cause));
}

std::string as_row(const client::File& file) {
  std::string row =
      fmt::format("{:<9} {:>13} {:<32} {:<20} {}\n", to_string(file.state), file.size_bytes,
                  file.digest.empty() ? "-" : file.digest,
                  file.delivered_ns == 0 ? "-" : format_time(file.delivered_ns), printable(file.path));
  if (!file.cause.empty()) row += fmt::format("  {}\n", file.cause);
  return row;
}

std::string as_waiting(const client::File& barrier, std::string_view name) {
  return fmt::format("{}: {}", printable(name), barrier.cause);
}

void complain_of_timeout(const client::Progress& left) {
  if (left.remaining_files == 0) {
    complain("timed out");
  } else {
    complain(fmt::format("timed out with {} ({}) left", count_of(left.remaining_files, "file"),
                         format_bytes(left.remaining_bytes)));
  }
  for (const std::string& obstacle : left.obstacles) complain(obstacle);
}

void fill_in(client::BatchOptions& options, const Arguments& arguments, ProgressBar& bar,
             std::string_view verb) {
  options.timeout = arguments.timeout;
  options.on_progress = [&bar](const client::Progress& progress) { bar.update(progress); };
  options.on_failure = complain;
  if (!arguments.verbose) return;
  options.on_file = [verb](const client::File& file) {
    ProgressBar::erase();
    print(fmt::format("{} {} {}\n", verb, file.digest, printable(file.path)));
  };
}

Exit conclude(const client::BatchResult& result, std::string_view verb) {
  ProgressBar::erase();
  if (result.succeeded() || result.files > 0) {
    print(fmt::format("{} {} ({})\n", verb, count_of(result.files, "file"), format_bytes(result.bytes)));
  }
  if (result.timed_out) complain_of_timeout(result.progress);
  if (result.failure_count > 1) complain(count_of(result.failure_count, "failure"));
  return result.failure_count > 0 ? Exit::failed : result.timed_out ? Exit::timed_out : Exit::ok;
}

/// Keys and checks are the daemon's knowledge, so its program, which lies beside this one, does that work.
[[noreturn]] void become_penstockd(std::vector<std::string> words) {
  const Result<std::string> self = protocol::resolve_fully("/proc/self/exe");
  const std::string program = join_path(parent_of(self.value_or("")), "penstockd");
  words.insert(words.begin(), "penstock");  // Its errors then name the command that was typed.
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  ::execv(program.c_str(), pointers.data());
  if (errno == ENOENT) ::execvp("penstockd", pointers.data());
  const int code = errno;
  throw client::Error(code, fmt::format("cannot run {}: {}. Install it beside penstock.", printable(program),
                                        errno_text(code)));
}

}  // namespace

Exit run_wait(const Arguments& arguments) {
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
  for (const client::File& file : result.open) {
    complain(fmt::format("{} is not delivered: {}", printable(file.path),
                         file.cause.empty() ? "it is still open for writing" : file.cause));
  }
  for (const client::File& file : result.failures) {
    complain(fmt::format("{} is {}: {}", printable(file.path),
                         file.state == client::State::writing ? "not delivered" : to_string(file.state),
                         file.cause));
  }
  if (const uint64_t more =
          result.failure_count - std::min<uint64_t>(result.failure_count, result.failures.size());
      more > 0) {
    complain(fmt::format(
        "{} more are blocked, held or lost. See `penstock ls --state STATE`{}.", more,
        arguments.strict ? ", and `penstock verify` for those that the destination has lost" : ""));
  }
  if (result.missing_since_ns != 0) complain(protocol::power_cut_notice(result.missing_since_ns));
  if (result.timed_out) {
    complain_of_timeout(result.progress);
    for (const client::File& barrier : waiting) complain(as_waiting(barrier, barrier.path));
  }
  if (result.delivered()) return Exit::ok;
  return result.timed_out && result.failure_count == 0 ? Exit::timed_out : Exit::failed;
}

Exit run_ls(const Arguments& arguments) {
  bool first = true;
  const auto show = [&](const client::File& file) {
    print(arguments.json ? (first ? "[\n  " : ",\n  ") + as_json(file) : as_row(file));
    first = false;
  };
  const Exit exit = for_each_path(
      arguments, [&](const Scope& scope) { arguments.daemon().list(scope, arguments.state, show); });
  if (arguments.json) print(first ? "[]\n" : "\n]\n");
  return exit;
}

Exit run_put(const Arguments& arguments) {
  ProgressBar bar;
  client::PutOptions options;
  fill_in(options, arguments, bar, "delivered");
  options.recursive = arguments.recursive;
  options.parents = arguments.parents;
  options.remove_source = arguments.remove_source;
  options.measure_first = is_terminal(STDERR_FILENO);
  const std::vector<std::string> sources(arguments.paths.begin(), arguments.paths.end() - 1);
  return conclude(arguments.daemon().put(sources, arguments.paths.back(), options), "delivered");
}

Exit run_get(const Arguments& arguments) {
  ProgressBar bar;
  client::GetOptions options;
  fill_in(options, arguments, bar, "got");
  options.recursive = arguments.recursive;
  options.parents = arguments.parents;
  options.measure_first = is_terminal(STDERR_FILENO);
  const std::vector<std::string> sources(arguments.paths.begin(), arguments.paths.end() - 1);
  return conclude(arguments.daemon().get(sources, arguments.paths.back(), options), "got");
}

Exit run_verify(const Arguments& arguments) {
  ProgressBar bar;
  client::BatchOptions options;
  fill_in(options, arguments, bar, "verified");
  return conclude(arguments.daemon().verify(arguments.paths, options), "verified");
}

Exit run_sum(const Arguments& arguments) {
  return for_each_path(arguments, [](const Scope& path) {
    print(fmt::format("{}  {}\n", client::digest_of(*path), printable(*path)));
  });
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

Exit run_keygen(const Arguments& arguments) { become_penstockd({"--keygen", arguments.paths.front()}); }

Exit run_doctor(const Arguments& arguments) {
  if (arguments.config.empty()) become_penstockd({"--doctor"});
  become_penstockd({"--doctor", "--config", arguments.config});
}

}  // namespace penstock::cli
