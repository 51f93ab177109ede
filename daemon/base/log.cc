#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

namespace penstock::log {
namespace {

spdlog::level::level_enum translate(Level level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("penstockd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
    return made;
  }();
  return instance;
}

}  // namespace

void set_level(Level level) { logger().set_level(translate(level)); }

bool enabled(Level level) { return logger().should_log(translate(level)); }

void write(Level level, std::string_view line) { logger().log(translate(level), line); }

}  // namespace penstock::log
