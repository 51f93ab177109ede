#pragma once

// What the operations pick to work on.

#include <sys/stat.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "model.h"
#include "simulation.h"
#include "writers.h"

namespace penstock::simulation {

constexpr size_t kMostWriters = 3;
constexpr size_t kMostReaders = 3;

/// One of the few names that programs use, so that steps often meet.
std::string any_name(Simulation& sim);
/// A name, free or not, in a directory that exists.
std::string any_path(Simulation& sim);
/// A path of something that is there and is not being put.
std::optional<std::string> existing_path(Simulation& sim,
                                         const std::function<bool(const Object&)>& suits = {});
/// Null if there is none.
Writer* any_writer(Simulation& sim);

inline bool is_regular(const Object& object) { return object.type == S_IFREG; }
bool is_writable(const Simulation& sim, const std::string& path);

}  // namespace penstock::simulation
