#include "link/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>
#include <vector>

#include "base/text.h"
#include "link/socket_address.h"

namespace penstock::link {
namespace {

constexpr size_t kMaxHostBytes = 253;
/// A dialer tries each in turn, so this bounds the length of an attempt.
constexpr size_t kMaxAddresses = 4;

bool is_name(std::string_view host) {
  return !host.empty() && host.size() <= kMaxHostBytes && std::ranges::all_of(host, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
}

bool is_ipv6(std::string_view host) {
  const size_t zone = host.find('%');
  if (zone != std::string_view::npos && !is_name(host.substr(zone + 1))) return false;
  in6_addr ignored{};
  return host.find('\0') == std::string_view::npos &&
         ::inet_pton(AF_INET6, std::string(host.substr(0, zone)).c_str(), &ignored) == 1;
}

Result<std::vector<SocketAddress>> look_up(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (code != 0) {
    return fail(EHOSTUNREACH, "cannot resolve the host name {}: {}. Check its spelling, DNS and /etc/hosts.",
                printable(address.host), code == EAI_SYSTEM ? errno_text(errno) : ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (; found != nullptr && addresses.size() < kMaxAddresses; found = found->ai_next) {
    addresses.emplace_back(found->ai_addr);
  }
  return addresses;
}

}  // namespace

Result<Address> parse_address(std::string_view text) {
  if (is_ipv6(text)) return Address{std::string(text)};
  const bool bracketed = text.starts_with('[');
  const size_t host_end = text.find(bracketed ? ']' : ':');
  const std::string_view host = bracketed ? text.substr(1, host_end - 1) : text.substr(0, host_end);
  const std::string_view rest = text.substr(std::min(text.size(), host.size() + (bracketed ? 2 : 0)));
  const bool host_valid = bracketed ? host_end != std::string_view::npos && is_ipv6(host) : is_name(host);
  if (!host_valid || !(rest.empty() || rest.starts_with(':'))) {
    return fail(EINVAL, "\"{}\" is not an address. Write HOST, HOST:PORT or [IPV6]:PORT.", printable(text));
  }
  Address address{std::string(host)};
  if (rest.empty()) return address;
  const char* const end = rest.data() + rest.size();
  const auto parsed = std::from_chars(rest.data() + 1, end, address.port);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    return fail(EINVAL, "the port in \"{}\" is not a number up to 65535.", printable(text));
  }
  return address;
}

std::string to_string(const Address& address) {
  if (address.host.find(':') != std::string::npos) return fmt::format("[{}]:{}", address.host, address.port);
  return fmt::format("{}:{}", address.host, address.port);
}

SocketAddress::SocketAddress(const sockaddr* address) {
  storage_.ss_family = address->sa_family;
  std::memcpy(&storage_, address, size());
}

socklen_t SocketAddress::size() const {
  return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

// The port has the same place in both families.
uint16_t SocketAddress::port() const { return ntohs(reinterpret_cast<const sockaddr_in*>(get())->sin_port); }
void SocketAddress::set_port(uint16_t port) { reinterpret_cast<sockaddr_in*>(get())->sin_port = htons(port); }

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in*>(get())->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
           IN_LOOPBACKNET;
  const in6_addr& host = reinterpret_cast<const sockaddr_in6*>(get())->sin6_addr;
  constexpr size_t kMappedAt = 12;
  return IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[kMappedAt] == IN_LOOPBACKNET);
}

std::string to_string(const SocketAddress& address) {
  char host[NI_MAXHOST] = "?";
  ::getnameinfo(address.get(), address.size(), host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  return to_string(Address{host, address.port()});
}

Result<std::vector<SocketAddress>> resolve(const Address& address) { return look_up(address, 0); }

Result<std::vector<SocketAddress>> resolve_numeric(const Address& address) {
  return look_up(address, AI_NUMERICHOST);
}

}  // namespace penstock::link
