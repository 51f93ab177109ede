#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace penstock {

/// " Did you mean `NAME`?" if one of `names` is near `typed`; otherwise empty.
std::string suggestion(std::string_view typed, const std::vector<std::string_view>& names);

}  // namespace penstock
