#include "spool/names/hidden_names.h"

#include <charconv>

#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {

std::string hidden_text_for(const Transaction& tx, Id name) {
  return fmt::format("{}{:.16}-{}", kHiddenPrefix, to_hex(tx.meta().writer_id), name);
}

Id name_hidden_as(std::string_view text) {
  if (!text.starts_with(kHiddenPrefix)) return 0;
  text.remove_prefix(text.rfind('-') + 1);
  Id name = 0;
  std::from_chars(text.data(), text.data() + text.size(), name);
  return name;
}

std::vector<Id> hidden_names_in(std::string_view path) {
  std::vector<Id> names;
  if (path.find(kHiddenPrefix) == std::string_view::npos) return names;
  while (!path.empty()) {
    if (const Id name = name_hidden_as(pop_component(path))) names.push_back(name);
  }
  return names;
}

std::string shown_path(Transaction& tx, std::string_view path) {
  if (path.find(kHiddenPrefix) == std::string_view::npos) return std::string(path);
  std::string shown;
  while (!path.empty()) {
    std::string text(pop_component(path));
    if (const Id id = name_hidden_as(text)) {
      if (const std::optional<Name> name = tx.names.find(id)) {
        text = name->text;
      } else if (const std::optional<Step> reveal = tx.steps.reveal_of(id)) {
        text = name_of(reveal->path);
      }
    }
    shown = join_path(shown, text);
  }
  return shown;
}

}  // namespace penstock::spool
