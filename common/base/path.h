#pragma once

// Lexical work on paths. Inside a mount or an export a path is relative, has no empty, "." or ".." component,
// and may hold any byte but NUL; the root is the empty path.

#include <cstddef>
#include <string>
#include <string_view>

namespace penstock {

constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxPathBytes = 4095;

/// Names that begin with this belong to the receiver's temporaries, and no sender may use them.
constexpr std::string_view kTemporaryPrefix = ".penstock-tmp-";
/// Directories whose names begin with this are one spool's own, such as one that has yet to get its name. No
/// receiver refuses them or sweeps them away.
constexpr std::string_view kHiddenPrefix = ".penstock-tmp.";

inline bool is_reserved_name(std::string_view name) {
  return name.starts_with(kTemporaryPrefix) || name.starts_with(kHiddenPrefix);
}

/// All before the last slash; empty if there is none.
std::string_view parent_of(std::string_view path);

/// All after the last slash.
std::string_view name_of(std::string_view path);

std::string join_path(std::string_view directory, std::string_view name);

/// Removes the first component from `path` and returns it.
std::string_view pop_component(std::string_view& path);

/// Whether `path` is `directory` or lies below it.
bool is_within(std::string_view path, std::string_view directory);

}  // namespace penstock
