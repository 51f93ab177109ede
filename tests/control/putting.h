#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "served.h"

namespace penstock::testing {

/// A few sources, and a client that puts them into a fake mount.
class Putting : public Served {
 protected:
  Putting() {
    options.on_failure = [this](const std::string& message) { failures += message + '\n'; };
    must(make_directories(source + "/d/empty", 0755));
    for (const char* name : {"/a", "/b", "/d/a"}) write_file(source + name, name);
  }

  bool put(std::vector<std::string> names, const std::string& destination) {
    for (std::string& name : names) name.insert(0, source + '/');
    return daemon.put(names, in_mount(destination), options).succeeded();
  }
  Calls sent() {
    Calls paths;
    for (const std::string& call : mount.calls()) {
      if (call.starts_with("put ")) paths.push_back(call.substr(4));
    }
    return paths;
  }
  bool kept(const std::string& name) const {
    struct stat status{};
    return ::lstat((source + '/' + name).c_str(), &status) == 0;
  }

  const std::string source = root + "/source";
  client::PutOptions options;
  std::string failures;
};

}  // namespace penstock::testing
