#include "bench/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

#include "base/units.h"
#include "link/frame.h"

namespace penstock::bench {
namespace {

/// The whole path includes a sync, and the start and end of every stage, so it never quite reaches its
/// slowest part.
constexpr double kWellBehind = 0.7;
/// A window that lasts for less than this is used up while a busy disk takes one write.
constexpr double kDiskLatencySeconds = 0.005;

/// Each worker needs a processor for its link, and another for its disk.
bool has_room_for_workers(const link::Settings& link, size_t processors) {
  return 2 * (link.workers + 1) <= processors && link.workers < link::kMaxWorkers;
}

Diagnosis small_messages(const char* bottleneck) {
  return {bottleneck, "buffer_size", "Messages are small. Leave `buffer_size` at 1MiB, at both ends."};
}

Diagnosis on_link(const Measurement& found, const link::Settings& link, size_t processors) {
  if (found.idle_addresses > 0) {
    return {"link", "to",
            "Not every address in `to` carries data. `penstock doctor` tells of one that fails; if none "
            "does, raise `workers` at both ends to the number of addresses."};
  }
  if (found.message_bytes < link::kMaxPayloadBytes) return small_messages("link");
  if (found.transport != link::Transport::rdma) {
    return {"link", "transport",
            link.transport == link::TransportChoice::tcp
                ? "The link is TCP. Where both nodes have an RDMA adapter, set transport = \"auto\"; "
                  "otherwise raise `workers` at both ends, or add another adapter's address to `to`."
                : "The link has fallen back to TCP: " + found.fallback_reason};
  }
  if (has_room_for_workers(link, processors)) {
    return {"link", "workers",
            "If the adapter is faster than this, raise `workers` at both ends. If not, add another adapter's "
            "address to `to`."};
  }
  if (link.encrypt)
    return {"link", "encrypt",
            "Encryption takes the processors. On a fabric that you trust, set encrypt = false."};
  return {"link", "to", "Add another adapter's address to `to`."};
}

Diagnosis on_daemons(const Measurement& found, const link::Settings& link, size_t processors,
                     uint64_t possible) {
  if (found.message_bytes < link::kMaxPayloadBytes) return small_messages("daemons");
  const auto needed_bytes = static_cast<uint64_t>(static_cast<double>(possible) * kDiskLatencySeconds);
  if (found.window_bytes < needed_bytes && found.window_bytes < link::kMaxWindow * link::kMaxPayloadBytes) {
    const uint64_t buffers = std::min<uint64_t>(2 * round_up(needed_bytes, kMiB) / kMiB, link::kMaxWindow);
    return {
        "daemons", "buffer_count",
        fmt::format(
            "Only {} can be on its way, which is too little for these disks. Set buffer_count = {} at both "
            "ends.",
            format_bytes(found.window_bytes), buffers)};
  }
  if (has_room_for_workers(link, processors))
    return {"daemons", "workers",
            "Each part alone is faster than all together. Raise `workers` at both ends."};
  return {"daemons", "",
          "Each part alone is faster than all together, and this node has no processor to spare for another "
          "worker. Look for a disk or processors that the two ends share, and for other load."};
}

}  // namespace

Diagnosis diagnose(const Measurement& found, const send::Options& options, size_t processors) {
  if (const uint64_t limit = options.rate_limit_bytes_per_second; limit != 0 && limit < found.whole_rate) {
    return {"rate limit", "rate_limit",
            fmt::format("The mount is limited to {}/s, which these figures ignore. Raise `rate_limit`.",
                        format_bytes(limit))};
  }
  const uint64_t slowest = std::min({found.link_rate, found.source_read_rate, found.destination_rate});
  if (kWellBehind * static_cast<double>(found.whole_rate) > static_cast<double>(slowest)) {
    return {"unknown", "",
            "The whole path was faster than one of its parts, so something else had a share of that. Run it "
            "again with a larger --size, at a quiet moment."};
  }
  if (static_cast<double>(found.whole_rate) < kWellBehind * static_cast<double>(slowest))
    return on_daemons(found, options.link, processors, slowest);
  if (slowest == found.link_rate) return on_link(found, options.link, processors);
  if (slowest == found.source_read_rate) {
    return {"source disk", "spool",
            "Put `spool` on a faster disk. Or use `penstock put`, which reads files from where they lie."};
  }
  return {
      "destination disk", "path",
      "Give the export a `path` on faster storage. On a parallel file system, stripe its directory over more "
      "targets."};
}

}  // namespace penstock::bench
