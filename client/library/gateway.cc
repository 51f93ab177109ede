#include "library/gateway.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"
#include "common/control/paths.h"
#include "library/comparer.h"
#include "library/mounts.h"

namespace penstock::client {
namespace {

/// Long enough for a `serve` that was started a moment before.
constexpr Duration kPatienceWithAddress = std::chrono::milliseconds(2500);

struct Address {
  std::string of_export;
  std::string whole;
};

Result<Address> parse_address(const std::string& text) {
  std::string_view rest = std::string_view(text).substr(
      protocol::is_address(text) ? protocol::kAddressScheme.size() : text.size());
  const std::string_view host = pop_component(rest);
  Address address{.whole = std::string(protocol::kAddressScheme).append(host)};
  while (!rest.empty()) {
    const std::string_view name = pop_component(rest);
    if (name == "..") return fail(EINVAL, "{} has \"..\" in it. Write the path without.", printable(text));
    if (name.empty() || name == ".") continue;
    address.whole = join_path(address.whole, name);
    if (address.of_export.empty()) address.of_export = address.whole;
  }
  if (host.empty() || address.of_export.empty() || text.find('\0') != std::string::npos) {
    return fail(
        EINVAL,
        "{} is not penstock://HOST[:PORT]/EXPORT/PATH. `penstock serve` prints the address of its export.",
        printable(text));
  }
  return address;
}

Result<std::string> export_of(const std::vector<std::string>& addresses) {
  std::string first = TRY(parse_address(addresses.front())).of_export;
  for (const std::string& address : addresses) {
    if (TRY(parse_address(address)).of_export != first)
      return fail(EXDEV, "{} is not in {}. Give each export a command of its own.", printable(address),
                  printable(first));
  }
  return first;
}

/// The same however the paths are spelt.
Result<std::string> name_of_command(const Gateway::Request& request) {
  Hash hash;
  for (const std::string& path : request.remote) hash.update(bytes_of(TRY(parse_address(path)).whole + '\0'));
  for (const std::string& path : request.local)
    hash.update(bytes_of(protocol::resolve_fully(path).value_or(path) + '\0'));
  return hash.digest().hex();
}

bool make_contact(const Gateway& gateway, bool is_patient, Progress& progress) {
  const Instant began = steady_time();
  Comparer comparer(gateway, [&](const protocol::Reply& reply) {
    progress = from_message(reply.progress());
    if (!is_patient && !progress.obstacles.empty() && steady_time() - began > kPatienceWithAddress)
      throw Error(EHOSTUNREACH, progress.obstacles.front());
    gateway.note(reply);
  });
  return comparer.compare_all({{.path = gateway.mounts.front().path, .mode = S_IFDIR}}).has_value();
}

}  // namespace

std::optional<Gateway> Gateway::open(const Request& request, Progress& progress) {
  Gateway gateway{
      .socket = request.socket, .deadline = request.deadline, .on_progress = request.patience.on_progress};
  for (const std::string& path : request.local) {
    if (protocol::is_address(path)) or_throw(protocol::resolve_fully(path));
  }
  if (std::ranges::none_of(request.remote, protocol::is_address)) {
    if (!request.direct.key_file.empty() || request.direct.encrypt || !request.sums.empty()) {
      throw Error(EINVAL, fmt::format("--key, --encrypt and --checksum are for a penstock:// address, and {} "
                                      "is none. A mount has them in its configuration.",
                                      printable(request.remote.empty() ? "" : request.remote.front())));
    }
    std::vector<std::string> paths = request.remote;
    paths.insert(paths.end(), request.local.begin(), request.local.end());
    std::optional<std::vector<Mount>> mounts =
        await_mounts(request.socket, paths, OnStall::fail, request.deadline, progress, gateway.on_progress);
    if (!mounts) return std::nullopt;
    gateway.mounts = std::move(*mounts);
    return gateway;
  }

  const std::string export_address = or_throw(export_of(request.remote));
  if (request.direct.key_file.empty())
    throw Error(EINVAL, "a penstock:// address needs --key FILE, with the key that its receiver has");
  gateway.sender = std::make_unique<DirectSender>(export_address, request.direct, request.sums,
                                                  or_throw(name_of_command(request)));
  gateway.socket = gateway.sender->socket();
  gateway.mounts = fetch_mounts(gateway.socket);
  if (!make_contact(gateway, request.waits_for_contact || request.deadline, progress)) return std::nullopt;
  return gateway;
}

Result<std::string> Gateway::resolve(const std::string& path) const {
  if (is_direct()) return TRY(parse_address(path)).whole;
  return protocol::resolve_fully(path);
}

void Gateway::note(const protocol::Reply& reply) const {
  if (reply.has_progress() && on_progress) on_progress(from_message(reply.progress()));
}

Result<> Gateway::ask(const protocol::Request& request,
                      const std::function<void(const protocol::Reply&)>& take) const {
  const Result<bool> is_answered = catching([&] {
    return converse(socket, request, deadline, [&](const protocol::Reply& reply) {
      note(reply);
      take(reply);
    });
  });
  if (!is_answered && is_answered.error().code == protocol::kGone) throw_error(is_answered.error());
  if (!TRY(is_answered)) return out_of_time();
  return {};
}

}  // namespace penstock::client
