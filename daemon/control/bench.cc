#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "base/text.h"
#include "bench/diagnosis.h"
#include "control/exchange.h"
#include "control/snapshot.h"

namespace penstock::control {
namespace {

std::string bench_json(const std::string& mount, const bench::Report& report) {
  const auto& [found, diagnosis] = report;
  const nlohmann::ordered_json document = {
      {"mount", printable(mount)},
      {"mount_base64", to_base64(mount)},
      {"address", printable(found.address)},
      {"transport", transport_name(found.transport)},
      {"connections", found.connections},
      {"window_bytes", found.window_bytes},
      {"size_bytes", found.size_bytes},
      {"link_bytes_per_second", found.link_rate},
      {"source_write_bytes_per_second", found.source_write_rate},
      {"source_read_bytes_per_second", found.source_read_rate},
      {"destination_bytes_per_second", found.destination_rate},
      {"whole_path_bytes_per_second", found.whole_rate},
      {"bottleneck", diagnosis.bottleneck},
      {"setting",
       diagnosis.setting.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(diagnosis.setting)},
      {"advice", printable_message(diagnosis.advice)}};
  return document.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

}  // namespace

Result<> serve_bench(Exchange& exchange, const protocol::Request& request) {
  if (!spool::is_administrator(exchange.caller().user.uid))
    return fail(EPERM,
                "this loads the link and both disks, so only root or the daemon's own user may do it.");
  if (request.paths_size() != 1) return fail(EINVAL, "bench needs one mount");
  const Place place = TRY(exchange.locate(request.paths(0)));
  TRY(check_whole_mount(place));
  TRY(exchange.await_entry(*place.mount));
  const Result<bench::Report> report = place.mount->bench(
      request.size_bytes(), [&] { return exchange.check_running() && !exchange.client_has_left(); });
  TRY(exchange.check_running());
  exchange.reply().set_text(bench_json(place.mount->path(), TRY(report)));
  return exchange.finish();
}

}  // namespace penstock::control
