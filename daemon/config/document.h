#pragma once

// A TOML file reduced to what the configuration needs: tables of keys whose values are text. That a number or
// a truth value was typed with or without quotes makes no difference from here on.

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace penstock::config {

struct Setting {
  std::string key;
  int line = 0;
  std::vector<std::string> values;  ///< Exactly one unless `is_list`.
  bool is_list = false;
};

struct Table {
  std::string name;  ///< Empty for the top of the file.
  int line = 0;
  std::vector<Setting> settings;  ///< In the order of the file.
};

struct Document {
  Table top;
  std::vector<Table> tables;  ///< `[name]` and `[[name]]` alike, in the order of the file.
};

Result<Document> parse_document(std::string_view text, const std::string& file);

/// "FILE:LINE: MESSAGE", without the line if it is 0.
Failure mistake(const std::string& file, int line, std::string_view message);

}  // namespace penstock::config
