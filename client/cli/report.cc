#include "cli/report.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {

JsonMembers& JsonMembers::add(std::string_view key, std::string_view json) {
  text_.append(text_.empty() ? "\"" : ", \"").append(key).append("\": ").append(json);
  return *this;
}

JsonMembers& JsonMembers::add_text(std::string_view key, std::string_view text) {
  return add(key, text.empty() ? "null" : json_string(text));
}

JsonMembers& JsonMembers::add_path(std::string_view key, std::string_view path) {
  return add_text(key, printable(path)).add_text(std::string(key) + "_base64", to_base64(path));
}

JsonMembers& JsonMembers::add_list(std::string_view key, const std::vector<std::string>& items) {
  return add(key, fmt::format("[{}]", fmt::join(items, ", ")));
}

JsonMembers as_json(const client::Receipt& file) {
  JsonMembers json;
  json.add_path("path", file.path)
      .add_text("type", S_ISDIR(file.mode)   ? "directory"
                        : S_ISLNK(file.mode) ? "symlink"
                                             : "file")
      .add_text("state", to_string(file.state))
      .add_number("size", file.size_bytes)
      .add_text("digest", file.digest)
      .add("checksums", json_object(file.checksums))
      .add_text("delivered_at", file.delivered_ns == 0 ? "" : format_time(file.delivered_ns))
      .add_text("error", file.cause);
  if (!file.source.empty()) json.add_path("source", file.source);
  return json;
}

JsonMembers as_json(const std::string& path, const std::string& message) {
  return JsonMembers().add_path("path", path).add_text("error", message);
}

Exit Report::of(const Arguments& arguments, const std::function<Exit(Report&)>& command) {
  Report report(arguments);
  Exit exit = Exit::failed;
  try {
    exit = command(report);
  } catch (const client::Error& error) {
    if (std::ferror(stdout) == 0) report.end(false, error.what());
    throw;
  }
  report.end(exit == Exit::ok, "");
  return exit;
}

void Report::say(std::string_view text) const {
  if (arguments_.json || text.empty()) return;
  ProgressBar::erase();
  print(text);
}

void Report::add_file(const JsonMembers& file, std::string_view text) {
  say(text);
  if (!arguments_.json) return;
  ProgressBar::erase();
  print((std::exchange(has_files_, true) ? ",\n  " : "{\"files\": [\n  ") + file.object());
}

void Report::add_failure(const JsonMembers& failure, std::string_view message) {
  complain(message);
  if (arguments_.json) failures_.push_back(failure.object());
}

void Report::add_warning(const std::string& path, const std::string& message) {
  complain("warning: " + message);
  if (arguments_.json) warnings_.push_back(as_json(path, message).object());
}

void Report::end(bool is_ok, std::string_view error) {
  if (!arguments_.json) return;
  ProgressBar::erase();
  outcome_.add_list("failures", failures_)
      .add_list("warnings", warnings_)
      .add_text("error", error)
      .add_flag("ok", is_ok);
  print(fmt::format("{}], {}}}\n", has_files_ ? "\n" : "{\"files\": [", outcome_.text()));
}

Exit Report::for_each_path(const std::function<void(const client::Client::Scope&)>& step) {
  return cli::for_each_path(arguments_, step, [this](const std::string& path, const std::string& message) {
    add_failure(path, message);
  });
}

void report_rest(Report& report, bool timed_out, const client::Progress& left) {
  std::vector<std::string> obstacles;
  if (timed_out) std::ranges::transform(left.obstacles, std::back_inserter(obstacles), json_string);
  report.outcome()
      .add_flag("timed_out", timed_out)
      .add_number("remaining_files", timed_out ? left.remaining_files : 0)
      .add_number("remaining_bytes", timed_out ? left.remaining_bytes : 0)
      .add_list("obstacles", obstacles);
  if (!timed_out) return;
  complain(left.remaining_files == 0
               ? "timed out"
               : fmt::format("timed out with {} ({}) left", protocol::count_of(left.remaining_files, "file"),
                             format_bytes(left.remaining_bytes)));
  for (const std::string& obstacle : left.obstacles) complain(obstacle);
}

}  // namespace penstock::cli
