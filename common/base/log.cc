#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

namespace penstock::log {
namespace {

spdlog::level::level_enum translate(Level level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

/// The journal adds the time itself, and takes the level from a prefix.
bool goes_to_journal() {
  static const bool answer = [] {
    const char* const stream = ::secure_getenv("JOURNAL_STREAM");
    struct stat status{};
    return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
           fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
  }();
  return answer;
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("penstockd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern(goes_to_journal() ? "%v" : "%Y-%m-%d %H:%M:%S.%e %l: %v");
    return made;
  }();
  return instance;
}

}  // namespace

void set_level(Level level) { logger().set_level(translate(level)); }

bool enabled(Level level) { return logger().should_log(translate(level)); }

void write(Level level, std::string_view line) {
  if (!goes_to_journal()) {
    logger().log(translate(level), line);
    return;
  }
  constexpr std::array kSyslogPriorities = {7, 6, 4, 3};
  logger().log(translate(level), "<{}>{}", kSyslogPriorities[static_cast<size_t>(level)], line);
}

}  // namespace penstock::log
