#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "link/address.h"

namespace penstock::link {

/// An IPv4 or IPv6 address with a port, as both sockets and rdma_cm take it.
class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const sockaddr* address);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  socklen_t size() const;
  int family() const { return storage_.ss_family; }
  uint16_t port() const;
  void set_port(uint16_t port);
  bool is_loopback() const;

 private:
  sockaddr_storage storage_{};
};

std::string to_string(const SocketAddress& address);

/// The first few addresses of a host, at least one. Blocks for as long as the name service does.
Result<std::vector<SocketAddress>> resolve(const Address& address);

/// The same without blocking: fails if the host is a name.
Result<std::vector<SocketAddress>> resolve_numeric(const Address& address);

}  // namespace penstock::link
