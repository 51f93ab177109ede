// `penstock bench`. What people see is drawn from the JSON document alone.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {

Exit run_bench(const Arguments& arguments) {
  const std::string document = arguments.daemon().bench_json(arguments.paths.front(), arguments.size_bytes);
  if (arguments.json) {
    print(document);
    return Exit::ok;
  }
  const auto report = nlohmann::json::parse(document);
  const auto word = [&](const char* key) { return report.at(key).get<std::string>(); };
  const auto amount = [&](const char* key) { return report.at(key).get<uint64_t>(); };
  const auto line = [&](std::string_view part, const char* key, std::string_view note) {
    constexpr double kBytesPerGbit = 1e9 / 8;
    return fmt::format("  {:<17} {:>11}/s {:7.1f} Gbit/s  {}\n", part, format_bytes(amount(key)),
                       static_cast<double>(amount(key)) / kBytesPerGbit, note);
  };
  print(fmt::format("{} -> {}, {} through each part\n", word("mount"), word("address"),
                    format_bytes(amount("size_bytes"))) +
        line("link alone", "link_bytes_per_second",
             fmt::format("{}, {}, a window of {}", word("transport") == "rdma" ? "RDMA" : "TCP",
                         protocol::count_of(amount("connections"), "connection"),
                         format_bytes(amount("window_bytes")))) +
        line("source disk", "source_read_bytes_per_second",
             fmt::format("the spool's, read; it writes {}/s",
                         format_bytes(amount("source_write_bytes_per_second")))) +
        line("destination disk", "destination_bytes_per_second", "written and synced") +
        line("whole path", "whole_path_bytes_per_second", "a put from that disk, until durable") +
        fmt::format("Bottleneck: {}. {}\n", word("bottleneck"), word("advice")));
  return Exit::ok;
}

}  // namespace penstock::cli
