#pragma once

// The little of SQLite that the ledger needs. Not thread-safe.

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/digest.h"

struct sqlite3;
struct sqlite3_stmt;

namespace penstock::spool::sqlite {

/// Thrown by every call here and caught by Ledger::transact(), which rolls back: a transaction has no use for
/// handling its statements' errors one by one.
class Exception : public std::runtime_error {
 public:
  Exception(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  /// An errno value.
  int code() const { return code_; }

 private:
  int code_;
};

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

/// A list of these is stored as its bytes, in the node's own order.
template <class T>
concept Packed = std::has_unique_object_representations_v<T>;

/// One run of a prepared statement. Strings are blobs, so that any name is stored and ordered as bytes.
class Statement {
 public:
  explicit Statement(sqlite3_stmt* statement) : statement_(statement) {}
  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  ~Statement();

  /// Binds the parameters in order.
  template <class... Values>
  Statement& bind(const Values&... values) {
    (bind_next(values), ...);
    return *this;
  }

  /// Moves to the next row, if there is one.
  bool step();

  /// Reads the row's columns in order.
  template <class... Values>
  void read(Values&... values) const {
    int column = 0;
    (read_column(column++, values), ...);
  }

 private:
  template <Number T>
  void bind_next(T value) {
    bind_integer(static_cast<int64_t>(value));
  }
  template <Number T>
  void bind_next(std::optional<T> value) {
    bind_integer(value ? static_cast<int64_t>(*value) : -1);
  }
  void bind_next(std::string_view value);
  void bind_next(const std::optional<Digest>& value) { bind_next(value ? value->raw() : ""); }
  template <Packed T>
  void bind_next(const std::vector<T>& values) {
    bind_next(text_of(std::as_bytes(std::span(values))));
  }
  void bind_integer(int64_t value);

  template <Number T>
  void read_column(int column, T& value) const {
    value = static_cast<T>(integer(column));
  }
  template <Number T>
  void read_column(int column, std::optional<T>& value) const {
    value = integer(column) < 0 ? std::nullopt : std::optional(static_cast<T>(integer(column)));
  }
  void read_column(int column, std::string& value) const { value = blob(column); }
  void read_column(int column, std::optional<Digest>& value) const { value = Digest::from_raw(blob(column)); }
  template <Packed T>
  void read_column(int column, std::vector<T>& values) const {
    const std::string_view bytes = blob(column);
    values.resize(bytes.size() / sizeof(T));
    if (!values.empty()) bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  }
  int64_t integer(int column) const;
  std::string_view blob(int column) const;

  sqlite3_stmt* statement_;
  int bound_ = 0;
};

enum class Access {
  own,      ///< Create it if need be, and lock it against other processes.
  inspect,  ///< Only read, with no lock and no file made beside it. What is in its log goes unseen.
};

class Database {
 public:
  explicit Database(const std::string& path, Access access = Access::own);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  /// Runs statements that take no parameters.
  void script(const char* sql);

  /// The statement `head` + `tail`, prepared once. Both strings must live for ever: their addresses are the
  /// key. It must not be running already.
  Statement prepare(const char* head, const char* tail = "");

  /// The statement that `text_of(variant)` gives, prepared once for each `family` and `variant`.
  Statement prepare_variant(const char* family, uint64_t variant, std::string (*text_of)(uint64_t));

  template <class... Values>
  void run(const char* sql, const Values&... values) {
    prepare(sql).bind(values...).step();
  }

  /// The first column of the first row; 0 if there is none or it is NULL.
  template <class... Values>
  int64_t number(const char* sql, const Values&... values) {
    int64_t result = 0;
    Statement statement = prepare(sql);
    if (statement.bind(values...).step()) statement.read(result);
    return result;
  }

  /// The first column of every row.
  template <class... Values>
  std::vector<uint64_t> numbers(const char* sql, const Values&... values) {
    std::vector<uint64_t> all;
    Statement statement = prepare(sql);
    for (statement.bind(values...); statement.step();) statement.read(all.emplace_back());
    return all;
  }

  /// Each does nothing if it has been done. So a transaction that asks nothing of SQLite costs nothing.
  void begin();
  void commit();
  void roll_back();

  /// Moves as much of the log into the database as it can without waiting. Returns the pages that the log
  /// has, and how many of those are moved by now.
  std::pair<int, int> checkpoint();

  int64_t rows_changed() const;
  sqlite3* handle() const { return handle_; }

 private:
  using Key = std::pair<uintptr_t, uint64_t>;
  struct KeyHash {
    size_t operator()(const Key& key) const { return key.first * 31 + key.second; }
  };

  sqlite3_stmt* compile(const std::string& sql);

  sqlite3* handle_ = nullptr;
  sqlite3_stmt* rollback_ = nullptr;
  std::unordered_map<Key, sqlite3_stmt*, KeyHash> prepared_;
};

}  // namespace penstock::spool::sqlite
