#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace penstock {

/// Any bytes as one line of valid UTF-8, safe for logs, terminals and JSON. Control characters and bytes that
/// are not UTF-8 become `\xNN` and a backslash is doubled, so different names never look alike.
std::string printable(std::string_view bytes);

/// The same for text whose names are already printable, such as a peer's message: backslashes stay single.
std::string printable_message(std::string_view bytes);

/// Printable text as a JSON string, with its quotes.
std::string json_string(std::string_view printable_text);
/// A JSON object of such keys and values, without spaces.
std::string json_object(const std::map<std::string, std::string>& members);

/// For exec(3). It points into `words`.
std::vector<char*> argument_vector(std::vector<std::string>& words);

std::string to_hex(std::string_view bytes);
std::string to_base64(std::string_view bytes);

/// Bytes from the kernel's random generator.
std::string random_bytes(size_t count);

}  // namespace penstock
