#pragma once

#include <string>
#include <string_view>

namespace penstock {

/// Any bytes as one line of valid UTF-8, safe for logs, terminals and JSON. Control characters and bytes that
/// are not UTF-8 become `\xNN` and a backslash is doubled, so different names never look alike.
std::string printable(std::string_view bytes);

/// The same for text whose names are already printable, such as a peer's message: backslashes stay single.
std::string printable_message(std::string_view bytes);

std::string to_hex(std::string_view bytes);

/// Bytes from the kernel's random generator.
std::string random_bytes(size_t count);

}  // namespace penstock
