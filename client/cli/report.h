#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "penstock/client.h"

namespace penstock::cli {

/// The members of a JSON object, in the order in which they are added.
class JsonMembers {
 public:
  /// `json` goes in as it is.
  JsonMembers& add(std::string_view key, std::string_view json);
  JsonMembers& add_number(std::string_view key, uint64_t number) { return add(key, std::to_string(number)); }
  JsonMembers& add_flag(std::string_view key, bool flag) { return add(key, flag ? "true" : "false"); }
  /// Printable text, or null if it is empty.
  JsonMembers& add_text(std::string_view key, std::string_view text);
  /// Any bytes: readable under `key`, and exact under `key`_base64.
  JsonMembers& add_path(std::string_view key, std::string_view path);
  JsonMembers& add_list(std::string_view key, const std::vector<std::string>& items);

  const std::string& text() const { return text_; }
  std::string object() const { return '{' + text_ + '}'; }

 private:
  std::string text_;
};

JsonMembers as_json(const client::Receipt& file);
JsonMembers as_json(const std::string& path, const std::string& message);

/// How a command ends. People get its troubles on standard error. With --json, standard output is one object:
/// the files as they come, and then the troubles again with the outcome.
class Report {
 public:
  /// Runs `command`, and ends the object even if that throws.
  static Exit of(const Arguments& arguments, const std::function<Exit(Report&)>& command);

  /// Prints `text`, unless JSON is wanted.
  void say(std::string_view text) const;
  /// The same, and otherwise lists the file.
  void add_file(const JsonMembers& file, std::string_view text);
  void add_failure(const JsonMembers& failure, std::string_view message);
  void add_failure(const std::string& path, const std::string& message) {
    add_failure(as_json(path, message), message);
  }
  void add_warning(const std::string& path, const std::string& message);
  JsonMembers& outcome() { return outcome_; }

  /// As the free function.
  Exit for_each_path(const std::function<void(const client::Client::Scope&)>& step);

 private:
  explicit Report(const Arguments& arguments) : arguments_(arguments) {}
  void end(bool is_ok, std::string_view error);

  const Arguments& arguments_;
  bool has_files_ = false;
  std::vector<std::string> failures_;
  std::vector<std::string> warnings_;
  JsonMembers outcome_;
};

/// Adds what was left to the outcome, and complains of it if time has run out.
void report_rest(Report& report, bool timed_out, const client::Progress& left);

}  // namespace penstock::cli
