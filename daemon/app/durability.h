#pragma once

#include <string_view>

#include "app/doctor.h"
#include "base/file_system_kind.h"

namespace penstock {

/// Names the file system of the export `place`, and says what a delivered file survives there.
Finding judge_durability(std::string_view place, FileSystemKind kind);

}  // namespace penstock
