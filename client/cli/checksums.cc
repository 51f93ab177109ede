// `sum` and `manifest`.

#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "common/control/paths.h"

namespace penstock::cli {
namespace {

/// As `sha256sum` writes it, and `sha256sum -c` reads it.
std::string checksum_line(const std::string& value, std::string_view name) {
  std::string escaped = name == "-" ? "./" : "";
  for (const char byte : name)
    escaped += byte == '\\' ? "\\\\" : byte == '\n' ? "\\n" : byte == '\r' ? "\\r" : std::string(1, byte);
  return fmt::format("{}{}  {}\n", escaped.find('\\') == std::string::npos ? "" : "\\", value, escaped);
}

/// Returns whether it has a line.
bool add_to_manifest(Report& report, const client::Receipt& file, const std::string& top,
                     const std::string& kind) {
  const auto value = file.checksums.find(kind);
  if (file.state != client::State::delivered) {
    report.add_failure(file.path, fmt::format("{} is {}, so it has no receipt. See `penstock wait`.",
                                              printable(file.path), to_string(file.state)));
    return false;
  }
  if (value == file.checksums.end()) {
    report.add_failure(file.path,
                       fmt::format("the receipt of {0} has no {1}. `penstock verify --checksum {1}` adds it.",
                                   printable(file.path), kind));
    return false;
  }
  const std::string_view name =
      file.path == top ? name_of(top) : std::string_view(file.path).substr(top.size() + 1);
  report.add_file(as_json(file).add_path("name", name), checksum_line(value->second, name));
  return true;
}

}  // namespace

Exit run_sum(const Arguments& arguments) {
  return Report::of(arguments, [&](Report& report) {
    return report.for_each_path([&](const client::Client::Scope& path) {
      JsonMembers json;
      json.add_path("path", *path);
      if (arguments.checksums.empty()) {
        const std::string digest = client::digest_of(*path);
        report.add_file(json.add_text("digest", digest), fmt::format("{}  {}\n", digest, printable(*path)));
        return;
      }
      const std::string& kind = arguments.checksums.front();
      const std::string value = client::checksum_of(*path, kind);
      report.add_file(json.add("checksums", json_object({{kind, value}})), checksum_line(value, *path));
    });
  });
}

Exit run_manifest(const Arguments& arguments) {
  return Report::of(arguments, [&](Report& report) {
    const Result<std::string> top = protocol::resolve_fully(arguments.paths.front());
    if (!top) throw client::Error(top.error().code, top.error().message);
    bool is_complete = true;
    bool has_files = false;
    arguments.daemon().list_receipts(*top, std::nullopt, [&](const client::Receipt& file) {
      has_files |= S_ISREG(file.mode);
      if (S_ISREG(file.mode)) is_complete &= add_to_manifest(report, file, *top, arguments.checksums.front());
    });
    if (!has_files) throw client::Error(ENOENT, "there is no file of yours there. See `penstock ls`.");
    return is_complete ? Exit::ok : Exit::failed;
  });
}

}  // namespace penstock::cli
