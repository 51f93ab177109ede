#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "common/control/paths.h"
#include "control/server.h"
#include "fake_host.h"
#include "penstock/client.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {

/// A control socket before two fake mounts, and a client for it.
class Served : public ::testing::Test {
 protected:
  explicit Served(control::Limits limits = {}) {
    must(make_directories(mount.path(), 0755));
    must(make_directories(other.path(), 0755));
    server = must(control::Server::bind(socket, limits));
    must(server->start(host));
  }

  std::string in_mount(std::string_view name) const { return mount.path() + '/' + std::string(name); }

  TempDir dir;
  const std::string root = must(protocol::resolve_fully(dir.path()));
  const std::string socket = root + "/run/control.sock";
  FakeHost host;
  FakeMount& mount = host.all.emplace_back(root + "/mount");
  FakeMount& other = host.all.emplace_back(root + "/mount2");
  std::unique_ptr<control::Server> server;
  client::Client daemon{socket};
};

/// The message of the client::Error that `call` throws.
inline std::string complaint_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const client::Error& error) {
    return error.what();
  }
  return "(it succeeded)";
}

using Calls = std::vector<std::string>;

}  // namespace penstock::testing
