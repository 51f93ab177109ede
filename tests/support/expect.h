#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <stdexcept>
#include <thread>

#include "base/clock.h"
#include "base/result.h"

namespace penstock::testing {

/// The value of a Result that must succeed. An error ends the test with its message.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return detail::unwrap(result);
}

/// The errno of a Result, or 0.
template <class T>
int code_of(const Result<T>& result) {
  return result ? 0 : result.error().code;
}

inline ::testing::AssertionResult mentions(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << '"' << text << "\" does not mention \"" << part << '"';
}

/// Whether `condition` comes true within a time that no loaded machine needs.
inline bool comes_true(const std::function<bool()>& condition) {
  const Instant deadline = steady_time() + std::chrono::seconds(60);
  while (!condition()) {
    if (steady_time() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace penstock::testing
