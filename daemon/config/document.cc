#include "config/document.h"

#include <toml++/toml.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/quantities.h"
#include "base/text.h"

namespace penstock::config {
namespace {

int line_of(const toml::node& node) { return static_cast<int>(node.source().begin.line); }

std::optional<std::string> text_of_scalar(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  if (const auto* real = node.as_floating_point()) return fmt::format("{:f}", real->get());
  if (const auto* integer = node.as_integer()) {
    return integer->flags() == toml::value_flags::format_as_octal ? fmt::format("0o{:o}", integer->get())
                                                                  : std::to_string(integer->get());
  }
  return std::nullopt;
}

Result<Setting> read_setting(std::string_view key, const toml::node& node, const std::string& file) {
  Setting setting{.key = std::string(key), .line = line_of(node), .is_list = node.is_array()};
  const auto add = [&](const toml::node& value) -> Result<> {
    std::optional<std::string> text = text_of_scalar(value);
    if (!text) {
      return mistake(
          file, setting.line,
          fmt::format("{}: a table, a date or a list of lists has no meaning here", printable(key)));
    }
    setting.values.push_back(std::move(*text));
    return {};
  };
  if (!setting.is_list) TRY(add(node));
  if (setting.is_list) {
    for (const toml::node& value : *node.as_array()) TRY(add(value));
  }
  return setting;
}

Result<Table> read_table(std::string_view name, const toml::table& source, const std::string& file) {
  Table table{.name = std::string(name), .line = line_of(source)};
  for (const auto& [key, node] : source) table.settings.push_back(TRY(read_setting(key.str(), node, file)));
  std::ranges::stable_sort(table.settings, {}, &Setting::line);
  return table;
}

std::string_view line_at(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number)
    text.remove_prefix(text.find('\n') + 1);
  return trim(text.substr(0, std::min<size_t>(text.find('\n'), 200)));
}

/// What the writer of a line that is not TOML most likely meant.
std::string hint_for(std::string_view line, std::string_view cause) {
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (has("\u201c") || has("\u201d") || has("\u2018") || has("\u2019")) return " Use straight quotes: \".";
  if (has("\u00a0")) return " It has a no-break space, as text from a web page may. Type the line again.";
  if (line.starts_with("```")) return " Remove this line, which belongs to the page that the text came from.";
  if (cause.find("redefine") != std::string_view::npos) {
    return line.starts_with('[') ? " For several mounts, exports or keys, write each as [[name]]."
                                 : " Give each key once.";
  }
  if (line.starts_with(';') || line.starts_with("//")) return " Comments begin with #.";
  if (!has("=")) return line.starts_with('[') ? "" : " Write settings as key = \"value\".";
  const std::string_view value = trim(line.substr(0, line.find('#')).substr(line.find('=') + 1));
  if (value.empty() || has("\"") || has("'") || value.starts_with('[')) return "";
  return fmt::format(" Put the value in quotes: \"{}\".", printable(value));
}

}  // namespace

Failure mistake(const std::string& file, int line, std::string_view message) {
  if (line == 0) return fail(EINVAL, "{}: {}", printable(file), message);
  return fail(EINVAL, "{}:{}: {}", printable(file), line, message);
}

Result<Document> parse_document(std::string_view text, const std::string& file) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.find('\0') != std::string_view::npos) {
    return mistake(file, 0, "the file is UTF-16, or not text. Save it as UTF-8.");
  }
  if (text.find('\r') != std::string_view::npos && text.find('\n') == std::string_view::npos) {
    return mistake(file, 0, "the lines end with CR alone. Save the file with LF or CRLF.");
  }
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::string_view line = line_at(text, error.source().begin.line);
    const bool commented_out = line.find('#') < line.find('=');
    return mistake(file, static_cast<int>(error.source().begin.line),
                   fmt::format("cannot read `{}`: {}.{}", printable_message(line),
                               printable_message(error.description()),
                               commented_out ? "" : hint_for(line, error.description())));
  }

  Document document;
  for (const auto& [key, node] : root) {
    if (node.is_table()) {
      document.tables.push_back(TRY(read_table(key.str(), *node.as_table(), file)));
    } else if (node.is_array_of_tables()) {
      for (const toml::node& table : *node.as_array()) {
        document.tables.push_back(TRY(read_table(key.str(), *table.as_table(), file)));
      }
    } else {
      document.top.settings.push_back(TRY(read_setting(key.str(), node, file)));
    }
  }
  std::ranges::stable_sort(document.top.settings, {}, &Setting::line);
  std::ranges::stable_sort(document.tables, {}, &Table::line);
  return document;
}

}  // namespace penstock::config
