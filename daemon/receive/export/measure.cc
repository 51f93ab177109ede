#include "receive/export/measure.h"

#include <memory>

#include "base/digest.h"
#include "base/units.h"
#include "disk/measure.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/temporary.h"

namespace penstock::receive {

Result<> measure_export(const ExportBinding& binding, const wire::Request& request) {
  const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
  const auto directory = std::make_shared<const Directory>(TRY(access.make(binding.subdirectory, request)));
  Temporary file = TRY(Temporary::create(access, directory, request.version));
  TRY(file.give_up_name());
  const Result<> written = disk::write_noise(file.fd(), round_up(request.size_bytes, kBlockBytes),
                                             [&] { return !binding.cancelled; });
  file.discard();
  return written;
}

}  // namespace penstock::receive
