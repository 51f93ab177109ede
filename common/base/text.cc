#include "base/text.h"

#include <openssl/evp.h>
#include <sys/random.h>

#include <array>
#include <cstdint>

#include "base/result.h"

namespace penstock {
namespace {

/// The length of the well-formed, printable character at the start of `text`, or 0.
size_t character_bytes(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc0 || lead >= 0xf8) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3f);
  }
  // Below these lie overlong forms and, for two bytes, the C1 controls.
  constexpr std::array<uint32_t, 3> kLeast = {0xa0, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point >= kLeast[length - 2] && point <= 0x10ffff && !surrogate ? length : 0;
}

std::string escape(std::string_view bytes, bool double_backslash) {
  // Callers pass the result to fail_errno.
  const int saved_errno = errno;
  std::string text;
  while (!bytes.empty()) {
    const size_t length = character_bytes(bytes);
    if (double_backslash && bytes[0] == '\\') text += '\\';
    text += length > 0 ? bytes.substr(0, length) : "\\x" + to_hex(bytes.substr(0, 1));
    bytes.remove_prefix(length > 0 ? length : 1);
  }
  errno = saved_errno;
  return text;
}

}  // namespace

std::string printable(std::string_view bytes) { return escape(bytes, true); }

std::string printable_message(std::string_view bytes) { return escape(bytes, false); }

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const char byte : bytes) hex += {kDigits[(byte >> 4) & 0xf], kDigits[byte & 0xf]};
  return hex;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string json_string(std::string_view printable_text) {
  std::string quoted = "\"";
  for (const char character : printable_text) {
    if (character == '"' || character == '\\') quoted += '\\';
    quoted += character;
  }
  return quoted + '"';
}

std::string json_object(const std::map<std::string, std::string>& members) {
  std::string object = "{";
  for (const auto& [key, value] : members)
    object.append(object.size() > 1 ? "," : "")
        .append(json_string(key))
        .append(":")
        .append(json_string(value));
  return object + '}';
}

std::vector<char*> argument_vector(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = ::getrandom(bytes.data() + filled, count - filled, 0);
    CHECK(got > 0 || errno == EINTR);
    if (got > 0) filled += got;
  }
  return bytes;
}

}  // namespace penstock
