#pragma once

// How a RowTable reads and writes its rows. Private to the ledger.

#include <algorithm>
#include <string>
#include <unordered_map>

#include "spool/ledger/columns.h"
#include "spool/ledger/row_table.h"
#include "spool/ledger/sqlite.h"

namespace penstock::spool {

/// The statements that every table has.
template <class Record>
class RowSql {
 public:
  static const char* select() { return texts().select.c_str(); }

  static void read(const sqlite::Statement& statement, Record& record) {
    std::apply([&](auto&... fields) { statement.read(record.id, fields...); }, Table::fields(record));
  }

  static void insert(sqlite::Database& database, const Record& record) {
    std::apply([&](const auto&... fields) { database.run(texts().insert.c_str(), record.id, fields...); },
               Table::fields(record));
  }

  /// SQLite rewrites the indexes of every column that is set, changed or not, so only changed ones are.
  static void update(sqlite::Database& database, const Record& stored, const Record& record) {
    uint64_t changed = 0;
    each_column(stored, record, [&](size_t index, const auto& before, const auto& after) {
      if (before != after) changed |= uint64_t{1} << index;
    });
    if (changed == 0) return;
    sqlite::Statement statement = database.prepare_variant(Table::kName, changed, update_text);
    each_column(stored, record, [&](size_t /*index*/, const auto& before, const auto& after) {
      if (before != after) statement.bind(after);
    });
    statement.bind(record.id).step();
  }

  static void erase(sqlite::Database& database, Id id) { database.run(texts().erase.c_str(), id); }

 private:
  using Table = Columns<Record>;

  struct Texts {
    std::string select = fmt::format("SELECT id, {} FROM {} ", Table::kColumns, Table::kName);
    std::string insert =
        fmt::format("INSERT INTO {}(id, {}) VALUES(?{})", Table::kName, Table::kColumns, marks());
    std::string erase = fmt::format("DELETE FROM {} WHERE id = ?", Table::kName);
  };

  static const Texts& texts() {
    static const Texts all;
    return all;
  }

  static std::string marks() {
    std::string marks;
    const Record record;
    for (size_t i = 0; i < std::tuple_size_v<decltype(Table::fields(record))>; ++i) marks += ", ?";
    return marks;
  }

  /// Sets the columns whose bits are in `columns`.
  static std::string update_text(uint64_t columns) {
    std::string settings;
    for (std::string_view names = Table::kColumns; columns != 0; columns >>= 1U) {
      const std::string_view name = names.substr(0, names.find(','));
      names.remove_prefix(std::min(name.size() + 1, names.size()));
      if ((columns & 1U) != 0) settings += fmt::format("{}{} = ?", settings.empty() ? "" : ",", name);
    }
    return fmt::format("UPDATE {} SET {} WHERE id = ?", Table::kName, settings);
  }

  /// Calls `visit` with the index of each column, and its value in two records.
  static void each_column(const Record& one, const Record& other, const auto& visit) {
    const auto left = Table::fields(one);
    const auto right = Table::fields(other);
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      (visit(Index, std::get<Index>(left), std::get<Index>(right)), ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(left)>>());
  }
};

template <class Record>
std::optional<Record> RowTable<Record>::find(Id id) {
  return load(id).current;
}

template <class Record>
Record RowTable<Record>::get(Id id) {
  const Row& row = load(id);
  if (!row.current)
    throw sqlite::Exception(EIO, fmt::format("row {} of {} is missing", id, Columns<Record>::kName));
  return *row.current;
}

template <class Record>
void RowTable<Record>::insert(const Record& record, WriteKey<Record> /*key*/) {
  make_room();
  change(record.id, rows_[record.id], &record);
}

template <class Record>
void RowTable<Record>::update(const Record& record, WriteKey<Record> /*key*/) {
  Row& row = load(record.id);
  if (row.current && Columns<Record>::fields(*row.current) != Columns<Record>::fields(record))
    change(record.id, row, &record);
}

template <class Record>
void RowTable<Record>::erase(Id id, WriteKey<Record> /*key*/) {
  if (Row& row = load(id); row.current) change(id, row, nullptr);
}

template <class Record>
void RowTable<Record>::change(Id id, Row& row, const Record* record) {
  changes_.note(row.current ? &*row.current : nullptr, record);
  if (!row.is_dirty) {
    row.is_dirty = true;
    row.stored = std::move(row.current);
    dirty_.push_back(id);
  }
  if (record != nullptr) {
    row.current = *record;
  } else {
    row.current.reset();
  }
}

template <class Record>
void RowTable<Record>::flush() {
  if (dirty_.empty()) return;
  database_.begin();
  // First, since `mv a b` gives one row the unique name of another.
  for (const Id id : dirty_) {
    if (const Row& row = rows_.at(id); row.stored && !row.current) RowSql<Record>::erase(database_, id);
  }
  for (const Id id : dirty_) {
    Row& row = rows_.at(id);
    if (row.current && row.stored) RowSql<Record>::update(database_, *row.stored, *row.current);
    if (row.current && !row.stored) RowSql<Record>::insert(database_, *row.current);
    row.is_dirty = false;
  }
  dirty_.clear();
}

template <class Record>
sqlite::Database& RowTable<Record>::flushed() {
  flush();
  database_.begin();
  return database_;
}

template <class Record>
typename RowTable<Record>::Row& RowTable<Record>::load(Id id) {
  if (const auto known = rows_.find(id); known != rows_.end()) return known->second;
  make_room();
  Row& row = rows_[id];
  if (id == 0) return row;
  database_.begin();
  sqlite::Statement statement = database_.prepare(RowSql<Record>::select(), "WHERE id = ?");
  if (statement.bind(id).step()) RowSql<Record>::read(statement, row.current.emplace());
  return row;
}

/// So that discarding a directory of a million files does not keep a million rows.
template <class Record>
void RowTable<Record>::make_room() {
  constexpr size_t kMostRows = 4096;
  if (rows_.size() < kMostRows) return;
  flush();
  rows_.clear();
}

template <class Record>
template <class... Values>
std::vector<Record> RowTable<Record>::select(const char* clause, const Values&... values) {
  sqlite::Statement statement = flushed().prepare(RowSql<Record>::select(), clause);
  statement.bind(values...);
  std::vector<Record> records;
  while (statement.step()) {
    make_room();
    Id id = 0;
    statement.read(id);
    Row& row = rows_[id];
    if (!row.current) RowSql<Record>::read(statement, row.current.emplace());
    records.push_back(*row.current);
  }
  return records;
}

template <class Record>
template <class... Values>
std::optional<Record> RowTable<Record>::select_one(const char* clause, const Values&... values) {
  std::vector<Record> found = select(clause, values...);
  if (found.empty()) return std::nullopt;
  return std::move(found.front());
}

}  // namespace penstock::spool
