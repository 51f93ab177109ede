#pragma once

#include <memory>
#include <string>

#include "spool/api/admin.h"
#include "spool/api/options.h"
#include "spool/view/lookups.h"
#include "spool/view/remote_files.h"

namespace penstock::spool {

struct GetParts {
  const Options& options;
  Lookups::Parts view;
  const OpenFiles& open_files;
  Lookups& lookups;
  RemoteFiles& remote;
};

/// See Admin::get().
Result<std::unique_ptr<Get>> begin_get(const GetParts& parts, const Caller& caller, const std::string& path);

}  // namespace penstock::spool
