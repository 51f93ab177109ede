#pragma once

#include <string>
#include <vector>

namespace penstock::receive {

enum class Owners {
  receiver,  ///< Everything belongs to the daemon's user.
  preserve,  ///< The work is done as the user who asked for it, root as nobody. The daemon must be root.
};

struct ExportOptions {
  std::string name;
  std::string path;  ///< Never created: a missing directory may be a missing mount.
  /// Refuse everything unless a file system is mounted at `path`, whose bare directory would take files too.
  bool mount_point = false;
  bool allow_delete = false;
  bool overwrite = true;
  bool allow_fetch = true;
  /// Senders may list it, and with `allow_fetch` read what they have not sent.
  bool allow_browse = false;
  /// Hash each file from the disk before it gets its name, and not only as it arrives.
  bool read_back = false;
  std::vector<std::string> keys;  ///< The names of the keys that may use it. Empty: all.
  Owners owners = Owners::receiver;
  std::string commit_log;  ///< A JSON Lines file to append to. Empty: none.
};

}  // namespace penstock::receive
