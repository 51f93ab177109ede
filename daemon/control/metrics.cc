#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "common/control/words.h"
#include "control/snapshot.h"
#include "spool/api/admin.h"

namespace penstock::control {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : printable(value)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text + '"';
}

double seconds(int64_t ns) { return static_cast<double>(ns) / std::nano::den; }

/// Writes families of samples. A name that ends in "_total" is a counter.
class Exposition {
 public:
  void family(std::string_view name, std::string_view help, std::string_view type = "") {
    name_ = fmt::format("penstock_{}", name);
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  }

  template <class Number>
  void sample(const std::string& labels, Number value, std::string_view suffix = "") {
    text_ += fmt::format("{}{}{} {}\n", name_, suffix, labels.empty() ? "" : '{' + labels + '}', +value);
  }

  template <class Number>
  void single(std::string_view name, std::string_view help, Number value) {
    family(name, help);
    sample("", value);
  }

  const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void write_mounts(Exposition& out, const Snapshot& snapshot) {
  using Mount = const MountSnapshot&;
  const auto each = [&](std::string_view name, std::string_view help,
                        const std::function<uint64_t(Mount)>& value) {
    out.family(name, help);
    for (Mount mount : snapshot.mounts) out.sample(label("mount", mount.path), value(mount));
  };
  // Where a figure is unknown there is no sample, rather than a zero.
  const auto is_known = [](Mount mount) { return !mount.is_stale || mount.figures_taken_ns != 0; };
  const auto each_figure = [&](std::string_view name, std::string_view help,
                               const std::function<uint64_t(Mount)>& value) {
    out.family(name, help);
    for (Mount mount : snapshot.mounts) {
      if (is_known(mount)) out.sample(label("mount", mount.path), value(mount));
    }
  };
  const auto each_state = [&](std::string_view name, std::string_view help,
                              uint64_t spool::FileCount::* measure) {
    out.family(name, help);
    for (Mount mount : snapshot.mounts) {
      for (size_t state = 0; is_known(mount) && state < spool::kFileStateCount; ++state) {
        out.sample(label("mount", mount.path) + ',' + label("state", protocol::kStateNames.at(state)),
                   mount.spool.by_state.at(state).*measure);
      }
    }
  };
  each_state("files", "Files in the mount, by state.", &spool::FileCount::files);
  each_state("file_bytes", "Size of the files in the mount, by state.", &spool::FileCount::bytes);
  each_figure("spool_bytes", "File data in the spool.", [](Mount m) { return m.spool.spool_bytes; });
  each_figure("spool_limit_bytes", "The spool's limit; 0 if it has none.",
              [](Mount m) { return m.spool.limit_bytes; });
  each_figure("pending_operations", "Changes yet to reach the destination.",
              [](Mount m) { return m.spool.operations; });
  each_figure(
      "oldest_undelivered_age_seconds", "Age of the oldest change that waits; 0 if none does.", [&](Mount m) {
        const int64_t since_ns = m.spool.oldest_undelivered_ns;
        return since_ns == 0 ? 0 : std::max<int64_t>(snapshot.taken_ns - since_ns, 0) / std::nano::den;
      });
  each("spool_stalled", "1 while the spool is frozen, hung or deadlocked.",
       [](Mount m) { return m.is_stalled; });
  each("figures_stale", "1 while the spool's figures are the last known.",
       [](Mount m) { return m.is_stale; });
  each("missing_protections", "Protections that the receiver's release lacks.",
       [](Mount m) { return m.sender.missing_protections.size(); });
  each("paused", "1 while sending is paused.", [](Mount m) { return m.spool.paused; });
  each("connected", "1 while a link is open. Idle links close.", [](Mount m) { return m.sender.connected; });
  each("peer_failing", "1 while the peer is away or refusing.",
       [](Mount m) { return m.sender.peer_failing; });
  each("rdma", "1 if the latest link used RDMA.",
       [](Mount m) { return m.sender.transport == link::Transport::rdma; });
  each_figure("power_cut_unacknowledged", "1 while files may be missing after a power cut.",
              [](Mount m) { return m.spool.missing_since_ns != 0; });
  each("sent_bytes_total", "Payload put on the wire, repeats included.",
       [](Mount m) { return m.sender.sent_bytes; });
  each("fetched_bytes_total", "Payload fetched back.", [](Mount m) { return m.sender.fetched_bytes; });
  each("reconnects_total", "Links made after one broke.", [](Mount m) { return m.sender.reconnects; });
  each("digest_mismatches_total", "Files that arrived with a wrong digest.",
       [](Mount m) { return m.sender.mismatches; });
}

void write_addresses(Exposition& out, const Snapshot& snapshot) {
  using Address = const send::AddressStatus&;
  const auto each = [&](std::string_view name, std::string_view help,
                        const std::function<uint64_t(Address)>& value) {
    out.family(name, help);
    for (const MountSnapshot& mount : snapshot.mounts) {
      for (Address address : mount.sender.addresses) {
        out.sample(label("mount", mount.path) + ',' + label("address", link::to_string(address.way.address)),
                   value(address));
      }
    }
  };
  each("address_sent_bytes_total", "Payload sent to an address of `to`.",
       [](Address a) { return a.way.sent_bytes->load(); });
  each("address_failing", "1 while an address of `to` is paused or refused.",
       [](Address a) { return a.is_failing(); });
}

void write_completion_errors(Exposition& out, const Snapshot& snapshot) {
  out.family("completion_errors_total", "RDMA work requests that failed, by status.");
  for (const MountSnapshot& mount : snapshot.mounts) {
    for (const auto& [status, count] : mount.sender.link.completion_errors) {
      out.sample(label("mount", mount.path) + ',' + label("status", status), count);
    }
  }
}

void write_receiver(Exposition& out, const receive::ReceiverStatus& status) {
  out.single("receiver_received_bytes_total", "Payload received.", status.received_bytes);
  out.single("receiver_fetched_bytes_total", "Payload sent back.", status.fetched_bytes);
  out.single("receiver_committed_files_total", "Files published.", status.commits);
  out.single("receiver_committed_bytes_total", "Size of the files published.", status.committed_bytes);
  out.single("receiver_refusals_total", "Operations and senders refused by an export.", status.refusals);
  out.single("receiver_refused_peers_total", "Connections that proved no key.", status.link.refused_peers);
  out.single("receiver_senders", "Senders that have a link.", status.senders.size());
  out.single("receiver_waiting_senders", "Senders in line for a link.", status.waiting_senders);
  out.single("receiver_senders_missing_protections", "Linked senders whose release lacks protections.",
             std::ranges::count_if(status.senders, [](const receive::LinkedSender& sender) {
               return !sender.missing_protections.empty();
             }));

  out.family("receiver_export_free_bytes", "Free space in an export; absent while it is unusable.");
  for (const receive::ExportStatus& exported : status.exports) {
    if (exported.free_bytes) out.sample(label("export", exported.name), *exported.free_bytes);
  }
  out.family("receiver_completion_errors_total", "RDMA work requests that failed, by status.");
  for (const auto& [name, count] : status.link.completion_errors) out.sample(label("status", name), count);

  out.family("receiver_commit_duration_seconds", "Time from the end of a file to its receipt.", "histogram");
  const receive::Latencies& latencies = status.commit_latency;
  for (size_t i = 0; i < latencies.counts.size(); ++i) {
    out.sample(fmt::format("le=\"{}\"", receive::Latencies::kBoundsSeconds.at(i)), latencies.counts.at(i),
               "_bucket");
  }
  out.sample("le=\"+Inf\"", status.commits, "_bucket");
  out.sample("", latencies.sum_seconds, "_sum");
  out.sample("", status.commits, "_count");
}

}  // namespace

std::string metrics_text(const Snapshot& snapshot) {
  Exposition out;
  out.family("build_info", "Always 1; the label has the version.");
  out.sample(label("version", PENSTOCK_VERSION), 1);
  out.single("start_time_seconds", "When the daemon started, since 1970.", seconds(snapshot.started_ns));
  out.single("problems", "Problems that `penstock status` lists.", all_problems(snapshot).size());
  if (!snapshot.mounts.empty()) {
    write_mounts(out, snapshot);
    write_addresses(out, snapshot);
    write_completion_errors(out, snapshot);
  }
  if (snapshot.receiver) write_receiver(out, snapshot.receiver->status);
  return out.text();
}

}  // namespace penstock::control
