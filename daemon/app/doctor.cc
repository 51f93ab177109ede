#include "app/doctor.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "app/durability.h"
#include "app/node_checks.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/frame_socket.h"
#include "config/config.h"
#include "fuse/mount_point.h"
#include "link/rdma_support.h"
#include "receive/export/mount_record.h"
#include "send/peer_check.h"
#include "spool/api/spool.h"

namespace penstock {
namespace {

using Grade = Finding::Grade;
using link::TransportChoice;

/// Less than this is as good as full.
constexpr uint64_t kLeastFreeBytes = 16 * kMiB;

Result<> check_export_mount(const std::string& state_directory, const receive::ExportOptions& exported) {
  return TRY(receive::MountRecord::open(state_directory, exported))->inspect();
}

std::string describe(const link::RdmaPort& port) {
  return fmt::format("{} port {} ({}, {}{})", port.device, port.port, port.fabric, port.state,
                     port.mtu_bytes == 0 ? "" : fmt::format(", MTU {}", port.mtu_bytes));
}

class Doctor {
 public:
  Doctor(config::Config config, const std::function<void(const Finding&)>& report)
      : config_(std::move(config)),
        report_(report),
        running_(protocol::FrameSocket::connect(config_.socket)) {}

  void run() {
    const Result<std::vector<link::Key>> keys = config::load_keys(config_);
    judge("key", keys, "readable, and private");
    check_space("state", config_.state_dir, true);
    check_socket();
    if (!config_.mounts.empty()) judge("fuse", check_fuse(config_), "available");
    check_io_uring();
    check_rdma();
    for (const config::Mount& mount : config_.mounts) {
      judge("mount", running_ ? fuse::check_mount_point_is_empty(mount.path) : check_mount_point(mount.path),
            printable(mount.path));
      check_spool(mount);
      if (keys) check_peers(mount, *keys);
    }
    if (config_.receive) check_receiver(*config_.receive);
  }

 private:
  void say(Grade grade, std::string_view check, std::string message) const {
    report_({grade, std::string(check), std::move(message)});
  }

  template <class T>
  void judge(std::string_view check, const Result<T>& result, std::string if_well,
             Grade if_not = Grade::failure) const {
    if (result) {
      say(Grade::ok, check, std::move(if_well));
    } else {
      say(if_not, check, result.error().message);
    }
  }

  std::optional<uint64_t> check_space(std::string_view check, const std::string& path,
                                      bool may_be_missing) const {
    const Result<uint64_t> space = writable_space(path, may_be_missing);
    if (!space) {
      say(Grade::failure, check,
          space.error().message + ". Create or mount that directory for the daemon's user.");
    } else if (*space < kLeastFreeBytes) {
      say(Grade::failure, check,
          fmt::format("{} has only {} free. Make room.", printable(path), format_bytes(*space)));
    } else {
      say(Grade::ok, check, fmt::format("{} has {} free", printable(path), format_bytes(*space)));
      return *space;
    }
    return std::nullopt;
  }

  void check_socket() const {
    if (running_) {
      say(Grade::ok, "socket", "a daemon answers at " + printable(config_.socket));
      return;
    }
    const Result<uint64_t> space = writable_space(std::string(parent_of(config_.socket)), true);
    if (!space) {
      say(Grade::failure, "socket", space.error().message + ". Choose another `socket`.");
      return;
    }
    say(Grade::ok, "socket", "no daemon is running at " + printable(config_.socket));
  }

  void check_spool(const config::Mount& mount) const {
    if (const Result<> usable = spool::Spool::check(mount.spool); !usable) {
      say(Grade::failure, "spool", usable.error().message);
      return;
    }
    const std::optional<uint64_t> free_bytes = check_space("spool", mount.spool.directory, true);
    if (is_in_memory(mount.spool.directory)) {
      say(Grade::warning, "spool",
          "it is in memory, so a reboot loses all that is not delivered, even if it was synced. Put `spool` "
          "on a disk.");
    }
    if (!free_bytes || *free_bytes >= mount.spool.limit_bytes) return;
    say(Grade::warning, "spool",
        fmt::format(
            "less is free than the spool_limit of {}. Unless the spool holds the rest already, the disk "
            "will fill first: lower the limit, or make room.",
            format_bytes(mount.spool.limit_bytes)));
  }

  void check_io_uring() const {
    const disk::Method wanted = config_.receive ? config_.receive->disk : config_.mounts.front().send.disk;
    if (wanted == disk::Method::plain) {
      say(Grade::ok, "io_uring", "switched off; plain calls are used");
      return;
    }
    const auto loop = EventLoop::create();
    const auto pool = BufferPool::create(link::kMaxPayloadBytes, link::Settings().window);
    if (!loop || !pool) {
      say(Grade::failure, "io_uring", (loop ? pool.error() : loop.error()).message);
      return;
    }
    const disk::EngineInfo info =
        disk::Engine::create(**loop, {.method = wanted, .pools = {pool->get()}})->info();
    if (info.note.empty()) {
      say(Grade::ok, "io_uring", "available, with registered buffers");
    } else {
      say(Grade::warning, "io_uring", info.note);
    }
  }

  static Grade grade_without_rdma(const link::Settings& link) {
    return link.transport == TransportChoice::rdma ? Grade::failure : Grade::warning;
  }

