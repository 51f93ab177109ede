#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "spool/ledger/records.h"

namespace penstock::spool {

/// The last few rows that were used of each table, as the database has them. One request looks at the same
/// handful of rows many times.
class RowCache {
 public:
  template <class Record>
  const Record* find(Id id) {
    for (const Record& record : std::get<Recent<Record>>(tables_).records) {
      if (record.id == id) return &record;
    }
    return nullptr;
  }

  template <class Record>
  void keep(const Record& record) {
    auto& [records, next] = std::get<Recent<Record>>(tables_);
    if (const auto known = std::ranges::find(records, record.id, &Record::id); known != records.end()) {
      *known = record;
    } else if (records.size() < kRows) {
      records.push_back(record);
    } else {
      records[next++ % kRows] = record;
    }
  }

  template <class Record>
  void forget(Id id) {
    std::erase_if(std::get<Recent<Record>>(tables_).records,
                  [&](const Record& record) { return record.id == id; });
  }

  void clear() {
    std::apply([](auto&... table) { (table.records.clear(), ...); }, tables_);
  }

 private:
  static constexpr size_t kRows = 8;

  template <class Record>
  struct Recent {
    std::vector<Record> records;
    size_t next = 0;
  };

  std::tuple<Recent<Meta>, Recent<Node>, Recent<Name>, Recent<Version>, Recent<Step>, Recent<Attempt>>
      tables_;
};

}  // namespace penstock::spool
