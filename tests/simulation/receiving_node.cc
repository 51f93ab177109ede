#include "receiving_node.h"

#include <filesystem>
#include <map>

#include "base/path.h"
#include "files.h"
#include "link/settings.h"
#include "support/expect.h"

namespace penstock::simulation {

void ReceivingNode::start() {
  process_ = std::make_unique<Process>(story_, chance_);
  endpoint_ = testing::must(network_.create_endpoint(process_->loop(), options_.link, link::Role::receiving));
  receiver_ = testing::must(receive::Receiver::attach(process_->loop(), *endpoint_, options_));
}

void ReceivingNode::kill(const std::string& root) {
  // Destructors remove guards and temporaries, so second links keep those meanwhile.
  std::map<std::string, std::string> kept;
  for (const auto& [path, status] : list_tree(root)) {
    if (!is_penstocks(path)) continue;
    const std::string spare = fmt::format("{}.kept-{}", root, kept.size());
    std::filesystem::create_hard_link(join_path(root, path), spare);
    kept[join_path(root, path)] = spare;
  }
  destroy();
  for (const auto& [path, spare] : kept) {
    std::filesystem::rename(spare, path);
    std::filesystem::remove(spare);  // A rename between two links to one file leaves both.
  }
}

void ReceivingNode::restart_much_later() {
  destroy();
  options_.temporary_lifetime = {};
  start();
}

void ReceivingNode::destroy() {
  if (process_) process_->die();
  receiver_.reset();
  endpoint_.reset();
  process_.reset();
}

}  // namespace penstock::simulation