  void check_rdma() {
    uint64_t locked_bytes = 0;
    Grade grade = Grade::ok;
    const auto count_in = [&](const link::Settings& link, link::Role role) {
      if (link.transport == TransportChoice::tcp) return;
      locked_bytes += link::pool_bytes(link, role);
      grade = std::max(grade, grade_without_rdma(link));
    };
    for (const config::Mount& mount : config_.mounts) count_in(mount.send.link, link::Role::sending);
    if (config_.receive) count_in(config_.receive->link, link::Role::receiving);
    if (grade == Grade::ok) {
      say(Grade::ok, "rdma", "not used: the configuration asks for TCP");
      return;
    }

    judge("memlock", link::check_locked_memory(locked_bytes), format_bytes(locked_bytes) + " can be locked",
          grade);
    const Result<std::vector<link::RdmaPort>> ports = link::rdma_ports();
    if (!ports) {
      say(grade, "rdma", ports.error().message);
      return;
    }
    has_rdma_ = std::ranges::any_of(*ports, &link::RdmaPort::active);
    for (const link::RdmaPort& port : *ports) {
      // A spare port that is down harms nobody; the checks of the addresses tell if it is needed.
      say(has_rdma_ ? Grade::ok : grade, "rdma",
          describe(port) + (has_rdma_ ? "" : ". Check its cable, its interface and the subnet manager."));
    }
  }

  void check_route(const link::Settings& link, const link::Address& address,
                   Result<link::RdmaPort> (*find_port)(const link::Address&)) const {
    if (!has_rdma_ || link.transport == TransportChoice::tcp) return;
    const Result<link::RdmaPort> port = find_port(address);
    if (!port) {
      say(grade_without_rdma(link), "route", port.error().message);
      return;
    }
    say(port->active ? Grade::ok : grade_without_rdma(link), "route",
        fmt::format("{} is on {}{}", link::to_string(address), describe(*port),
                    port->active ? "" : ". Bring that port up."));
  }

  void check_peers(const config::Mount& mount, const std::vector<link::Key>& keys) const {
    send::Options options = mount.send;
    options.keys = config::keys_for(mount, keys);
    std::optional<link::Address> first;
    std::string first_receiver;
    for (const link::Address& address : options.peers) {
      const std::string name = printable(link::to_string(address) + '/' + mount.spool.destination);
      const std::optional<std::string> receiver =
          check_peer(options, address, name, mount.spool.shows_destination);
      if (!receiver) continue;
      if (!first) {
        first = address;
        first_receiver = *receiver;
      } else if (!receiver->empty() && *receiver == first_receiver) {
        say(Grade::ok, "storage",
            fmt::format("{} is the same receiver as {}", name, link::to_string(*first)));
      } else {
        judge("storage", send::check_same_storage(options, *first, address),
              fmt::format("{} is the same storage as at {}", name, link::to_string(*first)));
      }
    }
  }

  /// The receiver's id, if it is fit for use.
  std::optional<std::string> check_peer(const send::Options& options, const link::Address& address,
                                        const std::string& name, bool browses) const {
    check_route(options.link, address, link::rdma_port_for_dialing);
    const Result<send::PeerReport> peer = send::check_peer(options, address);
    if (!peer) {
      say(Grade::failure, "peer", name + ": " + peer.error().message);
      return std::nullopt;
    }
    if (peer->free_bytes < kLeastFreeBytes) {
      say(Grade::failure, "peer",
          fmt::format("{} has only {} free. Make room there.", name, format_bytes(peer->free_bytes)));
      return std::nullopt;
    }
    say(Grade::ok, "peer",
        fmt::format("{} takes the key over {}, and has {} free; a message of {} has passed", name,
                    peer->transport == link::Transport::rdma ? "RDMA" : "TCP", format_bytes(peer->free_bytes),
                    format_bytes(peer->payload_bytes)));
    if (has_rdma_ && !peer->fallback_reason.empty())
      say(Grade::warning, "peer", name + ": " + peer->fallback_reason);
    // An older receiver does not say.
    if (peer->file_system != FileSystemKind::unknown) report_(judge_durability(name, peer->file_system));
    if (browses && !peer->allow_browse)
      say(Grade::failure, "view",
          name +
              " does not let the mount show the destination. Set allow_browse = true on the receiver, or "
              "view = \"own\" here.");
    return peer->receiver_id;
  }

  void check_receiver(const receive::Options& options) const {
    const Result<> bound = check_listen(options.listen);
    const bool is_ours = running_ && !bound && bound.error().code == EADDRINUSE;
    judge("listen", is_ours ? Result<>() : bound, link::to_string(options.listen));
    check_route(options.link, options.listen, link::rdma_port_for_listening);
    for (const receive::ExportOptions& exported : options.exports) {
      if (check_space("export", exported.path, false)) {
        const Result<> placed = check_export_mount(options.state_directory, exported);
        if (!placed) say(Grade::failure, "export", placed.error().message);
        if (const Result<Fd> root = open_path(exported.path, O_PATH); root && placed)
          report_(judge_durability(printable(exported.path), file_system_of(root->get())));
      }
      if (exported.owners == receive::Owners::preserve && ::geteuid() != 0) {
        say(Grade::failure, "export",
            printable(exported.name) + ": owners = \"preserve\" needs a daemon that runs as root.");
      }
    }
  }

  const config::Config config_;
  const std::function<void(const Finding&)>& report_;
  const bool running_;
  bool has_rdma_ = false;
};

}  // namespace

void examine(const std::string& config_file, const std::function<void(const Finding&)>& report) {
  Result<config::Config> config = config::read(config_file);
  if (!config) {
    report({Grade::failure, "config", config.error().message});
    return;
  }
  const Result<> sound = config::resolve_places(*config);
  if (!sound) {
    report({Grade::failure, "config", sound.error().message});
    return;
  }
  config::put_rdma_first(*config);
  report({Grade::ok, "config", printable(config->file)});
  Doctor(std::move(*config), report).run();
}

}  // namespace penstock
