#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace penstock::link {

constexpr uint16_t kDefaultPort = 10480;

/// Where a daemon listens, as a person wrote it. One address serves RDMA and TCP.
struct Address {
  std::string host;  ///< A name, or an IPv4 or IPv6 address without brackets.
  uint16_t port = kDefaultPort;
  bool operator==(const Address&) const = default;
};

/// Reads HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPV6. Looks nothing up. Port 0 is accepted: to a
/// listener it means any free port.
Result<Address> parse_address(std::string_view text);

/// HOST:PORT, with brackets around an IPv6 address.
std::string to_string(const Address& address);

}  // namespace penstock::link
