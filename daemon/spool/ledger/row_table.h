#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "spool/ledger/changes.h"

namespace penstock::spool {

namespace sqlite {
class Database;
}

/// Only the writer of a kind of record can make one of these, so for all others `update(record, {})` does not
/// compile.
template <class Record>
class WriteKey {
  friend typename Record::WrittenBy;
  WriteKey() = default;
};

/// One table as one transaction sees it. A row is read once, and its changes are written together: before the
/// commit, or before a query that they could affect. Records are handed out as copies.
template <class Record>
class RowTable {
 public:
  RowTable(sqlite::Database& database, Changes& changes) : database_(database), changes_(changes) {}

  std::optional<Record> find(Id id);
  bool has(Id id) { return load(id).current.has_value(); }
  /// A record that another one refers to. If it is missing, the ledger is damaged.
  Record get(Id id);

  void insert(const Record& record, WriteKey<Record> key);
  /// These two do nothing if there is no such row.
  void update(const Record& record, WriteKey<Record> key);
  void erase(Id id, WriteKey<Record> key);

  void flush();

 protected:
  /// The database, with this table's changes in it.
  sqlite::Database& flushed();

  /// `clause` follows "SELECT ... FROM table", and must live for ever.
  template <class... Values>
  std::vector<Record> select(const char* clause, const Values&... values);
  template <class... Values>
  std::optional<Record> select_one(const char* clause, const Values&... values);

 private:
  struct Row {
    std::optional<Record> current;
    bool is_dirty = false;
    std::optional<Record> stored;  ///< While it is dirty.
  };

  /// The reference lasts until the next call.
  Row& load(Id id);
  void make_room();
  void change(Id id, Row& row, const Record* record);

  sqlite::Database& database_;
  Changes& changes_;
  std::unordered_map<Id, Row> rows_;
  std::vector<Id> dirty_;
};

}  // namespace penstock::spool
