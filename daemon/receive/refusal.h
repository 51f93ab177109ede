#pragma once

// Why a receiver says no, in words for the sender's user.

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "receive/export/export_options.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Finds the export for a greeting from the holder of `key_name`, and returns its index.
Result<size_t> choose_export(const std::vector<ExportOptions>& exports, const wire::Hello& hello,
                             const std::string& key_name);

/// Checks what can be checked without the disk, and makes the paths relative to the export.
Result<> admit_request(const ExportOptions& options, std::string_view subdirectory, wire::Request& request);

/// Says what failed where. A cause that does not end with a sentence of its own gets the usual remedy.
Error explain(const ExportOptions& options, const wire::Request& request, const Error& cause);

}  // namespace penstock::receive
