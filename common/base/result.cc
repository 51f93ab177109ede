#include "base/result.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace penstock {

std::string errno_text(int code) { return std::generic_category().message(code); }

void detail::check_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "penstock: internal error at %s:%d: %s does not hold. Please report it.\n", file, line,
               condition);
  std::abort();
}

}  // namespace penstock
