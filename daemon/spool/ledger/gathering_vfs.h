#pragma once

namespace penstock::spool::sqlite {

/// Registers a SQLite VFS, once, and returns its name. It is "unix-excl", except that a small commit reaches
/// the write-ahead log in two system calls instead of two for each page. The files are the same, and all of a
/// commit is in the log, or its error known, before SQLite counts it as made.
///
/// Only one connection to a database may write: frames that were rolled back can reach the log late.
const char* gathering_vfs();

}  // namespace penstock::spool::sqlite
