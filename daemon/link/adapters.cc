#include "link/adapters.h"

#include <ifaddrs.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <memory>
#include <set>
#include <system_error>

#include "base/fd.h"
#include "link/socket_address.h"

namespace penstock::link {
namespace {

namespace fs = std::filesystem;

/// Deeper than a VLAN on a bridge on a bond.
constexpr int kMostLayers = 8;

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::end(entry);
       entry.increment(error))
    entries.push_back(entry->path());
  return entries;
}

/// `device` is the directory of a network interface or of an RDMA device.
void collect_nodes(const fs::path& device, std::set<int>& nodes, int layers = kMostLayers) {
  const std::string text = read_small_file(device / "device/numa_node").value_or("");
  int node = -1;
  std::from_chars(text.data(), text.data() + text.size(), node);
  if (node >= 0) nodes.insert(node);
  if (node >= 0 || layers == 0) return;
  for (const fs::path& entry : entries_of(device)) {
    if (entry.filename().string().starts_with("lower_")) collect_nodes(entry, nodes, layers - 1);
  }
}

std::string interface_with(const SocketAddress& local) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != local.family()) continue;
    SocketAddress own(entry->ifa_addr);
    own.set_port(local.port());
    const std::string label = entry->ifa_name;
    if (to_string(own) == to_string(local)) return label.substr(0, label.find(':'));
  }
  return "";
}

NumaNodes usable_among(const std::set<int>& nodes) {
  NumaNodes usable = usable_numa_nodes();
  std::erase_if(usable, [&](int node) { return !nodes.contains(node); });
  return usable;
}

}  // namespace

std::string interface_toward(const Address& peer) {
  const Result<std::vector<SocketAddress>> addresses = resolve(peer);
  if (!addresses) return "";
  // Connecting a datagram socket only looks up the route.
  const SocketAddress& remote = addresses->front();
  const Fd socket(::socket(remote.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress local;
  socklen_t size = sizeof(sockaddr_storage);
  if (!socket || ::connect(socket.get(), remote.get(), remote.size()) != 0 ||
      ::getsockname(socket.get(), local.get(), &size) != 0) {
    return "";
  }
  return interface_with(local);
}

NumaNodes numa_nodes_of_interface(const std::string& name, const std::string& sysfs) {
  std::set<int> nodes;
  if (!name.empty()) collect_nodes(fs::path(sysfs) / "class/net" / name, nodes);
  return {nodes.begin(), nodes.end()};
}

NumaNodes numa_nodes_toward(const std::vector<Address>& peers) {
  if (usable_numa_nodes().size() < 2) return {};
  std::set<int> nodes;
  for (const Address& peer : peers) {
    for (const int node : numa_nodes_of_interface(interface_toward(peer))) nodes.insert(node);
  }
  return usable_among(nodes);
}

NumaNodes numa_nodes_listening_at(const Address& address) {
  // The route to an address of this node starts from that address.
  if (address.host != "0.0.0.0" && address.host != "::") return numa_nodes_toward({address});
  if (usable_numa_nodes().size() < 2) return {};
  std::set<int> nodes;
  for (const fs::path& device : entries_of("/sys/class/infiniband")) collect_nodes(device, nodes);
  return usable_among(nodes);
}

}  // namespace penstock::link
