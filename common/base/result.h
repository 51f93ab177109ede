#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace penstock {

/// An operating error: an errno value for programs, and for people the thing, the cause and the remedy.
struct Error {
  int code = EIO;
  std::string message;
};

using Failure = tl::unexpected<Error>;

/// A value or an Error. Bad input from a peer or a user is an Error; only a bug is a CHECK.
template <class T = void>
class [[nodiscard]] Result : public tl::expected<T, Error> {
 public:
  using tl::expected<T, Error>::expected;
};

/// The system's text for an errno value.
std::string errno_text(int code);

inline Failure fail(Error error) { return Failure(std::move(error)); }

template <class... Args>
Failure fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return fail(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

/// Fails with the current errno, whose text follows the message. The arguments must leave errno alone.
template <class... Args>
Failure fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int code = errno;
  return fail(Error{code, fmt::format(format, std::forward<Args>(args)...) + ": " + errno_text(code)});
}

namespace detail {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

template <class T>
T unwrap(Result<T>& result) {
  return std::move(*result);
}
inline void unwrap(Result<>& /*result*/) {}

}  // namespace detail
}  // namespace penstock

/// Yields the value of a Result, or returns its error from the enclosing function.
#define TRY(...)                                                   \
  __extension__({                                                  \
    auto tried = (__VA_ARGS__);                                    \
    if (!tried) return ::penstock::fail(std::move(tried.error())); \
    ::penstock::detail::unwrap(tried);                             \
  })

/// Aborts on a broken invariant, in release builds too.
#define CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::penstock::detail::check_failed(#condition, __FILE__, __LINE__))
